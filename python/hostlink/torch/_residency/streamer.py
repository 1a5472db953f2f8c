"""The library's streamer, over a buffer from PyTorch's allocator."""

import threading
from typing import NamedTuple

import torch

from ... import _core
from ..._arrays.order import usual_order
from ..._arrays.torch import FRAMEWORK
from ..._arrays.torch_gpu import GPU
from ..._arrays.torch_tensors import describe
from .._compat import tensors


def room_for(size: int) -> int:
    """The device memory that so many bytes take in a streamer's buffer."""
    return -(-size // _core.streamed_alignment) * _core.streamed_alignment


class Running(NamedTuple):
    """`places` has each stored array's group in `streamer`, and its index there."""

    streamer: _core.Streamer
    buffer: torch.Tensor
    places: dict[_core.StoredArray, tuple[int, int]]


class WeightStreamer:
    """Streams groups of stored arrays through one buffer. Thread-safe.

    A change to the groups gives the buffer up, and the next use starts again.
    """

    def __init__(self, device: int, most_buffer_bytes: int) -> None:
        self.device, self.most_buffer_bytes = device, most_buffer_bytes
        self.running: Running | None = None
        self._groups: dict[int, dict[_core.StoredArray, int]] = {}  # With each array's room.
        self._starting = threading.RLock()

    @property
    def buffer_bytes(self) -> int:
        total = sum(sum(group.values()) for group in self._groups.values())
        return min(self.most_buffer_bytes, total)

    def add(self, stored: _core.StoredArray, group: int) -> None:
        self.running = None
        self._groups.setdefault(group, {})[stored] = room_for(stored.form.nbytes)

    def discard(self, stored: _core.StoredArray, group: int) -> None:
        self.running = None
        self._groups.get(group, {}).pop(stored, None)

    def stop(self) -> int:
        """Gives the buffer up, once the device has ended its copies. Returns its size."""
        if self.running is None:
            return 0
        self.running = None
        GPU.synchronize(self.device)
        return self.buffer_bytes

    def start(self) -> Running:
        with self._starting, tensors.inference_mode(False):
            if self.running is None:
                groups = [list(group) for _, group in sorted(self._groups.items()) if group]
                places = {
                    stored: (number, index)
                    for number, group in enumerate(groups)
                    for index, stored in enumerate(group)
                }
                buffer = GPU.empty((self.buffer_bytes,), torch.uint8, self.device)
                stream = usual_order(FRAMEWORK, self.device).stream
                streamer = _core.Streamer(groups, describe(buffer), *stream)
                self.running = Running(streamer, buffer, places)
            return self.running
