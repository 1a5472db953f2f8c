"""The operators whose arguments tell which rows of a weight they read.

Each runs PyTorch's own kernel on those rows alone, or only copies them, so the bits are the same.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from ... import _core
from ..._arrays.torch import FRAMEWORK
from ..._arrays.torch_gpu import GPU
from .._compat import compiler, operators
from .._compat.operators import Operator
from .layout import Layout, layout_of, reach_of, strided_view
from .reading import Args, Kwargs, aten, read
from .record import bytes_of
from .rows import Rows, rows_of
from .stored_tensor import StoredTensor, StreamedTensor, record_by_key

Operands = Sequence[torch.Tensor] | None
"""The weight, and the other tensors. None for a call that is not of the usual form."""

INDEX_TYPES = (torch.int32, torch.int64)


def _room_like(
    rows: Rows, weight: torch.Tensor, count: int, leases: _core.Leases | None
) -> tuple[int, torch.Tensor]:
    """As `Rows.room`, for a weight like this one that has so many rows."""
    dtype, shape, strides, offset = layout_of(weight)
    layout = Layout(dtype, (count, *shape[1:]), strides, offset)
    return rows.room(count * rows.row_bytes, layout, leases, [])


def _gathered(
    rows: Rows, plain: "Plain", weight: torch.Tensor, indices: torch.Tensor
) -> torch.Tensor | None:
    is_indexing = plain is _index
    is_there = indices.device == weight.device or (is_indexing and indices.is_cpu)
    if rows.is_whole_faster(count := indices.numel()) or not is_there:
        return None
    is_in_order = not is_indexing or indices.dim() < 2 or indices.is_contiguous()
    if is_in_order and weight.is_contiguous() and weight.nbytes == rows.record.nbytes:
        result = GPU.empty((*indices.shape, *weight.shape[1:]), weight.dtype, rows.record.device)
        rows.fetch(indices, result.data_ptr(), count_from_end=is_indexing)
        return result
    # The operator itself knows which strides its result has.
    address, fetched = _room_like(rows, weight, max(count, 1), None)
    rows.fetch(indices, address, count_from_end=is_indexing)
    places = torch.arange(count, device=indices.device).view(indices.shape)
    return plain(fetched, torch.empty_like(indices).copy_(places))


def _grouped(
    rows: Rows, plain: "Plain", weight: torch.Tensor, x: torch.Tensor, ends: torch.Tensor
) -> torch.Tensor | None:
    """A few tokens get a window with a row for each. A row that repeats has an empty group."""
    count = x.shape[0]
    if rows.is_whole_faster(count) or ends.numel() != rows.total or ends.device != weight.device:
        return None
    tokens = torch.arange(count, dtype=ends.dtype, device=ends.device)
    experts = torch.searchsorted(ends.contiguous(), tokens, right=True)
    if has_window := 0 < count < rows.total:
        ends = ends[experts.clamp(max=rows.total - 1)]
    with _core.Leases() as leases:
        address, fetched = _room_like(rows, weight, ends.numel(), leases)
        rows.fetch(experts, address, keep_places=not has_window, skip_out_of_range=True)
        return plain(fetched, x, ends)


def _is_finite(rows: Rows, weight: torch.Tensor) -> bool:
    known, stored = rows.running.finite, rows.record.stored
    if stored not in known and not FRAMEWORK.is_capturing():
        known[stored] = all(each.isfinite() for each in torch.aminmax(weight))
    return known.get(stored, False)


def _batched(
    rows: Rows, plain: "Plain", weight: torch.Tensor, x: torch.Tensor
) -> torch.Tensor | None:
    """Llama 4 gives every expert every token, times 0 where the token has chosen another. Such a
    product is 0 with any finite weights, so zeros stand in for those.
    """
    is_all = weight.nbytes == rows.record.nbytes and x.device == weight.device
    if rows.is_whole_faster(x.shape[1]) or not (is_all and _is_finite(rows, weight)):
        return None
    numbers = torch.arange(rows.total, device=x.device)
    experts = numbers.where(x.flatten(1).any(1), rows.total)
    with _core.Leases() as leases:
        address, room = rows.room(rows.record.nbytes, bytes_of(rows.record), leases, [])
        fetched = strided_view(room.zero_(), layout_of(weight))
        rows.fetch(experts, address, keep_places=True, skip_out_of_range=True)
        return plain(fetched, x)


Plain = Callable[..., torch.Tensor]
"""An operator, as a function of its `Operands`."""


class _Use(NamedTuple):
    """`operands` takes the operator's arguments, and `by_rows` gives None to decline."""

    operands: Callable[..., Operands]
    plain: Plain
    by_rows: Callable[..., torch.Tensor | None]
    is_compiled: bool = True


