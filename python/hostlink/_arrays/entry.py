import operator
from typing import Any, NoReturn

import numpy as np

from .. import _core
from .shaped import Shaped


class Entry(Shaped):
    """An array in a file, none of which has been read. It keeps the file open.

    Index it with integers, slices and `...` to get a smaller one. `copy`, `to_device`, `to_host`
    and `pipeline` read it.
    """

    __module__ = "hostlink"
    __slots__ = ()

    def __init__(self, view: _core.View) -> None:
        self._view = view

    def __getitem__(self, key: object) -> "Entry":
        keys = key if isinstance(key, tuple) else (key,)
        ellipses = sum(each is ... for each in keys)
        skipped = self.ndim - (len(keys) - ellipses)
        if ellipses > 1:
            raise IndexError("An index can have only one ellipsis.")
        if skipped < 0:
            raise IndexError(f"There are too many indices for an entry of shape {self.shape}.")
        view, axis = self._view, 0
        for each in keys:
            if each is ...:
                axis += skipped
            elif isinstance(each, slice):
                view = _sliced(view, axis, each)
                axis += 1
            else:
                view = view.select(axis, _position(each, view.shape[axis]))
        return Entry(view)

    def __repr__(self) -> str:
        return f"hostlink.Entry(shape={self.shape}, dtype={self.dtype})"

    def __array__(self, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError("The array is in a file. Use hostlink.to_host to read it.")

    def __reduce__(self) -> NoReturn:
        raise TypeError("A hostlink.Entry cannot be pickled. Open its file in each process.")


def _sliced(view: _core.View, axis: int, part: slice) -> _core.View:
    chosen = range(view.shape[axis])[part]
    if len(chosen) <= 1:  # Its bounds and step may be beyond 64 bits.
        first = chosen[0] if chosen else 0
        return view.slice(axis, first, first + len(chosen), 1)
    return view.slice(axis, chosen.start, chosen[-1] + (1 if chosen.step > 0 else -1), chosen.step)


def _position(index: Any, extent: int) -> int:
    if isinstance(index, bool) or np.ndim(index) > 0 or not hasattr(index, "__index__"):
        raise TypeError(
            f"An entry is indexed with integers, slices and ..., not {type(index).__name__}."
        )
    position = operator.index(index)
    if not -extent <= position < extent:
        raise IndexError(f"Index {position} is outside an axis whose extent is {extent}.")
    return position % extent
