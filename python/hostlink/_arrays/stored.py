"""Reading and writing arrays whose values are in the store, such as a parked model's tensors."""

import contextlib
from collections.abc import Callable, Iterable
from typing import Protocol, TypeVar

import numpy as np

from .. import _core
from .streams import Stream

_Result = TypeVar("_Result")


class Record(Protocol):
    """Holds the bytes of one storage that is off the GPU."""

    stored: _core.StoredArray
    device: int

    def write(self, values: _core.View) -> None:
        """Replaces all of the bytes, after the work in the current stream."""


def elements_of(view: _core.View) -> tuple[object, ...]:
    """The same for tied arrays, which are other objects over the same elements."""
    return view.file_id, view.address, view.dtype, view.shape, *view.strides, view.swapped


def undoing_writes(records: Iterable[Record], action: Callable[[], _Result]) -> _Result:
    """Runs `action`, and if that fails gives the records their old values back."""
    old = [(record, record.stored.values()) for record in records]
    try:
        return action()
    except BaseException:
        with contextlib.ExitStack() as writes:  # It goes on to the others if one fails.
            for record, values in old:
                writes.callback(record.write, values)
        raise


class Draft:
    """Host memory that a call writes in a record's place. The record gets it on success."""

    def __init__(self, record: Record) -> None:
        self.record = record
        form = record.stored.form
        self._bytes = np.empty(form.nbytes, np.uint8)
        self.whole = _core.view_like(self._bytes, self._bytes.ctypes.data, form)
        self._is_filled = False

    def view_for(self, stored: _core.View, stream: Stream, partly: bool) -> _core.View:
        """The elements of a view of the record's values, of which a call may write only some."""
        values = self.record.stored.values()
        covers = stored.is_row_major and stored.nbytes == values.nbytes
        if not self._is_filled and (partly or not covers):
            _core.copy([self.whole], [values], *stream)
        self._is_filled = True
        address = self.whole.address + stored.address - values.address
        return _core.view_beside(self.whole, address, stored.dtype, stored.shape, stored.strides)


def commit(drafts: list[Draft]) -> None:
    """Gives each record its draft, or none of them."""

    def write_each() -> None:
        while drafts:  # A draft's memory goes as soon as the store has its values.
            draft = drafts.pop()
            draft.record.write(draft.whole)

    undoing_writes([each.record for each in drafts], write_each)
