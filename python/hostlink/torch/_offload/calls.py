"""What the call of each kind of module adds to its scope.

The guarded stand-ins are right without any of this, so an unusual call falls back on them.
"""

import contextlib
import contextvars
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import nn

from ... import _core
from ..._base.patches import wrap_for_good
from .._compat import compiler, modules, operators, tensors
from .._residency import addresses
from .._residency.layout import layout_of
from .._residency.leasing import leased_view
from .._residency.reading import Args, Kwargs
from .._residency.rows import Choice, calls_every_expert, current_choice
from .._residency.stored_tensor import StoredTensor, StreamedTensor
from .._residency.streamer import room_for
from .experts import arguments_of, declaration_of, expert_modules_of
from .member import Member, Owner
from .next_experts import prefetch_after

_LINEAR = nn.Linear.forward


class _Linear(Member):
    """A product that autograd does not record keeps nothing of its weight. So it can run on the
    buffer itself, and no operator need pass through Python.
    """

    @compiler.passed_through
    def _run(self, module: nn.Module, scope: _core.CallScope, args: Args, kwargs: Kwargs) -> object:
        result = None if kwargs or len(args) != 1 else _plain_product(module, scope, args[0])
        return super()._run(module, scope, args, kwargs) if result is None else result


@compiler.never_traced
def _plain_product(module: nn.Module, leases: _core.Leases, x: object) -> torch.Tensor | None:
    """None if the call is anything more than a product."""
    own = modules.parameters_of(module)
    weight, bias = own.get("weight"), own.get("bias", own)
    if (
        torch.is_grad_enabled()
        or type(x) is not torch.Tensor
        or type(weight) is not StreamedTensor
        or not (bias is None or type(bias) is StreamedTensor or type(bias) is nn.Parameter)
        or getattr(module.forward, "__func__", None) is not _LINEAR
        or modules.has_forward_hooks(module)
        or tensors.is_observed()
        or tensors.is_any_autocast_enabled()
    ):
        return None
    if type(bias) is StreamedTensor:
        return nn.functional.linear(x, _leased(weight, leases), _leased(bias, leases))
    return nn.functional.linear(x, _leased(weight, leases), bias)


def _leased(weight: StoredTensor, leases: _core.Leases) -> torch.Tensor:
    """PyTorch chooses a product's kernel by whether the weight requires grad."""
    values = leased_view(weight.record, layout_of(weight), leases, [], is_shared=True)
    return values.detach().requires_grad_() if weight.requires_grad else values


class _Leaf(Member):
    """A module that is not PyTorch's own may give its weights to an extension in C++."""

    @compiler.passed_through
    def _run(self, module: nn.Module, scope: _core.CallScope, args: Args, kwargs: Kwargs) -> object:
        # A storage has one address, whichever threads use it.
        with self.owner.streamer.lock, _core.CallScope() as bound:
            _bind_own_weights(module, bound)
            return super()._run(module, bound, args, kwargs)


@compiler.never_traced
def _bind_own_weights(module: nn.Module, scope: _core.CallScope) -> None:
    """Binds none if they would leave no room in the buffer. Routed ones can do without it."""
    own = [*modules.parameters_of(module).values(), *modules.buffers_of(module).values()]
    streamed = [each for each in own if isinstance(each, StreamedTensor) and each.record.streamer]
    records = {each.record for each in streamed if each.record.routing is None}
    is_transformed = operators.is_recorded() or tensors.in_functorch()
    if not streamed or is_transformed or (streamer := streamed[0].record.streamer) is None:
        return
    is_one_group = len({each.group for each in records}) <= 1
    if (
        is_one_group
        or 3 * sum(room_for(each.nbytes) for each in records) <= 2 * streamer.most_buffer_bytes
    ):
        for each in streamed:
            addresses.bind(each.record, torch.Tensor.untyped_storage(each), scope)


class _Experts(Member):
    """Tells the kernels that take a weight's address, or are custom operators, what is routed."""

    @compiler.passed_through
    def _run(self, module: nn.Module, scope: _core.CallScope, args: Args, kwargs: Kwargs) -> object:
        context = contextvars.copy_context()
        context.run(current_choice.set, choice := _choice_in(module, args, kwargs))
        result = context.run(super()._run, module, scope, args, kwargs)
        if choice is not None:
            prefetch_after(self, choice, [*args, *kwargs.values()])
        return result


class _BoundExperts(_Experts, _Leaf):
    """For experts that go to an extension in C++."""


