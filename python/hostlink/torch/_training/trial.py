"""Tries an optimizer on a few small parameters, whole and in pieces.

No list of classes could tell whether a step treats each parameter by itself, and one that does not
would give other weights with no error.
"""

from typing import NamedTuple

import torch
from torch import nn
from torch.optim import Optimizer

from .._compat import optimizers
from .._inventory import Inventory, parts_of
from .piecewise import PiecewiseStep, twin_of

_SHAPE, _STEPS = (64, 128), 4
"""8-bit optimizers keep the state of fewer than 4,096 elements in float32."""


class Habits(NamedTuple):
    """`state_bytes` are for one element of a parameter, by its type."""

    state_bytes: dict[torch.dtype, float]
    writes_gradients: bool


class _Outcome(NamedTuple):
    values: list[bytes]
    habits: Habits
    has_changed: bool


def _bytes_of(tensor: torch.Tensor) -> bytes:
    return tensor.detach().cpu().reshape(-1).view(torch.uint8).numpy().tobytes()


def _parts_in(value: object) -> list[torch.Tensor]:
    return [part for entry in Inventory(value).tensors for part in parts_of(entry.tensor)]


def _state_like(state: dict[str, object], of: torch.Tensor, own: torch.Tensor) -> dict[str, object]:
    """Adagrad makes its state only when it is built. State of other forms is left to the step."""
    made: dict[str, object] = {}
    for key, each in state.items():
        if not isinstance(each, torch.Tensor):
            return {}
        if (each.shape, each.dtype) == (of.shape, of.dtype):
            made[key] = torch.zeros_like(own)
        elif each.dim() == 0:
            made[key] = each.clone()
        else:
            return {}
    return made


def _outcome(optimizer: Optimizer, is_whole: bool) -> _Outcome:
    """Each group gets two parameters of each of its types, whose gradients differ in size."""
    generator = torch.Generator().manual_seed(0)

    def noise(like: torch.Tensor, scale: float) -> torch.Tensor:
        values = torch.randn(_SHAPE, generator=generator, device="cpu") * scale
        return values.to(like.device, like.dtype)

    groups: list[list[torch.Tensor]] = []
    states: dict[torch.Tensor, dict[str, object]] = {}
    for group in optimizer.param_groups:
        trained = sorted((each for each in group["params"] if each.requires_grad), key=torch.numel)
        groups.append([])
        for like in [*{each.dtype: each for each in trained}.values()] * 2:
            groups[-1].append(own := nn.Parameter(noise(like, 0.02)))
            states[own] = _state_like(optimizer.state.get(like, {}), like, own)
    twin, parameters = twin_of(optimizer, groups), list(states)
    twin.state.update(states)
    for group in twin.param_groups:  # A warm-up starts at 0, and a small rate is lost in bfloat16.
        if torch.is_tensor(rate := group.get("lr")):
            rate.clamp_(min=0.01)
        elif rate is not None:
            group["lr"] = max(rate, 0.01)
    before = list(map(_bytes_of, parameters))
    pieces = [parameters] if is_whole else [[each] for each in parameters[:1]] + [parameters[1:]]
    for _ in range(_STEPS):
        for number, each in enumerate(parameters):
            each.grad = noise(each, 3 if number % 2 else 0.1)
        whole = PiecewiseStep(twin)
        gradients = [
            (each, _bytes_of(each)) for each in whole.gradients.values() if each is not None
        ]
        whole.run(lambda: list(map(whole.step, pieces)))  # noqa: B023
    sizes: dict[torch.dtype, float] = {}
    for each in parameters:
        size = sum(part.nbytes for part in _parts_in(twin.state.get(each))) / each.numel()
        sizes[each.dtype] = max(sizes.get(each.dtype, 0), size)
    after = list(map(_bytes_of, parameters))
    state = [_bytes_of(part) for at in parameters for part in _parts_in(twin.state.get(at))]
    habits = Habits(sizes, any(_bytes_of(each) != given for each, given in gradients))
    return _Outcome(after + state, habits, after != before or not parameters)


def habits_of(optimizer: Optimizer) -> Habits:
    """Raises if the optimizer cannot step in pieces."""
    name = type(optimizer).__name__
    places = {each.device for group in optimizer.param_groups for each in group["params"]}

    def tried(is_whole: bool) -> _Outcome:
        with torch.random.fork_rng([each for each in places if each.type == "cuda"]):
            return _outcome(optimizer, is_whole)

    try:
        with optimizers.without_compiling():
            # With their gradients hidden, the trial cannot change the real parameters.
            whole, in_pieces = PiecewiseStep(optimizer).run(lambda: (tried(True), tried(False)))
    except Exception as failure:
        raise ValueError(
            f"{name} cannot step a few parameters at a time. In a trial with dense gradients and "
            f"no closure, its step raised {type(failure).__name__}: {failure}"
        ) from failure
    if whole != in_pieces or not whole.has_changed:
        found = "gave other results in pieces" if whole.has_changed else "did not change them"
        raise ValueError(
            f"{name} needs all of its parameters together, so its state cannot be offloaded. In a "
            f"trial on small parameters, its step {found}."
        )
    return whole.habits
