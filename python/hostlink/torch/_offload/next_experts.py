"""Has a graph fetch the experts that the next layer will likely choose, while the link is idle.

Each layer changes a token's state only a little. So the next layer's router, given this layer's
input, makes nearly the choice that it will make. An eager call does without, since the host sets
its pace.
"""

import contextlib
import functools
import itertools
from collections.abc import Sequence

import torch
from torch import nn

from ... import _core
from ..._arrays.torch_graphs import capture_here
from ..._base.error import Error
from .._compat import compiler, modules
from .._inventory import places_in
from .._residency.record import records_under
from .._residency.rows import Choice, Rows, rows_of
from .member import Member, member_of

_ROUTER_NAMES = ("gate", "router")


def _next_like(member: Member) -> nn.Module | None:
    own = member.module()
    later = itertools.dropwhile(lambda each: each is not own, list(member.owner.members))
    return next((each for each in later if each is not own and type(each) is type(own)), None)


def _first_experts(layer: nn.Module) -> Rows | None:
    found = filter(None, map(rows_of, records_under(each for _, each in places_in(layer, ""))))
    return next((each for each in found if each.are_experts), None)


def _router_of(layer: nn.Module, shape: tuple[int, int]) -> torch.Tensor | None:
    """Its weight, if that is resident and of that shape."""
    member = member_of(layer)
    parent = None if member is None or member.parent is None else member.parent()
    beside = {} if parent is None else modules.children_of(parent)
    weights = (
        each for name in _ROUTER_NAMES if name in beside for each in beside[name].parameters()
    )
    return next((at for at in weights if type(at) is nn.Parameter and at.shape == shape), None)


def likely_experts(states: torch.Tensor, router: torch.Tensor, count: int) -> torch.Tensor:
    """The likeliest first."""
    scores = nn.functional.linear(states.detach().to(router.dtype), router.detach())
    return (scores[0] if len(scores) == 1 else scores.amax(0)).topk(count).indices


def _join(rows: Rows, _likely: torch.Tensor) -> None:
    """Until now, the memory of `_likely` must not be reused."""
    with contextlib.suppress(Error):  # The capture has failed, and its end says why.
        rows.cache.join(*rows.record.stream)


@compiler.never_traced
def prefetch_after(member: Member, choice: Choice, arguments: Sequence[object]) -> None:
    """Call it after the layer's own products, which need whole SMs."""
    if (graph := capture_here()) is None or not member.owner.streamer.most_cache_bytes:
        return
    given = (each for each in arguments if type(each) is torch.Tensor and each.is_floating_point())
    states, layer = next(given, None), _next_like(member)
    if states is None or states.dim() != 2 or layer is None or not (rows := _first_experts(layer)):
        return
    requests, most_rows = choice.indices.numel(), _core.prefetched_expert_bytes // rows.row_bytes
    router = _router_of(layer, (rows.total, states.shape[1]))
    if router is None or not (requests and most_rows) or rows.is_whole_faster(requests):
        return
    likely = rows.for_kernels(likely_experts(states, router, min(requests, rows.total)))
    graph.before_end.append(functools.partial(_join, rows, likely))
    rows.prefetch(likely, most_rows)
