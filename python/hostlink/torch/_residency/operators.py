"""What each of PyTorch's operators does with a stored tensor."""

import functools
from collections.abc import Sequence
from typing import Any

import torch

from ... import _core
from .._compat import compiler, operators, tensors
from .._compat.operators import Operator
from .addresses import bind
from .clipping import norms, scale
from .collectives import communicate
from .joining import joined_in_files
from .layout import Layout, layout_of, reach_of, strided_view
from .leasing import ConvertedRecord, leased_view
from .pieces import over_lists
from .reading import Args, Handler, Kwargs, aten, call_with, read, read_into_new, read_to_host
from .record import Residency, exposure_of
from .routed import USES, read_rows
from .stored_tensor import StoredTensor, StreamedTensor, record_by_key, user_attributes
from .writing import copy_into, write, written_arguments


def _to_copy(operator: Operator, types: Sequence[type], args: Args, kwargs: Kwargs) -> object:
    """A parked tensor is read to the host with no GPU memory, which another model may have."""
    (source,), device = args, kwargs.get("device")
    is_parked = source._record is not None and source.record.state is Residency.PARKED
    if is_parked and device is not None and device.type == "cpu":
        return call_with(operator, read_to_host, args, kwargs)
    if source._record is not None and not is_parked and _is_autocast(source, kwargs):
        return _converted_for_each_use(source, kwargs["dtype"])
    return read_into_new(operator, types, args, kwargs)


def _is_autocast(source: StoredTensor, options: Kwargs) -> bool:
    """Whether a conversion is like autocast's, whose result autograd or autocast's cache keeps."""
    dtype = options.get("dtype")
    only_type = options.get("device") in (None, source.device)
    only_type &= options.get("memory_format") in (None, torch.preserve_format)
    is_kept = torch.is_grad_enabled() or source.requires_grad
    if not (only_type and is_kept and dtype in (torch.float16, torch.bfloat16) and source.numel()):
        return False
    with operators.reentrant_dispatch():
        return tensors.is_any_autocast_enabled()


def _converted_for_each_use(source: StoredTensor, dtype: torch.dtype) -> StoredTensor:
    layout = layout_of(source)
    result = Layout(dtype, layout.shape, dense_strides(layout), 0)
    converted = StreamedTensor.over(ConvertedRecord(source.record, layout, result), result)
    if (exposure := exposure_of(source.record)) is not None and exposure.is_bound:
        bind(converted.record, converted.untyped_storage(), exposure.scope)
    return converted


def _join(operator: Operator, types: Sequence[type], args: Args, kwargs: Kwargs) -> object:
    axis = args[1] if len(args) > 1 else kwargs.get("dim", 0)
    joined = joined_in_files(args[0], axis, adds_axis=operator is aten.stack.default)
    return read(operator, types, args, kwargs) if joined is None else joined


def _alias(operator: Operator, types: Sequence[type], args: Args, kwargs: Kwargs) -> object:
    same = args[0].with_layout(layout_of(args[0]))
    vars(same).update(user_attributes(args[0]))
    return same


@functools.lru_cache(maxsize=4096)
def _viewed(
    operator: Operator,
    layout: Layout,
    nbytes: int,
    arguments: tuple[object, ...],
    *named: tuple[str, object],
) -> Layout | list[Layout] | None:
    """What a view makes of a layout in a storage of that size. None if it reaches past the end."""
    storage = torch.empty(nbytes, dtype=torch.uint8, device="meta")
    viewed: Any = operator(strided_view(storage, layout), *arguments, **dict(named))
    if type(viewed) is list:
        return [layout_of(each) for each in viewed]
    return layout_of(viewed) if reach_of(layout_of(viewed)) <= nbytes else None


def _traced_view(operator: Operator, types: Sequence[type], args: Args, kwargs: Kwargs) -> object:
    """A compiled graph fetches a weight for its first view, unless that may be one of experts."""
    layout = layout_of(args[0])
    if operator is not aten.transpose.int or len(layout.shape) != 3:
        return read(operator, types, args, kwargs)
    shape, strides, (first, second) = list(layout.shape), list(layout.strides), args[1:]
    for each in (shape, strides):
        each[first], each[second] = each[second], each[first]
    return args[0].with_layout(layout._replace(shape=shape, strides=strides))


