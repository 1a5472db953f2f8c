"""Runs an operator that changes a stored tensor, and stores the result."""

import functools
from collections.abc import Sequence

import torch

from ... import _core
from ..._arrays.order import usual_order
from ..._arrays.stored import undoing_writes
from ..._arrays.streams import HOST
from ..._arrays.torch import FRAMEWORK
from ..._arrays.torch_gpu import GPU
from ..._arrays.torch_tensors import PLAIN, describe, has_no_gaps
from .._compat import operators, tensors
from .._compat.operators import Operator
from .layout import layout_of, strided_view
from .reading import Args, Kwargs, mapped, read
from .record import Residency
from .stored_tensor import StoredTensor


def targets_of(operator: Operator, args: Args, kwargs: Kwargs) -> list[StoredTensor]:
    """The stored tensors that an operator changes."""
    found: list[StoredTensor] = []

    def note(tensor: StoredTensor) -> torch.Tensor:
        found.append(tensor)
        return tensor

    for at, name in written_arguments(operator):
        mapped(note, args[at] if at < len(args) else kwargs.get(name))
    return found


written_arguments = functools.cache(operators.written_arguments)


def write(operator: Operator, types: Sequence[type], args: Args, kwargs: Kwargs) -> object:
    """Runs an operator on copies of the storages that it changes, and stores those afterwards."""
    targets = targets_of(operator, args, kwargs)
    if not targets:
        return read(operator, types, args, kwargs)
    for each in targets:
        if each._record is None or torch.Tag.inplace_view in operator.tags:
            each.refuse("cannot be reshaped, or changed in a compiled graph")
    copies = {each.record: each.record.read_for_change() for each in targets}
    result = read(operator, types, args, kwargs, copies)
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
            record.take(memory)

    # One record is written whole anyway, and holding its old values would cost it its memory.
    undoing_writes(copies if len(copies) > 1 else (), store_each)
    returned = tuple(stand_ins.get(id(each), each) for each in results)
    return returned if isinstance(result, tuple) else returned[0]


def _covers_its_storage(tensor: StoredTensor) -> bool:
    return tensor.nbytes == tensor.record.nbytes and has_no_gaps(tensor)


def copy_into(operator: Operator, types: Sequence[type], args: Args, kwargs: Kwargs) -> object:
    """`load_state_dict` replaces all of a weight, whose old values then need not be read."""
    target, source = args[:2]
    if not isinstance(target, StoredTensor) or target._record is None:
        return write(operator, types, args, kwargs)
    if not _covers_its_storage(target):
        return write(operator, types, args, kwargs)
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
    record.take(memory)
    return target
