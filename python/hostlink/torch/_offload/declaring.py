"""The call by which a user's own layer says that it has experts."""

from collections.abc import Iterable

from torch import nn

from ..._base.messages import shown, some_of
from .._inventory import places_in
from .._residency.record import refuse_capture
from .arrangement import arrangement_of
from .experts import DECLARATION, Declaration, arguments_of


def declare_routing(
    layer: nn.Module,
    weights: str | Iterable[str],
    *,
    by: str | None = None,
    in_extension: bool = False,
) -> None:
    """Says that a layer's weights hold experts along their first axis, of which a call uses few.

    When the layer is offloaded, now or later, only the experts that a call uses cross the link, and
    the GPU caches those that are used most. Transformers' own layers need no declaration.

    Args:
        layer: A module. A second declaration replaces its first.
        weights: The names of its own parameters or buffers.
        by: The argument of `forward` that has the experts' indices, as a tensor. Triton kernels and
            custom operators then get a weight in which **only those experts have values**, and
            must not write it. PyTorch's own operators need no `by`.
        in_extension: Whether C++ code that is not a PyTorch operator takes these weights.

    Raises:
        ValueError: The layer has no such weight or argument, or the weights' first axes differ.
    """
    if not isinstance(layer, nn.Module):
        raise TypeError(f"Give a torch.nn.Module, not a {type(layer).__name__}.")
    refuse_capture("declared")
    names, kind = (weights,) if isinstance(weights, str) else tuple(weights), type(layer).__name__
    own = {place.key: tensor for place, tensor in places_in(layer, "")}
    if missing := [shown(each) for each in names if each not in own]:
        raise ValueError(f"{kind} has no parameter or buffer of its own named {some_of(missing)}.")
    counts = {own[each].shape[0] if own[each].dim() else 0 for each in names}
    if len(counts) != 1 or min(counts) < 2:
        shapes = some_of([f"{shown(each)} is {tuple(own[each].shape)}" for each in names])
        raise ValueError(
            "Name weights whose first axis is the number of experts, which is at least 2"
            + (f": {shapes}." if names else ".")
        )
    if by is not None and by not in arguments_of(type(layer).forward):
        raise ValueError(f"{kind}.forward has no argument named {shown(by)}.")
    vars(layer)[DECLARATION] = tuple(Declaration(names, by, bool(in_extension)))
    if (shared := arrangement_of(layer)) is not None:
        shared.replan()