def _view(operator: Operator, types: Sequence[type], args: Args, kwargs: Kwargs) -> object:
    """A view that changes only the layout is another stand-in."""
    base = args[0]
    if not isinstance(base, StoredTensor):
        return read(operator, types, args, kwargs)
    if base._record is None:
        return _traced_view(operator, types, args, kwargs)
    arguments = tuple(tuple(each) if type(each) is list else each for each in args[1:])
    layouts = _viewed(operator, layout_of(base), base.record.nbytes, arguments, *kwargs.items())
    if layouts is None:
        base.refuse("this view reaches past its end")
    if isinstance(layouts, list):
        return [base.with_layout(each) for each in layouts]
    return base.with_layout(layouts)


def _view_of_copy(operator: Operator, types: Sequence[type], args: Args, kwargs: Kwargs) -> object:
    """For a view that changes more than the layout, as a conjugate does."""
    base = args[0]
    if not isinstance(base, StoredTensor) or base._record is None:
        return read(operator, types, args, kwargs)
    with tensors.inference_mode(base.is_inference()):
        return operator(base.read_to_device(), *args[1:], **kwargs)


def _decompose(operator: Operator, types: Sequence[type], args: Args, kwargs: Kwargs) -> object:
    """Such as `reshape` and `to`, which may give a view, and come here only in inference mode."""
    return operators.run_composite(operator, *args, **kwargs)


def _empty_like(operator: Operator, types: Sequence[type], args: Args, kwargs: Kwargs) -> object:
    """The values are not needed."""
    (like,) = args
    if like._record is None or kwargs.get("memory_format") not in (None, torch.preserve_format):
        return read(operator, types, args, kwargs)
    options = {"dtype": kwargs.get("dtype") or like.dtype, "pin_memory": kwargs.get("pin_memory")}
    strides = dense_strides(layout_of(like))
    return torch.empty_strided(
        like.shape, strides, device=kwargs.get("device") or like.device, **options
    )


def dense_strides(layout: Layout) -> tuple[int, ...]:
    """The strides that a copy of such a tensor has."""
    template = torch.empty_strided(layout.shape, layout.strides, dtype=layout.dtype, device="meta")
    return torch.empty_like(template).stride()


_LAYOUT_VIEWS = (
    *(aten.t, aten.transpose, aten.permute, aten.view, aten.expand, aten.as_strided),
    *(aten.slice, aten.select, aten.squeeze, aten.unsqueeze, aten.diagonal, aten.unfold),
    *(aten.split, aten.split_with_sizes, aten.unbind, operators.reshape_alias),
    *(aten.view_as_real, aten.view_as_complex),
)
_HANDLERS: dict[object, Handler] = {
    aten.alias: _alias,
    aten.detach: _alias,
    aten.mm: read_into_new,
    aten.addmm: read_into_new,
    aten.copy_: copy_into,
    aten.empty_like: _empty_like,
    operators.to_copy: _to_copy,
    **dict.fromkeys(_LAYOUT_VIEWS, _view),
}
_CLIPPING: dict[object, Handler] = {operators.norm_each: norms, operators.multiply_each: scale}


@functools.cache
def handler_for(operator: Operator) -> Handler:
    if operator.is_view and operators.is_composite(operator):
        return _decompose
    if operator.namespace == "c10d":
        return communicate
    if operators.is_over_lists(operator):
        return _CLIPPING.get(operator, over_lists)
    if written_arguments(operator) and operator is not aten.copy_.default:
        return write
    if operator in (aten.cat.default, aten.stack.default):
        return _join
    if operator.name() in USES:
        return read_rows
    usual = _view_of_copy if operator.is_view else read
    return _HANDLERS.get(operator.overloadpacket, usual)


def read_on_host(operator: Operator, types: Sequence[type], args: Args, kwargs: Kwargs) -> object:
    """As `handler_for` would, but whatever reads values does so on the host."""
    handler = handler_for(operator)
    reads_lists = operators.is_over_lists(operator) and not written_arguments(operator)
    if reads_lists or handler in (read, read_into_new, read_rows, _to_copy, _join):
        return call_with(operator, read_to_host, args, kwargs)
    return handler(operator, types, args, kwargs)


StoredTensor.handler_for = staticmethod(handler_for)


def _fetch(key: torch.Tensor, device: torch.device, *layout: Any) -> torch.Tensor:
    with _core.Leases() as leases:
        return leased_view(record_by_key(key), Layout(*layout), leases, []).clone()


torch.library.custom_op(
    "hostlink::fetch",
    _fetch,
    mutates_args=(),
    schema="(Tensor key, Device device, ScalarType dtype, SymInt[] shape, SymInt[] strides, "
    "SymInt offset) -> Tensor",
    **compiler.UNSAFE_IN_GRAPHS,
).register_fake(
    lambda key, device, dtype, shape, strides, offset: torch.empty_strided(
        shape, strides, dtype=dtype, device=device
    ).clone()
)