def _index(weight: torch.Tensor, indices: torch.Tensor) -> torch.Tensor:
    result: torch.Tensor = aten.index(weight, [indices])
    return result


def _of_index(weight: torch.Tensor, indices: Sequence[torch.Tensor | None]) -> Operands:
    only = indices[0] if len(indices) == 1 else None
    return (weight, only) if only is not None and only.dtype in INDEX_TYPES else None


def _of_embedding(
    weight: torch.Tensor, indices: torch.Tensor, *_: object, **__: object
) -> Operands:
    return _of_index(weight, [indices]) if weight.dim() == 2 else None


def _of_selection(weight: torch.Tensor, dim: int, index: torch.Tensor) -> Operands:
    return _of_index(weight, [index]) if dim in (0, -weight.dim()) and index.dim() == 1 else None


def _of_groups(
    x: torch.Tensor,
    weight: torch.Tensor,
    offs: torch.Tensor | None = None,
    bias: torch.Tensor | None = None,
    out_dtype: torch.dtype | None = None,
) -> Operands:
    if offs is None or bias is not None or out_dtype not in (None, x.dtype):
        return None
    is_usual = (x.dim(), weight.dim(), offs.dim()) == (2, 3, 1) and offs.dtype in INDEX_TYPES
    return (weight, x, offs) if is_usual else None


def _of_batches(x: torch.Tensor, weight: torch.Tensor) -> Operands:
    is_usual = x.dim() == weight.dim() == 3 and x.shape[0] == weight.shape[0]
    return (weight, x) if is_usual and x.is_floating_point() else None


def _grouped_product(
    name: str, weight: torch.Tensor, x: torch.Tensor, ends: torch.Tensor
) -> torch.Tensor:
    result: torch.Tensor = functools.reduce(getattr, name.split("::"), torch.ops)(x, weight, ends)  # type: ignore[operator]
    return result


USES = {
    "aten::index.Tensor": _Use(_of_index, _index, _gathered),
    "aten::embedding": _Use(_of_embedding, torch.embedding, _gathered),
    "aten::index_select": _Use(_of_selection, lambda own, at: own.index_select(0, at), _gathered),
    # The compiler has its own ways with `bmm`, whose bits differ.
    "aten::bmm": _Use(_of_batches, lambda own, x: x.bmm(own), _batched, is_compiled=False),
    **{
        name: _Use(_of_groups, functools.partial(_grouped_product, name), _grouped)
        for name in operators.GROUPED_PRODUCTS
    },
}
"""By the operator's name."""


def _rows_along_first_axis(weight: StoredTensor) -> Rows | None:
    if (rows := rows_of(weight.record)) is None or not weight.dim():
        return None
    dtype, shape, strides, offset = layout_of(weight)
    is_alike = shape[0] == rows.total > 1 and strides[0] * dtype.itemsize == rows.row_bytes
    reach = reach_of(Layout(dtype, shape[1:], strides[1:], offset))
    return rows if is_alike and reach <= rows.row_bytes else None


def read_rows(operator: Operator, types: Sequence[type], args: Args, kwargs: Kwargs) -> object:
    use = USES[name := operator.name()]
    if (operands := use.operands(*args, **kwargs)) is None:
        return read(operator, types, args, kwargs)
    weight, *others = operands
    result = None
    if isinstance(weight, StreamedTensor) and not any(
        isinstance(at, StoredTensor) for at in others
    ):
        if weight._record is None or operators.is_recorded():
            if use.is_compiled:
                place = weight._key, weight.device, *layout_of(weight)
                result = torch.ops.hostlink.read_rows(name, others, *place)
        elif len(types) == 1 and (rows := _rows_along_first_axis(weight)):
            result = use.by_rows(rows, use.plain, weight, *others)
    return read(operator, types, args, kwargs) if result is None else result


def _compiled(
    name: str, others: list[torch.Tensor], key: torch.Tensor, device: torch.device, *layout: Any
) -> torch.Tensor:
    """A compiled graph learns only as it runs whether a weight is routed."""
    return USES[name].plain(StreamedTensor.over(record_by_key(key), Layout(*layout)), *others)


torch.library.custom_op(
    "hostlink::read_rows",
    _compiled,
    mutates_args=(),
    schema="(str name, Tensor[] others, Tensor key, Device device, ScalarType dtype, "
    "SymInt[] shape, SymInt[] strides, SymInt offset) -> Tensor",
    **compiler.UNSAFE_IN_GRAPHS,
).register_fake(
    lambda name, others, key, device, dtype, shape, strides, offset: USES[name].plain(
        torch.empty_strided(shape, strides, dtype=dtype, device=device), *others
    )
)
