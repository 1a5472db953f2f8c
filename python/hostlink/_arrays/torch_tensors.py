"""What kind a PyTorch tensor is, and where its elements are."""

import contextlib
import functools
import weakref
from collections.abc import Callable
from typing import cast

import torch

from .. import _core
from .._base import dtypes
from ..torch._compat import tensors
from .stored import Record
from .streams import Order
from .torch_gpu import GPU, RECORD, empty_like

PLAIN = (torch.Tensor, torch.nn.Parameter)

_BY_ROWS = ("crow_indices", "col_indices", "values")
_BY_COLUMNS = ("ccol_indices", "row_indices", "values")
SPARSE_PARTS = {
    torch.sparse_coo: tensors.sparse_coo_parts,
    torch.sparse_csr: _BY_ROWS,
    torch.sparse_bsr: _BY_ROWS,
    torch.sparse_csc: _BY_COLUMNS,
    torch.sparse_bsc: _BY_COLUMNS,
}
"""For each layout, the methods that give the tensors which have its memory."""


@functools.cache
def from_torch(dtype: torch.dtype) -> int:
    return dtypes.named(str(dtype).removeprefix("torch."))


def to_torch(dtype: int) -> torch.dtype:
    name = dtypes.NAMES[dtype]
    if not hasattr(torch, name):
        raise TypeError(f"PyTorch has no {name}.")
    return cast(torch.dtype, getattr(torch, name))


def axis_order(tensor: torch.Tensor) -> list[int]:
    """Its axes in memory, outermost first. `dim_order` takes seconds to import what it needs."""
    dense = empty_like(tensor, "meta")
    shape, strides = dense.shape, dense.stride()
    return sorted(range(dense.ndim), key=lambda axis: (-strides[axis], -shape[axis]))


def has_no_gaps(tensor: torch.Tensor) -> bool:
    """Whether its elements fill a range of memory, in any order of its axes."""
    return tensor.is_contiguous() or empty_like(tensor, "meta").stride() == tensor.stride()


def is_just_its_bytes(tensor: torch.Tensor) -> bool:
    """Whether its storage, type, shape and strides are all that its values depend on."""
    is_unusual = tensor.is_nested or tensor.is_quantized or tensor.is_conj() or tensor.is_neg()
    return tensor.layout is torch.strided and not is_unusual


def is_wrapper(tensor: torch.Tensor) -> bool:
    """Whether it is of a subclass that keeps its memory in other tensors, as a DTensor does."""
    return hasattr(type(tensor), "__tensor_flatten__") and stored_record(tensor) is None


def flatten_wrapper(
    tensor: torch.Tensor,
) -> tuple[dict[str, object], Callable[[dict[str, object]], torch.Tensor]]:
    """A wrapper's parts by name, and what makes another wrapper like it around other parts."""
    kind = type(tensor)
    names, context = getattr(kind, "__tensor_flatten__")(tensor)  # noqa: B009
    unflatten, shape, strides = getattr(kind, "__tensor_unflatten__"), tensor.shape, tensor.stride  # noqa: B009
    parts = {name: getattr(tensor, name) for name in names}
    return parts, lambda new: cast(torch.Tensor, unflatten(new, context, shape, strides()))


def inner_tensors(tensor: torch.Tensor) -> list[torch.Tensor] | None:
    """The tensors that have a wrapper's or a sparse tensor's memory. None for any other tensor."""
    if is_wrapper(tensor):
        return [each for each in flatten_wrapper(tensor)[0].values() if torch.is_tensor(each)]
    if tensor.layout in SPARSE_PARTS:
        return [getattr(tensor.detach(), name)() for name in SPARSE_PARTS[tensor.layout]]
    return None


def stored_record(tensor: torch.Tensor) -> Record | None:
    """The record that has a tensor's values, if the tensor is parked or offloaded."""
    with tensors.without_torch_function():
        try:
            record = vars(torch.Tensor.untyped_storage(tensor)).get(RECORD)
        except RuntimeError:  # It has no storage, as a sparse tensor has none.
            return None
    return cast(Record, record) if record is not None and not record.is_resident else None


