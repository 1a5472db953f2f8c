from collections.abc import Mapping, Sequence
from typing import Any

from . import _core, _frameworks
from ._batch import Batch
from ._file import checked_text
from ._frameworks.base import Framework
from ._frameworks.builtin import NUMPY
from ._streams import HOST, Stream


def frameworks_by_name(arrays: Mapping[str, Any]) -> list[Framework]:
    """The framework of each value of a dict. An error names the key."""
    frameworks = []
    for name, array in arrays.items():
        checked_text(name, "A name")
        try:
            frameworks.append(_frameworks.of(array))
            frameworks[-1].device_of(array)
        except (TypeError, ValueError) as failure:
            raise type(failure)(f'For "{name}": {failure}') from None
    return frameworks


class Operands:
    """Arrays that the caller already has, and a batch whose stream orders a call on them."""

    __slots__ = ("_arrays", "_frameworks", "batch", "leader")

    def __init__(
        self,
        arrays: Sequence[Any],
        stream: Any,
        frameworks: list[Framework] | None = None,
        batch: Batch | None = None,
    ) -> None:
        self._arrays = arrays
        self._frameworks = frameworks or [_frameworks.of(array) for array in arrays]
        places = [
            (each, each.device_of(array))
            for each, array in zip(self._frameworks, arrays, strict=True)
        ]
        # An array on a device decides the stream, and a framework with streams before one without.
        on_device = [place for place in places if place[1] != HOST]
        self.leader = next((each for each, _ in on_device + places if each.has_streams()), NUMPY)
        self.batch = batch or Batch(stream)
        self.batch.settle(self.leader, on_device[0][1] if on_device else HOST)
        if not self.batch.explicit:
            for place in places:
                self.batch.follow(*place)

    def refuse_gradients(self) -> None:
        for each, array in zip(self._frameworks, self._arrays, strict=True):
            if each.tracks_gradient(array):
                raise ValueError(
                    "A tensor requires grad, and a copy in place carries no gradient. Use "
                    "to_device or to_host, which do, or copy tensor.detach(), or copy under "
                    "torch.no_grad()."
                )

    def view(self, index: int) -> _core.View:
        batch = self.batch
        return self._frameworks[index].view(self._arrays[index], batch.stream, batch.explicit)

    def writable_view(self, index: int) -> _core.View:
        array, batch = self._arrays[index], self.batch
        return self._frameworks[index].writable_view(array, batch.stream, batch.explicit)

    def pair(self, count: int, convert: bool) -> Batch:
        """The batch, with the first `count` arrays as destinations and the next as sources."""
        for index in range(count):
            self.batch.add(self.writable_view(index), self.view(count + index), convert)
        return self.batch

    def ready(self) -> Stream:
        """The stream, once it follows the others, for a call that does not start the batch."""
        self.batch.wait_for_others()
        return self.batch.stream

    def note_writes(self, count: int, write: _core.Flight | None) -> None:
        """Tells the frameworks that the first `count` arrays are written."""
        for index in range(count):
            self._frameworks[index].note_write(self._arrays[index], write)
