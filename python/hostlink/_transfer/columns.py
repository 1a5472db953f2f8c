"""Tables, and what NumPy can read by `__array__`. pandas, Arrow and Polars are never imported."""

import itertools
import numbers
from collections import Counter
from typing import Any

import numpy as np

from .. import _core
from .._arrays.builtin import NUMPY
from .._arrays.framework import FrameworkOf
from .._arrays.streams import Order
from .._base import dtypes
from .._base.messages import Step, shown
from .._trees.tree import Parts


class Chunks:
    """A column that is in several NumPy arrays, which are never joined on the host."""

    def __init__(self, arrays: list[dtypes.NumpyArray]) -> None:
        self.arrays = arrays
        self.dtype = arrays[0].dtype


class _Chunked(FrameworkOf[Chunks]):
    def plain_device_of(self, array: Chunks) -> None:
        """Chunks are never one plain array."""

    def view(self, array: Chunks, order: Order) -> _core.View:
        """The column's form alone. `split` gives its memory."""
        shape = (sum(map(len, array.arrays)), *array.arrays[0].shape[1:])
        return _core.view_of_address((), 0, dtypes.from_numpy(array.dtype), shape, (), False, True)

    def split(
        self, array: Chunks, dst: _core.View, order: Order
    ) -> tuple[list[_core.View], list[_core.View]]:
        """Each chunk's part of `dst`, and the chunks."""
        ends = np.cumsum([0, *map(len, array.arrays)]).tolist()
        parts = [dst.slice(0, start, stop, 1) for start, stop in itertools.pairwise(ends)]
        return parts, [NUMPY.view(each, order) for each in array.arrays]


CHUNKED = _Chunked()


def is_table(kind: type) -> bool:
    return hasattr(kind, "__array__") and hasattr(kind, "columns")


def counts_nulls(kind: type) -> bool:
    """Whether it is a column of Arrow's or Polars', whose other protocols would hide its nulls."""
    return hasattr(kind, "__array__") and hasattr(kind, "null_count")


def parts_of_table(table: Any) -> Parts:
    names = list(table.column_names if hasattr(type(table), "column_names") else table.columns)
    for name, count in Counter(names).items():
        if count > 1:
            raise ValueError(f"The table has {count} columns called {shown(name)}. Rename them.")
    columns = [table[name] for name in names]
    return Parts(names, columns, lambda new: dict(zip(names, new, strict=True)), is_data=True)


def is_text(array: dtypes.NumpyArray) -> bool:
    if array.dtype.kind == "O":
        return all(isinstance(each, str | bytes | None) or _is_path(each) for each in array.flat)
    return array.dtype.kind in "SUT"


def _is_path(value: Any) -> bool:
    return hasattr(type(value), "__fspath__")


def _is_numeric(dtype: dtypes.NumpyType) -> bool:
    try:
        dtypes.from_numpy(dtype)
    except TypeError:
        return False
    return True


def _refuse_nulls(count: int) -> None:
    if count:
        raise ValueError(
            f"The column has {count} null{'s' * (count > 1)}, which an array cannot hold. Fill or "
            "drop them first."
        )


def _from_arrow(column: Any) -> list[dtypes.NumpyArray] | None:
    is_chunked = hasattr(type(column), "chunks")
    chunks = column.chunks or [column.combine_chunks()] if is_chunked else [column]
    shape: list[int] = []
    nulls = column.null_count
    while hasattr(chunks[0].type, "list_size"):  # Lists of one size are a further axis.
        shape.append(chunks[0].type.list_size)
        chunks = [each.flatten() for each in chunks]
        nulls += sum(each.null_count for each in chunks)
    if not _is_numeric(np.asarray(chunks[0][:0]).dtype):
        return None
    _refuse_nulls(nulls)
    if hasattr(chunks[0], "dictionary"):
        _refuse_nulls(sum(each.dictionary_decode().null_count for each in chunks))
    arrays = [each.to_numpy(zero_copy_only=False) for each in chunks]
    return [each.reshape(-1, *shape) for each in arrays] if shape else arrays


def _from_polars(column: Any) -> list[dtypes.NumpyArray] | None:
    if not _is_numeric(np.asarray(column[:0]).dtype):
        return None
    values = column
    while hasattr(values.dtype, "inner"):
        _refuse_nulls(values.null_count())
        values = values.explode()
    _refuse_nulls(values.null_count() if len(column) else 0)
    return [np.asarray(each) for each in column.get_chunks() or [column]]


def _arrays_of(column: Any) -> list[dtypes.NumpyArray] | None:
    """None if the column is not numeric."""
    if counts_nulls(type(column)):
        return _from_polars(column) if callable(column.null_count) else _from_arrow(column)
    dtype = getattr(column, "dtype", None)
    if hasattr(dtype, "pyarrow_dtype"):
        return _from_arrow(getattr(column, "array", column).__arrow_array__())
    if isinstance(dtype, np.dtype):
        if not _is_numeric(dtype):
            return None
    elif hasattr(column, "isna"):  # A type of pandas' own, which may have nulls.
        values = getattr(column, "array", column)
        if not _is_numeric(np.asarray(values[:0]).dtype):
            return None
        _refuse_nulls(int(values.isna().sum()))
    array = np.asanyarray(column)
    return [array] if _is_numeric(array.dtype) else None


def parts_of_column(column: Any) -> Parts | None:
    """None if the column is not numeric."""
    arrays = _arrays_of(column)
    if arrays is None:
        return None
    inner = arrays[0] if len(arrays) == 1 else Chunks(arrays)
    return Parts([Step()], [inner], lambda new: new[0])


def holds_numbers(column: Any) -> bool:
    """Whether a column that is not numeric has numbers or arrays as objects."""
    if not (counts_nulls(type(column)) or hasattr(type(column), "isna")):
        return False
    sample = np.asarray(getattr(column, "array", column)[:8])
    return sample.dtype.kind == "O" and any(
        isinstance(each, list) or hasattr(each, "__array__") or _is_number(each)
        for each in sample.flat
    )


def _is_number(value: object) -> bool:
    return isinstance(value, numbers.Number) and value == value  # pandas marks missing text by NaN.
