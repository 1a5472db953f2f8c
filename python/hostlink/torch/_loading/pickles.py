"""The files of `torch.save`. hostlink reads the storages, and PyTorch does the unpickling."""

import functools
import os
import pickle
import sys
from collections.abc import Callable, Mapping
from typing import Any

import torch

from ... import _core
from ..._arrays.streams import HOST, parse_device
from ..._arrays.torch_gpu import GPU
from ..._base.arguments import Path
from ..._base.error import Error
from ..._base.messages import quoted, shown
from ..._files.new_arrays import NewArrays
from ..._transfer.move import to_device
from .._compat.serialization import unpickle, unpickling_errors
from .._matching import entries_of
from .pickle_outline import Outline, outline_of
from .sparse_check import checking_sparse_tensors

_STORAGES = "data/"


def _gpu_named(location: object) -> int | None:
    """None for any other place, and for a GPU that is not there, which PyTorch then explains."""
    if not str(location).startswith("cuda"):
        return None
    try:
        device = parse_device(str(location))
        return GPU.current_device() if device is None else device
    except (ValueError, Error):
        return None


class _Records:
    """Stands in for PyTorch's reader of an archive, with storages that were read beforehand."""

    def __init__(self, file: _core.TensorFile) -> None:
        self.file = file
        self._entries = entries_of(file)
        self.storages = [name for name in self._entries if name.startswith(_STORAGES)]
        self._read: dict[str, torch.Tensor] = {}

    def has_record(self, name: str) -> bool:
        return name in self._entries

    def get_record(self, name: str) -> bytes:
        return bytes(NewArrays("cpu", None).array(self._entries[name]))

    def serialization_id(self) -> str:
        return ""

    @functools.cached_property
    def outline(self) -> Outline:
        return outline_of(self.get_record("data.pkl"))

    def read_storages(self, devices: Mapping[str, int], meanwhile: Callable[[], None]) -> None:
        """One transfer for each device. During the last, `meanwhile` may be called."""

        def once_all_exist(arriving: dict[str, torch.Tensor]) -> None:
            self._read |= arriving
            if len(self._read) == len(self.storages):
                meanwhile()

        for device in sorted(set(devices.values())):
            names = [name for name in self.storages if devices[name] == device]
            new = NewArrays("cpu" if device == HOST else device, "torch", meanwhile=once_all_exist)
            self._read |= new.tensors(self.file, names)

    def get_storage_from_record(self, name: str, size: int, kind: object) -> torch.Tensor:
        held = self._read.get(name)
        if held is None or held.nbytes != size:
            raise self._mismatch(name, size)
        return held

    def _mismatch(self, name: str, size: int) -> ValueError:
        entry = self._entries.get(name)
        found = "is missing" if entry is None else f"has {entry.nbytes} bytes"
        return ValueError(
            f"{self.file.path}: Its pickle needs {size} bytes of {quoted(name)}, which {found}."
        )

    def refuse_grown(self) -> None:
        """PyTorch enlarges a storage that a tensor overruns, and leaves the rest of it unset."""
        for name, held in self._read.items():
            if (size := held.untyped_storage().nbytes()) > self._entries[name].nbytes:
                raise self._mismatch(name, size)


def _is_usual(records: _Records) -> bool:
    """Whether it is no TorchScript archive, and has this machine's byte order."""
    if records.has_record("byteorder"):
        native = records.get_record("byteorder") == sys.byteorder.encode()
    else:
        assumed = torch.serialization.get_default_load_endianness()
        native = assumed is not torch.serialization.LoadEndianness.BIG
    return native and not records.has_record("constants.pkl")


def _mapped(map_location: object, saved: str) -> object:
    """Where a storage goes, for any `map_location` but a function."""
    if isinstance(map_location, dict):
        return map_location.get(saved, saved)
    return saved if map_location is None else map_location


def _load_by_pytorch(source: object, map_location: object) -> object:
    def upload(storage: torch.UntypedStorage, saved: str) -> object:
        location = _mapped(map_location, saved)
        device = _gpu_named(location)
        if device is None:
            return torch.serialization.default_restore_location(storage, str(location))
        raw = torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage)
        return to_device(raw, device=device).untyped_storage()

    with checking_sparse_tensors(source if isinstance(source, str) else "The file"):
        return torch.load(source, GPU.load_location(map_location, upload), weights_only=True)  # type: ignore[arg-type]


def _place(records: _Records, map_location: object) -> tuple[dict[str, int], object]:
    """The device that each storage is read to, and the `map_location` that leaves it there.

    PyTorch moves on from the host whatever is to go elsewhere.
    """
    devices = dict.fromkeys(records.storages, HOST)
    if callable(map_location):
        return devices, map_location
    if map_location is not None and not isinstance(map_location, dict):
        gpu = _gpu_named(map_location)
        if gpu is None:
            return devices, map_location
        return dict.fromkeys(devices, gpu), str(GPU.torch_device(gpu))
    locations = {_STORAGES + key: saved for key, saved in records.outline.locations.items()}
    gpus = {saved: _gpu_named(_mapped(map_location, saved)) for saved in set(locations.values())}
    found = {saved: gpu for saved, gpu in gpus.items() if gpu is not None}
    devices |= {name: found[saved] for name, saved in locations.items() if saved in found}
    moved = {saved: str(GPU.torch_device(gpu)) for saved, gpu in found.items()}
    return devices, (map_location or {}) | moved


def _read_and_unpickle(records: _Records, map_location: object) -> object:
    devices, staying = _place(records, map_location)
    results: list[object] = []

    def unpickle_once() -> None:
        # The public torch.load takes no reader, and maps the whole file to tell storages apart.
        with checking_sparse_tensors(records.file.path):
            results.append(unpickle(records, staying))

    # Sparse and quantized tensors are built from the values of others, which must have arrived.
    records.read_storages(devices, lambda: unpickle_once() if records.outline.is_plain else None)
    if not results:
        unpickle_once()
    records.refuse_grown()
    return results.pop()


def load(path: Path, *, map_location: object = None) -> Any:
    """Returns what `torch.load(path, map_location, weights_only=True)` does.

    All the storages that go to one device are read as one transfer, and views of one storage stay
    views. A file from before PyTorch 1.6, one of another byte order and a file object go to
    `torch.load`. A compressed file is first inflated in host memory.

    Args:
        path: A file that `torch.save` wrote.
        map_location: As for `torch.load`. A device is fastest. A function is given storages on the
            host.

    Raises:
        ValueError: The archive or a sparse tensor is malformed. The message names the cause.
        pickle.UnpicklingError: The file holds an object that `weights_only` does not allow.
        OSError: It cannot be read.
        hostlink.Error: The tensors do not fit the GPU.
    """
    if hasattr(path, "read"):
        return _load_by_pytorch(path, map_location)
    file = _core.open_torch_records(os.fsencode(path))
    if file is None or str(map_location) == "meta" or not _is_usual(records := _Records(file)):
        return _load_by_pytorch(os.fsdecode(path), map_location)
    try:
        return _read_and_unpickle(records, map_location)
    except Error:
        raise
    except unpickling_errors() as failure:
        raise pickle.UnpicklingError(f"{shown(records.file.path)}: {failure}") from None
