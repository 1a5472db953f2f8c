"""What each of PyTorch's operators does with a stored tensor."""

import functools
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import torch

from ... import _core
from ..._arrays.order import usual_order
from ..._arrays.stored import undoing_writes
from ..._arrays.streams import HOST
from ..._arrays.torch import FRAMEWORK
from ..._arrays.torch_gpu import GPU
from ..._arrays.torch_tensors import PLAIN, describe, has_no_gaps
from .._compat import compiler, operators, tensors
from .._compat.operators import Operator
from .addresses import bind
from .joining import joined_in_files
from .leasing import ConvertedRecord, leased_view
from .record import Layout, Residency, StorageRecord, exposure_of, layout_of, strided_view
from .stored_tensor import StoredTensor, StreamedTensor, record_by_key, user_attributes

aten = torch.ops.aten
Args = Sequence[Any]
Kwargs = dict[str, Any]
Handler = Callable[[Operator, Sequence[type], Args, Kwargs], object]
Presenter = Callable[[StoredTensor], torch.Tensor]


def _mapped(function: Presenter, value: object) -> object:
    """An operator's arguments nest only in lists and tuples."""
    if isinstance(value, list | tuple):
        return [_mapped(function, each) for each in value]
    return function(value) if isinstance(value, StoredTensor) else value


def _call(operator: Operator, present: Presenter, args: Args, kwargs: Kwargs) -> object:
    named = {name: _mapped(present, each) for name, each in kwargs.items()}
    return operator(*[_mapped(present, each) for each in args], **named)


def _apart_from(buffers: list[torch.Tensor], result: object) -> object:
    """An operator's result, copied if it is a view of a buffer, whose room will be reused."""
    if type(result) is list or type(result) is tuple:
        return type(result)(_apart_from(buffers, each) for each in result)
    if not (buffers and isinstance(result, torch.Tensor)):
        return result
    is_sparse = result.layout is not torch.strided  # It may keep the values that it was given.
    aliases = is_sparse or any(tensors.is_alias_of(result, buffer) for buffer in buffers)
    return result.clone() if aliases else result


def read_to_host(tensor: StoredTensor) -> torch.Tensor:
    """The values in a plain tensor of their own. The CPUs unpack them, with no GPU memory."""
    source = describe(tensor)
    result, view = FRAMEWORK.new_on_host(source, tensor)
    _core.read_on_host([view], [source])
    return result


def _read(
    operator: Operator,
    types: Sequence[type],
    args: Args,
    kwargs: Kwargs,
    written: dict[StorageRecord, torch.Tensor] | None = None,
) -> object:
    """Runs an operator with plain tensors in place of the stored ones.

    In inference mode, `linear` and its like come here whole. They choose their kernels by whether
    views of the weight require grad, so they are shown what a resident weight would show.
    """
    whole = torch.is_inference_mode_enabled()
    # These may keep their arguments, or use them in another stream.
    copies = (
        operator.namespace != "aten"
        or operator.overloadpacket is aten.set_
        or (len(types) > 1 and not all(issubclass(each, StoredTensor) for each in types))
    )
    buffers: list[torch.Tensor] = []

    def present(tensor: StoredTensor) -> torch.Tensor:
        record, layout = tensor._record, layout_of(tensor)
        if record is None or (isinstance(tensor, StreamedTensor) and operators.is_recorded()):
            assert isinstance(tensor, StreamedTensor)
            traced: torch.Tensor = torch.ops.hostlink.fetch(tensor._key, tensor.device, *layout)
            return traced
        if written and record in written:
            return strided_view(written[record], layout)
        tracked = whole and tensor.requires_grad
        with tensors.inference_mode(False) if tracked else nullcontext():
            values = leased_view(record, layout, leases, buffers)
            values = values.clone() if copies else values
            return values.detach().requires_grad_() if tracked else values

    with _core.Leases() as leases:
        placed = [_mapped(present, each) for each in args]
        named = {name: _mapped(present, each) for name, each in kwargs.items()}
        with operators.reentrant_dispatch() if whole else nullcontext():
            return _apart_from(buffers, operator(*placed, **named))


def _targets_of(operator: Operator, args: Args, kwargs: Kwargs) -> list[StoredTensor]:
    """The stored tensors that an operator changes."""
    found: list[StoredTensor] = []

    def note(tensor: StoredTensor) -> torch.Tensor:
        found.append(tensor)
        return tensor

    for at, name in _written_arguments(operator):
        _mapped(note, args[at] if at < len(args) else kwargs.get(name))
    return found


_written_arguments = functools.cache(operators.written_arguments)


def _write(operator: Operator, types: Sequence[type], args: Args, kwargs: Kwargs) -> object:
    """Runs an operator on copies of the storages that it changes, and stores those afterwards."""
    targets = _targets_of(operator, args, kwargs)
    if not targets:
        return _read(operator, types, args, kwargs)
    for each in targets:
        if each._record is None or torch.Tag.inplace_view in operator.tags:
            each.refuse("cannot be reshaped, or changed in a compiled graph")
    copies = {each.record: each.record.read_to_device() for each in targets}
    result = _read(operator, types, args, kwargs, copies)
    results = result if isinstance(result, tuple) else (result,)
    outputs = [each for each in results if isinstance(each, torch.Tensor)]
    stand_ins: dict[int, StoredTensor] = {}
    for output in outputs:
        same = [each for each in targets if tensors.is_alias_of(output, copies[each.record])]
        if same and not (kept := [each for each in same if layout_of(each) == layout_of(output)]):
            same[0].refuse("cannot be resized")
        stand_ins |= {id(output): kept[0]} if same else {}

    def store_each() -> None:
        for record, memory in copies.items():
            record.write(record.view_of(memory))

    # One record is written whole anyway, and holding its old values would cost it its memory.
    undoing_writes(copies if len(copies) > 1 else (), store_each)
    returned = tuple(stand_ins.get(id(each), each) for each in results)
    return returned if isinstance(result, tuple) else returned[0]