def view_within(values: _core.View, tensor: torch.Tensor) -> _core.View:
    """A tensor's elements among `values`, which stand for the bytes of its storage."""
    with tensors.without_torch_function():
        size, offset = tensor.itemsize, int(tensor.storage_offset())
        strides = [stride * size for stride in tensor.stride()]
        layout = from_torch(tensor.dtype), tensor.shape, strides
    return _core.view_beside(values, values.address + offset * size, *layout)


def describe(tensor: torch.Tensor, order: Order | None = None) -> _core.View:
    """A tensor's elements in its memory, or in the store. Raises if neither has them all.

    With an `order`, a conjugated or negated view is first resolved in it.
    """
    dtype = tensor.dtype
    if order and (tensor.is_neg() or (dtype.is_complex and tensor.is_conj())):
        tensor = _resolved(tensor, order)
    element, failure = from_torch(dtype), None
    if type(tensor) in PLAIN or stored_record(tensor) is None:
        try:
            if (view := _core.view_of_tensor(tensor, element)) is not None:
                return view
        except (RuntimeError, TypeError) as refusal:
            failure = refusal
    if (record := stored_record(tensor)) is None:
        raise _refusal(tensor, failure) from failure
    return view_within(record.stored.values(), tensor)


def _resolved(tensor: torch.Tensor, order: Order) -> torch.Tensor:
    describe(tensor)
    stream = order.ready()
    if tensor.is_cpu:  # The host works the values out, so the stream's writes must come first.
        _core.keep_until(None, *stream).wait()
    with GPU.selecting(stream) if tensor.is_cuda else contextlib.nullcontext():
        return tensor.detach().resolve_conj().resolve_neg()


def _refusal(tensor: torch.Tensor, failure: Exception | None) -> Exception:
    if not tensor.is_nested and type(tensor).__torch_dispatch__ is not PLAIN[0].__torch_dispatch__:
        return TypeError(
            f"A {type(tensor).__name__} has no memory of its own. Give the plain tensor inside it, "
            "such as a DTensor's to_local(), or use its own to()."
        )
    if failure is not None:
        return TypeError("The tensor is sparse, nested or not in memory. Make it dense.")
    storage = tensor.untyped_storage()
    return ValueError(
        f"The tensor's storage has {storage.nbytes() if storage.data_ptr() else 0} bytes, too few "
        f"for its shape {tuple(tensor.shape)}. It was resized or freed: give it its memory and "
        "values back first."
    )


def can_move(tensor: torch.Tensor) -> bool:
    """Whether it is of a kind that hostlink moves."""
    if (is_wrapper(tensor) and not tensor.is_nested) or tensor.layout in SPARSE_PARTS:
        return True
    try:
        describe(tensor)
    except (TypeError, ValueError) as failure:
        return isinstance(failure, ValueError)  # Then it has no values, and the move will say so.
    return True


_KEPT_IN_PLACE = "hostlink_kept_in_place"


def _refuse_to_move(*_: object) -> None:
    raise RuntimeError(
        "The tensor has been pinned or viewed by hostlink, so its memory cannot be replaced. Use a "
        "clone(), or call share_memory_() before pinning."
    )


def keep_in_place(storage: torch.UntypedStorage) -> None:
    """Memory that is freed while it is pinned would go on serving copies with its old pages."""
    # Exporting to NumPy is the one way to make PyTorch's C++ refuse a resize.
    torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage).numpy()
    if not storage.is_shared():
        vars(storage).update(dict.fromkeys(tensors.sharing_methods, _refuse_to_move))
        vars(storage)[_KEPT_IN_PLACE] = True


def _after_copies(
    method: Callable[..., object], weak: "weakref.ref[torch.UntypedStorage]", *args: object
) -> object:
    """Runs a method that frees a storage's memory, once hostlink's copies on that have ended."""
    if (storage := weak()) is None:
        return None
    if vars(storage).get(_KEPT_IN_PLACE) and not storage.is_shared():
        _refuse_to_move()
    _core.wait_for_copies(storage.data_ptr(), storage.nbytes())
    return method(storage, *args)


_core.guard_storages(
    torch.UntypedStorage,
    {
        name: functools.partial(_after_copies, getattr(torch.UntypedStorage, name))
        for name in ("resize_", *tensors.sharing_methods)
    },
)
