"""Pickles of `torch.save`, and what PyTorch's unpickler does to their storages."""

import contextlib
import io
import zipfile

import torch
from torch import _weights_only_unpickler


def pickle_of(value):
    torch.save(value, file := io.BytesIO())
    return zipfile.ZipFile(file).read("archive/data.pkl")


class Unpickler(_weights_only_unpickler.Unpickler):
    def __init__(self, pickled):
        super().__init__(io.BytesIO(pickled), encoding="utf-8")
        self.storages = {}

    def persistent_load(self, saved):
        _, kind, key, _, count = saved
        dtype = kind.dtype if kind is not torch.UntypedStorage else torch.uint8
        raw = torch.UntypedStorage(count * dtype.itemsize, device="meta")
        raw, _, dtype = self.storages.setdefault(key, (raw, raw.nbytes(), dtype))
        return torch.storage.TypedStorage(wrap_storage=raw, dtype=dtype, _internal=True)


def grows_a_storage(pickled):
    """Whether unpickling does, before it ends or fails."""
    unpickler = Unpickler(pickled)
    with contextlib.suppress(Exception):
        unpickler.load()
    return any(raw.nbytes() != size for raw, size, _ in unpickler.storages.values())
