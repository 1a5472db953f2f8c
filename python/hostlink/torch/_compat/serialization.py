"""PyTorch's private names for `torch.save` and `torch.load`."""

import functools
import io
import operator
import pickle
from collections import OrderedDict
from collections.abc import Callable, Sequence

import torch
from torch import _weights_only_unpickler

Reduction = tuple[Callable[..., object], tuple[object, ...]]
"""What `__reduce__` returns."""

REBUILDERS = "torch._utils"
REBUILD_TENSOR, REBUILD_TYPED_TENSOR = "_rebuild_tensor_v2", "_rebuild_tensor_v3"
REBUILD_PARAMETER = "_rebuild_parameter"
"""The module and the functions that a pickle of plain tensors names."""


def reduce_tensor(
    storage: object,
    dtype: torch.dtype,
    shape: Sequence[int],
    strides: Sequence[int],
    offset: int,
    requires_grad: bool = False,
) -> Reduction:
    arguments = storage, offset, tuple(shape), tuple(strides), requires_grad
    return torch._utils._rebuild_tensor_v3, (*arguments, OrderedDict(), dtype)


def reduce_parameter(
    data: torch.Tensor, requires_grad: bool, state: dict[str, object]
) -> Reduction:
    if state:
        rebuild = torch._utils._rebuild_parameter_with_state
        return rebuild, (data, requires_grad, OrderedDict(), state)
    return torch._utils._rebuild_parameter, (data, requires_grad, OrderedDict())


def as_byte_storage(storage: torch.UntypedStorage) -> object:
    """The form in which a pickle refers to a storage."""
    wrap: Callable[..., object] = torch.TypedStorage
    return wrap(wrap_storage=storage, dtype=torch.uint8, _internal=True)


class DeferredStorage(torch.UntypedStorage):
    """A storage with no memory, whose bytes `torch.save` fetches when it comes to write them.

    `torch.save` keeps every storage until it has pickled all, so real ones would all be in memory
    at once. Ask `defers_storages` first.
    """

    fetch: Callable[[], torch.UntypedStorage]

    def cpu(self) -> torch.UntypedStorage:
        return self.fetch()

    def __reduce_ex__(self, protocol: object) -> Reduction:
        """Any pickler but `torch.save`'s, such as multiprocessing's, gets the real storage."""
        return operator.getitem, ([self.fetch()], 0)

    def _write_file(self, *arguments: object) -> None:
        write: Callable[..., None] = self.fetch()._write_file
        write(*arguments)


def deferred_storage(size: int, fetch: Callable[[], torch.UntypedStorage]) -> torch.UntypedStorage:
    storage = DeferredStorage(size, device="meta")  # type: ignore[no-untyped-call]
    storage.fetch = fetch
    return storage


_TAG = "hostlink_device"
# PyTorch sorts its taggers, and cannot order two of one priority. Its own have 10 and more.
TAGGER_PRIORITY = -7451
torch.serialization.register_package(
    TAGGER_PRIORITY,
    lambda storage: "cpu" if isinstance(storage, DeferredStorage) else vars(storage).get(_TAG),
    lambda *_: None,
)


def tag_storage(storage: torch.UntypedStorage, device: str) -> None:
    """Has `torch.save` record that device for it, so that `torch.load` puts it there."""
    vars(storage)[_TAG] = device


@functools.cache
def defers_storages() -> bool:
    """Whether both formats of `torch.save` write a `DeferredStorage` as the storage it fetches."""
    values = torch.tensor([3, 1, 4], dtype=torch.uint8, device="cpu")

    class Probe:
        def __reduce__(self) -> Reduction:
            storage = as_byte_storage(deferred_storage(3, values.untyped_storage))
            return reduce_tensor(storage, torch.uint8, (3,), (1,), 0)

    def survives(zipped: bool) -> bool:
        saved = io.BytesIO()
        torch.save(Probe(), saved, _use_new_zipfile_serialization=zipped)
        loaded = torch.load(io.BytesIO(saved.getvalue()), weights_only=False)
        return bool(loaded.is_cpu and torch.equal(loaded, values))

    try:
        return survives(True) and survives(False)
    except (RuntimeError, AttributeError, TypeError, pickle.PickleError):
        return False


def unpickle(records: object, map_location: object) -> object:
    """`torch.load(weights_only=True)` over any reader of an archive's records."""
    load: Callable[..., object] = torch.serialization._load
    return load(records, map_location, _weights_only_unpickler, encoding="utf-8")


@functools.cache
def unpickling_errors() -> tuple[type[Exception], ...]:
    """What `unpickle` raises for a pickle that it refuses. Before 2.5 that is a RuntimeError."""
    try:
        _weights_only_unpickler.Unpickler(io.BytesIO(b"cunknown\nname\n.")).load()
    except RuntimeError:
        return pickle.UnpicklingError, EOFError, RuntimeError
    except pickle.UnpicklingError:
        pass
    return pickle.UnpicklingError, EOFError


SPARSE_CHECK = torch._utils, "_validate_loaded_sparse_tensors"
"""The function that every unpickling ends with. Whether it checks anything depends on the release
and on a setting, and on a GPU a tensor that fails its check kills the context."""


def take_unpickled_sparse() -> list[torch.Tensor]:
    """The sparse tensors that await `SPARSE_CHECK`, which then no longer do."""
    own = vars(torch._utils)
    of_thread = own.get("_get_sparse_tensors_to_validate")  # Earlier releases have one list.
    waiting: list[torch.Tensor] = of_thread() if of_thread else own["_sparse_tensors_to_validate"]
    taken, waiting[:] = waiting[:], []
    return taken