@compiler.never_traced
def _choice_in(module: nn.Module, args: Args, kwargs: Kwargs) -> Choice | None:
    """None if a hook could give `forward` other indices than the caller's."""
    declared = declaration_of(module)
    if declared is None or declared.by is None or modules.has_hooks_before_forward(module):
        return None
    given = dict(zip(arguments_of(type(module).forward), args, strict=False)) | kwargs
    indices = given.get(declared.by)
    if type(indices) is not torch.Tensor or tensors.in_functorch():
        return None
    are_numbers = indices.dtype in (torch.int16, torch.int32, torch.int64)
    return Choice(module, indices) if are_numbers else None


class _Mixture(Member):
    """A layer with a module for each expert. For many tokens, those are sent ahead in turn."""

    @compiler.passed_through
    def _run(self, module: nn.Module, scope: _core.CallScope, args: Args, kwargs: Kwargs) -> object:
        context = contextvars.copy_context()
        context.run(calls_every_expert.set, _has_many_tokens(module, [*args, *kwargs.values()]))
        return context.run(super()._run, module, scope, args, kwargs)


@compiler.never_traced
def _has_many_tokens(module: nn.Module, arguments: Sequence[object]) -> bool:
    states = (each for each in arguments if type(each) is torch.Tensor and not each.is_nested)
    tokens = max(
        (each.shape[:-1].numel() for each in states if each.is_floating_point()), default=0
    )
    return tokens >= _core.requests_for_whole_row * len(expert_modules_of(module))


class _Recurrent(Member):
    """cuDNN wants an RNN's weights side by side, so each call gets a copy of them."""

    @compiler.passed_through
    def _run(self, module: nn.Module, scope: _core.CallScope, args: Args, kwargs: Kwargs) -> object:
        assert isinstance(module, nn.RNNBase)
        with self.owner.streamer.lock, _copied_weights(module):
            return super()._run(module, scope, args, kwargs)


@contextlib.contextmanager
def _copied_weights(module: nn.RNNBase) -> Iterator[None]:
    own = [getattr(module, name, None) for name in modules.rnn_weight_names(module)]
    try:
        modules.rnn_weights(module)[:] = [None if each is None else each.clone() for each in own]
        module.flatten_parameters()
        yield
    finally:
        modules.rnn_weights(module)[:] = own


def _flatten(original: Callable[[nn.RNNBase], None], module: nn.RNNBase) -> None:
    if not any(isinstance(each, StoredTensor) for each in modules.rnn_weights(module)):
        original(module)


def _backward(original: Callable[..., object], *args: object) -> object:
    with _core.CallScope() as scope:
        try:
            return original(*args)
        finally:
            if scope.exposed:
                addresses.settle(scope)


def _kind_of(module: nn.Module) -> type[Member]:
    if isinstance(module, nn.RNNBase):
        return _Recurrent
    if (declared := declaration_of(module)) is not None:
        return _BoundExperts if declared.in_extension else _Experts
    if expert_modules_of(module):
        return _Mixture
    if isinstance(module, nn.Embedding):  # Binding would fetch the whole table.
        return Member
    if type(module).forward is _LINEAR:
        return _Linear
    is_pytorchs = str(getattr(type(module).forward, "__module__", "")).startswith("torch.nn.")
    return Member if is_pytorchs or modules.children_of(module) else _Leaf


def watch_calls() -> None:
    wrap_for_good(nn.RNNBase, "flatten_parameters", _flatten)
    for place in modules.BACKWARD_CALLS:
        wrap_for_good(*place, _backward)


class _Enrolment:
    def __init__(self, part: str, streaming: set[nn.Module], owner: Owner) -> None:
        self._part, self._streaming, self._owner = part, streaming, owner
        self._streams_within: dict[nn.Module, bool] = {}

    def visit(self, module: nn.Module, parent: nn.Module | None) -> bool:
        """Returns whether any weight streams within the module."""
        if module not in self._streams_within and module not in self._owner.departed:
            self._streams_within[module] = False
            within = [self.visit(each, module) for each in modules.children_of(module).values()]
            streams = self._streams_within[module] = module in self._streaming or any(within)
            is_scripted = isinstance(module, torch.jit.ScriptModule)
            kind = Member if is_scripted else _kind_of(module)
            kind(module, parent, self._part, self._owner).join(streams and not is_scripted)
        return self._streams_within.get(module, False)


def enrol(model: nn.Module, part: str, streaming: set[nn.Module], owner: Owner) -> None:
    """Makes members of a model's modules. `streaming` are those whose own weights stream."""
    _Enrolment(part, streaming, owner).visit(model, None)
