"""Reads a model's files onto the GPU while its library builds the model."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor

import torch

from .... import _core
from ...._arrays.streams import Stream
from ...._arrays.torch import FRAMEWORK
from ...._arrays.torch_gpu import GPU
from ...._arrays.torch_tensors import from_torch, to_torch
from ...._base import dtypes
from ...._base.error import Error
from ...._files.file import open_tensors
from ...._files.new_arrays import NewArrays
from ..._matching import entries_of
from ..conversions import NARROW_FLOATS, converts_as_pytorch

_MOST_OF_FREE = 0.85
"""The rest of the GPU's free memory is for the library to fuse and convert weights in."""


def fits(size: int, device: int) -> bool:
    return size <= _MOST_OF_FREE * GPU.free_bytes(device)


def entries_by_file(
    files: list[str], is_stale: Callable[[str, str], bool]
) -> dict[str, dict[str, _core.View]]:
    """Each file's entries by name, but for those that the index puts in another file."""
    return {
        file: {
            name: each
            for name, each in entries_of(open_tensors(file)).items()
            if not is_stale(file, name)
        }
        for file in files
    }


class ReadAhead:
    """Guesses that the model wants every tensor, and its floats in one type.

    A tensor for which that was wrong is read again when it is taken, as all are if they would not
    fit together. Any thread may take them.
    """

    def __init__(
        self,
        files: list[str],
        dtype: torch.dtype | None,
        device: int,
        is_stale: Callable[[str, str], bool],
    ) -> None:
        self.entries = entries_by_file(files, is_stale)
        dtype = dtype if dtype is not None and dtype in NARROW_FLOATS else torch.float32
        self._numbers = {file: number for number, file in enumerate(files)}
        self._device = device
        guessed = {
            self._key(file, name): entry
            for file, entries in self.entries.items()
            for name, entry in entries.items()
            if converts_as_pytorch(entry, dtype) or not to_torch(entry.dtype).is_floating_point
        }
        self._dtype = from_torch(dtype)
        self._count = len(guessed)
        self._joined = _core.file_of(os.fsencode(os.path.dirname(files[0])), guessed)
        self.fits = fits(sum(map(self._size_of, guessed.values())), device)
        self._allocated, self._stopped = threading.Event(), False
        self._thread = ThreadPoolExecutor(1, "hostlink-read-ahead")
        self._tensors: Future[dict[str, torch.Tensor]] = Future()

    def _key(self, file: str, name: str) -> str:
        return f"{self._numbers[file]}/{name}"

    def _size_of(self, entry: _core.View) -> int:
        floating = to_torch(entry.dtype).is_floating_point
        return entry.size * dtypes.SIZES[self._dtype] if floating else entry.nbytes

    def start(self) -> None:
        """Returns once the tensors are allocated, which would crawl if it had to share the GIL."""
        stream = Stream(self._device, FRAMEWORK.current_stream(self._device))
        self._tensors = self._thread.submit(self._read, stream)
        self._allocated.wait()

    def _read(self, stream: Stream) -> dict[str, torch.Tensor]:
        def made(count: int) -> None:
            if count == self._count:
                self._allocated.set()

        def check(done: int, total: int) -> None:
            if self._stopped:
                raise CancelledError

        try:
            with FRAMEWORK.allocating_in(stream):
                new = NewArrays(self._device, "torch", made=made)
                return new.tensors(self._joined, None, self._dtype, check) if self.fits else {}
        except Error as failure:
            if failure.code != "out_of_device_memory":
                raise
            return {}
        finally:
            self._allocated.set()

    def take(self, file: str, name: str, dtype: torch.dtype | None) -> torch.Tensor:
        """A tensor on the GPU that has that type, or else the one that it is stored in."""
        entry = self.entries[file][name]
        tensor = self._tensors.result().pop(self._key(file, name), None)
        if tensor is not None and tensor.dtype in (dtype, to_torch(entry.dtype)):
            return tensor
        del tensor
        wanted = from_torch(dtype) if dtype and converts_as_pytorch(entry, dtype) else None
        read: torch.Tensor = NewArrays(self._device, "torch").array(entry, wanted)
        return read

    def close(self) -> None:
        """Stops the reading, and drops the tensors that were not taken."""
        self._stopped = True
        self._thread.shutdown()
        if self._tensors.done() and not self._tensors.exception():
            self._tensors.result().clear()
