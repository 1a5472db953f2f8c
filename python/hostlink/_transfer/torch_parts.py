"""Tensors that are more than their elements: subclasses and sparse tensors."""

from collections.abc import Callable
from typing import Any

import torch

from .._arrays.torch import FRAMEWORK
from .._arrays.torch_tensors import SPARSE_PARTS, describe, flatten_wrapper, is_wrapper
from .._base.messages import Step, TreePath
from .._trees.tree import Parts
from ..torch._compat import tensors
from .torch_methods import by_calling
from .tree_move import TreeMove


def _of_inner(
    tensor: torch.Tensor,
    inner: dict[str, object],
    join: Callable[[list[torch.Tensor]], torch.Tensor],
) -> Parts:
    """A tensor that `join` makes from others, none of which tracks a gradient."""
    tracked = FRAMEWORK.tracks_gradient(tensor)

    def build(moved: list[torch.Tensor]) -> torch.Tensor:
        if all(new is old for new, old in zip(moved, inner.values(), strict=True)):
            return tensor
        return FRAMEWORK.with_gradient(join(moved), tensor) if tracked else join(moved)

    return Parts([Step(f".{name}") for name in inner], list(inner.values()), build, runs_code=True)


def _of_sparse(tensor: torch.Tensor, move: TreeMove) -> Parts:
    if move.conversion is not None and not move.conversion.floats_only:
        raise TypeError("dtype= would convert a sparse tensor's indices too. Give float_dtype=.")
    bare = tensor.detach()

    def join(parts: list[torch.Tensor]) -> torch.Tensor:
        options: dict[str, Any] = {"device": parts[0].device, "check_invariants": False}
        if bare.is_sparse:
            coalesced = bare.is_coalesced()
            return torch.sparse_coo_tensor(
                parts[0], parts[1], bare.shape, is_coalesced=coalesced, **options
            )
        compressed, plain, values = parts
        return torch.sparse_compressed_tensor(
            compressed, plain, values, bare.shape, layout=bare.layout, **options
        )

    names = SPARSE_PARTS[tensor.layout]
    return _of_inner(tensor, {f"{name}()": getattr(bare, name)() for name in names}, join)


def _of_wrapper(tensor: torch.Tensor, move: TreeMove) -> Parts:
    kind = type(tensor)
    if not move.keeps_type(tensor):
        raise TypeError(f"A {kind.__name__} cannot be converted by its parts. Use its own to().")
    inner, unflatten = flatten_wrapper(tensor)

    def join(moved: list[torch.Tensor]) -> torch.Tensor:
        parts: dict[str, object] = dict(zip(inner, moved, strict=True))
        for name, each in parts.items():
            if getattr(each, "dtype", None) != getattr(inner[name], "dtype", None):
                raise TypeError(
                    f"The conversion would change {kind.__name__}.{name}. Leave it out."
                )
        whole = unflatten(parts)
        return whole.detach() if whole.requires_grad else whole

    untracked = {
        name: each.detach() if torch.is_tensor(each) and each.requires_grad else each
        for name, each in inner.items()
    }
    return _of_inner(tensor, untracked, join)


def _of_subclass(tensor: torch.Tensor) -> Parts:
    kind = type(tensor)
    with tensors.without_torch_function(), tensors.without_torch_dispatch():
        describe(tensor)
        plain = tensor.as_subclass(torch.Tensor)
    # `.to()` gives a plain tensor for a Parameter, and for its subclasses.
    keeps_class = not isinstance(tensor, torch.nn.Parameter) or (
        kind.__torch_function__ is not torch.nn.Parameter.__torch_function__
    )

    def build(moved: list[torch.Tensor]) -> torch.Tensor:
        if moved[0] is plain or not keeps_class:
            return tensor if moved[0] is plain else moved[0]
        subclassed = moved[0].as_subclass(kind)
        vars(subclassed).update(vars(tensor))
        result = torch.Tensor.to(subclassed, moved[0].device)  # The class may do more for a move.
        if type(result) is not kind:
            return subclassed
        vars(result).update(vars(subclassed) | vars(result))
        return result

    return Parts([Step()], [plain], build, runs_code=True)


def parts_of(tensor: torch.Tensor, move: TreeMove, path: TreePath) -> Parts:
    if is_wrapper(tensor) and not tensor.is_nested:
        return _of_wrapper(tensor, move)
    if type(tensor).to is not torch.Tensor.to and not move.in_method:
        return by_calling(tensor, move, path)
    if tensor.layout in SPARSE_PARTS:
        return _of_sparse(tensor, move)
    return _of_subclass(tensor)