def _covers_its_storage(tensor: StoredTensor) -> bool:
    return tensor.nbytes == tensor.record.nbytes and has_no_gaps(tensor)


def _copy(operator: Operator, types: Sequence[type], args: Args, kwargs: Kwargs) -> object:
    """`load_state_dict` replaces all of a weight, whose old values then need not be read."""
    target, source = args[:2]
    if not isinstance(target, StoredTensor) or target._record is None:
        return _write(operator, types, args, kwargs)
    if not _covers_its_storage(target):
        return _write(operator, types, args, kwargs)
    record, layout = target.record, layout_of(target)
    if isinstance(source, StoredTensor) and layout_of(source)[:3] == layout[:3]:
        elements, form = describe(source), record.stored.form
        record.write(_core.view_beside(elements, elements.address, form.dtype, form.shape, ()))
        return target
    on_host = type(source) in PLAIN and GPU.device_of(source) == HOST
    if on_host and record.state is Residency.PARKED:  # The GPU may have no room at all.
        memory = torch.empty(record.nbytes, dtype=torch.uint8, device="cpu")
    else:
        memory = GPU.empty((record.nbytes,), torch.uint8, record.device)
    values = strided_view(memory, layout)
    is_alike = on_host and (source.dtype, source.shape) == (values.dtype, values.shape)
    if is_alike and source.layout is torch.strided:
        order = usual_order(FRAMEWORK, record.device)
        _core.copy([describe(values)], [FRAMEWORK.view(source, order)], *order.stream)
    else:
        values.copy_(source)
    record.write(record.view_of(memory))
    return target


def _to_copy(operator: Operator, types: Sequence[type], args: Args, kwargs: Kwargs) -> object:
    """A parked tensor is read to the host with no GPU memory, which another model may have."""
    (source,), device = args, kwargs.get("device")
    is_parked = source._record is not None and source.record.state is Residency.PARKED
    if is_parked and device is not None and device.type == "cpu":
        return _call(operator, read_to_host, args, kwargs)
    if source._record is not None and not is_parked and _is_autocast(source, kwargs):
        return _converted_for_each_use(source, kwargs["dtype"])
    return _read(operator, types, args, kwargs)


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
        bind(converted.record, converted.untyped_storage(), exposure.scope, may_change=False)
    return converted


def _join(operator: Operator, types: Sequence[type], args: Args, kwargs: Kwargs) -> object:
    axis = args[1] if len(args) > 1 else kwargs.get("dim", 0)
    joined = joined_in_files(args[0], axis, adds_axis=operator is aten.stack.default)
    return _read(operator, types, args, kwargs) if joined is None else joined


def _alias(operator: Operator, types: Sequence[type], args: Args, kwargs: Kwargs) -> object:
    same = args[0].with_layout(layout_of(args[0]))
    vars(same).update(user_attributes(args[0]))
    return same


def _reach(tensor: torch.Tensor) -> int:
    """The end of its last element, in bytes from the start of its storage."""
    _, shape, strides, offset = layout_of(tensor)
    last = offset + sum(
        (extent - 1) * stride for extent, stride in zip(shape, strides, strict=True)
    )
    return (last + 1) * tensor.itemsize if tensor.numel() else 0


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
    return layout_of(viewed) if _reach(viewed) <= nbytes else None


def _view(operator: Operator, types: Sequence[type], args: Args, kwargs: Kwargs) -> object:
    """A view that changes only the layout is another stand-in."""
    base = args[0]
    if not isinstance(base, StoredTensor) or base._record is None:
        return _read(operator, types, args, kwargs)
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
        return _read(operator, types, args, kwargs)
    with tensors.inference_mode(base.is_inference()):
        return operator(base.read_to_device(), *args[1:], **kwargs)


def _decompose(operator: Operator, types: Sequence[type], args: Args, kwargs: Kwargs) -> object:
    """Such as `reshape` and `to`, which may give a view, and come here only in inference mode."""
    return operators.run_composite(operator, *args, **kwargs)


def _empty_like(operator: Operator, types: Sequence[type], args: Args, kwargs: Kwargs) -> object:
    """The values are not needed."""
    (like,) = args
    if like._record is None or kwargs.get("memory_format") not in (None, torch.preserve_format):
        return _read(operator, types, args, kwargs)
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
    aten.copy_: _copy,
    aten.empty_like: _empty_like,
    operators.to_copy: _to_copy,
    **dict.fromkeys(_LAYOUT_VIEWS, _view),
}


@functools.cache
def handler_for(operator: Operator) -> Handler:
    if operator.is_view and operators.is_composite(operator):
        return _decompose
    if _written_arguments(operator) and operator is not aten.copy_.default:
        return _write
    if operator in (aten.cat.default, aten.stack.default):
        return _join
    usual = _view_of_copy if operator.is_view else _read
    return _HANDLERS.get(operator.overloadpacket, usual)


def read_on_host(operator: Operator, types: Sequence[type], args: Args, kwargs: Kwargs) -> object:
    """As `handler_for` would, but whatever reads values does so on the host."""
    handler = handler_for(operator)
    if handler in (_read, _to_copy, _join):
        return _call(operator, read_to_host, args, kwargs)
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
