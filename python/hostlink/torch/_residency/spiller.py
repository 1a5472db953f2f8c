"""The library's spiller, over memory from PyTorch's allocator."""

import weakref

import torch

from ... import _core
from ..._arrays.order import usual_order
from ..._arrays.streams import Stream
from ..._arrays.torch import FRAMEWORK
from ..._arrays.torch_gpu import GPU
from ..._base.arguments import PREFERABLY_PINNED
from ..._base.error import Error
from ..._base.messages import size_text

MOST_AHEAD = 256
"""How many of the arrays that come next a fetch is told of."""


class Spiller:
    """Sends arrays that change to the store and back, beside the current stream's work."""

    def __init__(
        self,
        device: int,
        memory: int = PREFERABLY_PINNED,
        window_bytes: int = _core.spill_window_bytes,
        least_arrays: int = 1,
    ) -> None:
        self.device = device
        self.native = _core.Spiller(window_bytes, least_arrays, memory, device)
        self._by_address = weakref.WeakValueDictionary[int, torch.Tensor]()

    @property
    def stream(self) -> Stream:
        return usual_order(FRAMEWORK, self.device).stream

    def _allocate(self, forms: list[_core.View]) -> list[_core.View] | None:
        (form,) = forms
        try:
            memory = GPU.empty((form.nbytes,), torch.uint8, self.device)
        except torch.cuda.OutOfMemoryError:
            return None
        self._by_address[memory.data_ptr()] = memory
        return [_core.view_like(memory, memory.data_ptr(), form)]

    def fetch(
        self, arrays: list[_core.StoredArray], later: list[_core.StoredArray]
    ) -> list[torch.Tensor]:
        """Each array's bytes in new memory, once they have arrived. `later` ones start now."""
        arrived = self.native.fetch(arrays, later, self._allocate, *self.stream)
        memories = [self._by_address[each.address] for each in arrived]
        for each in memories:  # It may have been allocated ahead, in another stream.
            GPU.record_stream(each)
        return memories

    def drop_ahead(self) -> None:
        """Frees the memory of the arrays that were sent ahead."""
        self.fetch([], [])


def require_host_memory(nbytes: int, what: str) -> None:
    """Linux would grant the memory, and end the process in the middle of a step."""
    if nbytes > (available := _core.available_memory()):
        raise Error(
            f"{what} would take {size_text(nbytes)} more of host memory, and the system has "
            f"{size_text(available)} to give. Free some, or train fewer parameters.",
            "out_of_host_memory",
        )
