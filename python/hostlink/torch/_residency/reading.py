"""Runs an operator on the values of its stored arguments."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import torch

from ... import _core
from ..._arrays.torch import FRAMEWORK
from ..._arrays.torch_tensors import describe
from .._compat import operators, tensors
from .._compat.operators import Operator
from .layout import layout_of, strided_view
from .leasing import leased_view
from .record import StorageRecord
from .rows import chosen_rows
from .stored_tensor import StoredTensor, StreamedTensor

aten = torch.ops.aten
Args = Sequence[Any]
Kwargs = dict[str, Any]
Handler = Callable[[Operator, Sequence[type], Args, Kwargs], object]
Presenter = Callable[[StoredTensor], torch.Tensor]


def mapped(function: Presenter, value: object) -> object:
    """An operator's arguments nest only in lists and tuples."""
    if isinstance(value, list | tuple):
        return [mapped(function, each) for each in value]
    return function(value) if isinstance(value, StoredTensor) else value


def call_with(operator: Operator, present: Presenter, args: Args, kwargs: Kwargs) -> object:
    named = {name: mapped(present, each) for name, each in kwargs.items()}
    return operator(*[mapped(present, each) for each in args], **named)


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


def read_into_new(operator: Operator, types: Sequence[type], args: Args, kwargs: Kwargs) -> object:
    """As `read`, in less time, for a kernel that keeps no argument and gives new memory.

    Its tensors must be positional arguments, and in no list.
    """
    stored = [at for at, each in enumerate(args) if isinstance(each, StoredTensor)]
    if len(types) > 1 or operators.is_recorded() or any(args[at]._record is None for at in stored):
        return read(operator, types, args, kwargs)
    placed = list(args)
    with _core.Leases() as leases:
        for at in stored:
            record, layout = args[at].record, layout_of(args[at])
            placed[at] = leased_view(record, layout, leases, [], is_shared=True)
        return operator(*placed, **kwargs)


def read(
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
    is_custom = operator.namespace != "aten"
    # These may keep their arguments, or use them in another stream.
    copies = (
        is_custom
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
        is_all = is_custom and tensor.nbytes == record.nbytes
        if is_all and (chosen := chosen_rows(record, None)) is not None:
            return strided_view(chosen, layout)
        tracked = whole and tensor.requires_grad
        with tensors.inference_mode(False) if tracked else nullcontext():
            values = leased_view(record, layout, leases, buffers)
            values = values.clone() if copies else values
            return values.detach().requires_grad_() if tracked else values

    with _core.Leases() as leases:
        placed = [mapped(present, each) for each in args]
        named = {name: mapped(present, each) for name, each in kwargs.items()}
        with operators.reentrant_dispatch() if whole else nullcontext():
            return _apart_from(buffers, operator(*placed, **named))
