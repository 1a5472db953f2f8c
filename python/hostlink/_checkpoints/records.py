"""What a checkpoint says of one array."""

from dataclasses import dataclass
from typing import Any

from .. import _core
from .._base import dtypes

FRAMEWORKS = ("numpy", "hostlink", "torch", "cupy", "jax")
PAIRS = {"complex128": "float64", "complex32": "float16"}
"""Types that safetensors lacks, and those of their two parts."""


@dataclass(frozen=True, eq=False)
class ArrayRecord:
    """An array of the state.

    Attributes:
        tensor: The name of the file's tensor that holds its elements.
        whole: That tensor.
        entry: The array's own elements in the file.
        offset: Where its first element is in `whole`, if it shares only part of that.
        device: Where it was, or HOST.
        traits: What its framework needs, beyond the elements.
    """

    tensor: str
    whole: _core.View
    entry: _core.View
    offset: int | None
    framework: str
    device: int
    traits: dict[str, Any]


def record_of(saved: dict[str, Any], entries: dict[str, _core.View]) -> ArrayRecord:
    entry = whole = entries[saved["tensor"]]
    offset, framework, device = saved.get("offset"), saved["framework"], saved["device"]
    if framework not in FRAMEWORKS or type(device) is not int or device < -1:
        raise ValueError("an array has an unknown framework or device")
    if offset is not None:
        layout = dtypes.named(saved["dtype"]), saved["shape"], saved["strides"]
        entry = _core.entry_within(whole, offset, *layout)
    elif "dtype" in saved:
        if (PAIRS[saved["dtype"]], 2) != (dtypes.NAMES[whole.dtype], whole.shape[-1]):
            raise ValueError("a complex array has no pairs")
        entry = _core.entry_within(whole, 0, dtypes.named(saved["dtype"]), whole.shape[:-1], ())
    traits = dict(saved.get("traits", {}))
    return ArrayRecord(saved["tensor"], whole, entry, offset, framework, device, traits)
