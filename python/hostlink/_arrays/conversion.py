from typing import NamedTuple

from .._base import dtypes

_FLOAT_DIGITS = {"bfloat16": 8, "float16": 11, "float32": 24, "float64": 53}


class Conversion(NamedTuple):
    """What `dtype=` or `float_dtype=` asks for."""

    dtype: int
    floats_only: bool

    def type_for(self, stored: int) -> int:
        skipped = self.floats_only and dtypes.NAMES[stored] not in _FLOAT_DIGITS
        return stored if skipped else self.dtype

    def rounds_integers(self, stored: int) -> bool:
        """Whether some integer of a type has no exact value after it."""
        name, digits = dtypes.NAMES[stored], _FLOAT_DIGITS.get(dtypes.NAMES[self.dtype], 64)
        is_integer = name.startswith(("int", "uint"))
        return is_integer and not self.floats_only and 8 * dtypes.SIZES[stored] > digits

    def for_module(self) -> "Conversion":
        """`Module.to` converts only floats, and only to a float."""
        return _to_floats(self.dtype, "A module's dtype")


def _to_floats(dtype: int, what: str) -> Conversion:
    if dtypes.NAMES[dtype] not in _FLOAT_DIGITS:
        raise TypeError(
            f"{what} is {dtypes.NAMES[dtype]}, but must be one of {', '.join(_FLOAT_DIGITS)}."
        )
    return Conversion(dtype, True)


def parse_conversion(dtype: object, float_dtype: object) -> Conversion | None:
    if float_dtype is None:
        return None if dtype is None else Conversion(dtypes.from_argument(dtype), False)
    if dtype is not None:
        raise ValueError("Give dtype or float_dtype, not both.")
    return _to_floats(dtypes.from_argument(float_dtype), "float_dtype")
