"""Finds the weights of which a call needs only some rows.

Taking a dense weight for experts cannot change a result, since the operators see for themselves
what they read. Only a `Declaration`'s `by` is taken on trust.
"""

import functools
import inspect
import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

import torch
from torch import nn

from .._compat import compiler, modules
from .._inventory import Place
from .._residency.streamer import Routing

DECLARATION = "_hostlink_routing"
"""The attribute in which a layer has its declaration, as a plain tuple that pickles."""

_INDEX_ARGUMENTS = ("top_k_index", "router_indices")
"""What the experts of Transformers call the indices that their router has chosen."""
_HOLDER_NAME = re.compile(r"(?!shared_)\w*experts")


class Declaration(NamedTuple):
    """What `declare_routing` was told. With no `weights`, they are those of three axes or more."""

    weights: tuple[str, ...] | None
    by: str | None
    in_extension: bool = False


@functools.cache
def arguments_of(forward: Callable[..., object]) -> list[str]:
    """The names of a method's arguments after `self`, in order."""
    return list(inspect.signature(forward).parameters)[1:]


@compiler.never_traced
def declaration_of(module: nn.Module) -> Declaration | None:
    if (given := vars(module).get(DECLARATION)) is not None:
        return Declaration(*given)
    if isinstance(module, torch.jit.ScriptModule) or not _is_of_transformers(type(module)):
        return None
    by = next(
        (each for each in arguments_of(type(module).forward) if each in _INDEX_ARGUMENTS), None
    )
    has_experts = by is not None or "num_experts" in vars(module)
    return Declaration(None, by) if has_experts and modules.parameters_of(module) else None


def _is_of_transformers(kind: type[nn.Module]) -> bool:
    """The code that comes with a model on the Hub is in `transformers_modules`."""
    return str(getattr(kind.forward, "__module__", "")).startswith("transformers")


@compiler.never_traced
def expert_modules_of(layer: nn.Module) -> list[nn.Module]:
    """The experts of a layer that has a module for each, in a container named for them."""
    return [
        expert
        for name, holder in modules.children_of(layer).items()
        if isinstance(holder, nn.ModuleList | nn.ModuleDict) and _HOLDER_NAME.fullmatch(name)
        for expert in modules.children_of(holder).values()
    ]


def within_experts(layers: Iterable[nn.Module]) -> set[nn.Module]:
    return {each for at in layers for expert in expert_modules_of(at) for each in expert.modules()}


def is_table(place: Place) -> bool:
    return isinstance(place.module, nn.Embedding) and place.key == "weight"


def fused_routing(place: Place, part: torch.Tensor) -> Routing | None:
    """For a weight that has all of a layer's experts along its first axis, or for a part of it."""
    if (declared := declaration_of(place.module)) is None:
        return None
    whole = place.table[place.key]
    assert whole is not None
    is_named = whole.dim() >= 3 if declared.weights is None else place.key in declared.weights
    # A quantized part may have other axes, and a transposed weight's rows are not side by side.
    has_rows = (
        is_named
        and part.dim() > 0
        and part.shape[0] == whole.shape[0] > 1
        and all(part.stride(0) >= part.stride(at) for at in range(part.dim()))
    )
    return Routing(part.shape[0], keep=True) if has_rows else None
