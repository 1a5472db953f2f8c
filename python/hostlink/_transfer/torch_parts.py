"""Tensors that are more than their elements: subclasses and sparse tensors."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch

from .._arrays.torch import FRAMEWORK, describe
from .._base.messages import Step, TreePath
from .._trees.tree import Parts, Tree

if TYPE_CHECKING:
    from .tree_move import TreeMove

_BY_ROWS = ("crow_indices", "col_indices", "values")
_BY_COLUMNS = ("ccol_indices", "row_indices", "values")
_SPARSE_PARTS = {
    torch.sparse_coo: ("_indices", "_values"),
    torch.sparse_csr: _BY_ROWS,
    torch.sparse_bsr: _BY_ROWS,
    torch.sparse_csc: _BY_COLUMNS,
    torch.sparse_bsc: _BY_COLUMNS,
}


def _of_inner(tensor: Any, inner: dict[str, Any], join: Callable[[list[Any]], Any]) -> Parts:
    """A tensor that `join` makes from others, none of which tracks a gradient."""
    tracked = FRAMEWORK.tracks_gradient(tensor)

    def build(moved: list[Any]) -> Any:
        if all(new is old for new, old in zip(moved, inner.values(), strict=True)):
            return tensor
        return FRAMEWORK.with_gradient(join(moved), tensor) if tracked else join(moved)

    return Parts([Step(f".{name}") for name in inner], list(inner.values()), build, runs_code=True)


def _of_sparse(tensor: Any, move: "TreeMove") -> Parts:
    if move.conversion is not None and not move.conversion.floats_only:
        raise TypeError("dtype= would convert a sparse tensor's indices too. Give float_dtype=.")
    bare = tensor.detach()

    def join(parts: list[Any]) -> Any:
        options = {"device": parts[0].device, "check_invariants": False}
        if bare.is_sparse:
            coalesced = bare.is_coalesced()
            return torch.sparse_coo_tensor(*parts, bare.shape, is_coalesced=coalesced, **options)
        return torch.sparse_compressed_tensor(*parts, bare.shape, layout=bare.layout, **options)

    names = _SPARSE_PARTS[tensor.layout]
    return _of_inner(tensor, {f"{name}()": getattr(bare, name)() for name in names}, join)


def _of_wrapper(tensor: Any, move: "TreeMove") -> Parts:
    kind = type(tensor)
    if not move.keeps_type(tensor):
        raise TypeError(f"A {kind.__name__} cannot be converted by its parts. Use its own to().")
    names, context = tensor.__tensor_flatten__()
    inner = {name: getattr(tensor, name) for name in names}

    def join(moved: list[Any]) -> Any:
        parts = dict(zip(names, moved, strict=True))
        for name, each in parts.items():
            if getattr(each, "dtype", None) != getattr(inner[name], "dtype", None):
                raise TypeError(
                    f"The conversion would change {kind.__name__}.{name}. Leave it out."
                )
        whole = kind.__tensor_unflatten__(parts, context, tensor.shape, tensor.stride())
        return whole.detach() if whole.requires_grad else whole

    tracked = {name for name, each in inner.items() if getattr(each, "requires_grad", False)}
    return _of_inner(tensor, {n: t.detach() if n in tracked else t for n, t in inner.items()}, join)


def _of_subclass(tensor: Any) -> Parts:
    kind = type(tensor)
    with torch._C.DisableTorchFunctionSubclass(), torch._C._DisableTorchDispatch():
        describe(tensor)
        plain = tensor.as_subclass(torch.Tensor)
    # `.to()` gives a plain tensor for a Parameter, and for its subclasses.
    keeps_class = not isinstance(tensor, torch.nn.Parameter) or (
        kind.__torch_function__ is not torch.nn.Parameter.__torch_function__
    )

    def build(moved: list[Any]) -> Any:
        if moved[0] is plain or not keeps_class:
            return tensor if moved[0] is plain else moved[0]
        dressed = moved[0].as_subclass(kind)
        vars(dressed).update(vars(tensor))
        result = torch.Tensor.to(dressed, moved[0].device)  # The class may do more for a move.
        if type(result) is not kind:
            return dressed
        vars(result).update(vars(dressed) | vars(result))
        return result

    return Parts([Step()], [plain], build, runs_code=True)


def _of_streamed(tensor: Any, move: "TreeMove", path: TreePath) -> Parts:
    """An offloaded weight is fetched only in its turn, since the GPU has no room for them all."""

    def build(_: list[Any]) -> Any:
        in_place = move.destination(FRAMEWORK) == tensor._weight.device
        if in_place and move.keeps_type(tensor) and not move.copies:
            return tensor
        inner = move.for_method(move.conversion, False)
        return inner.finish(Tree(tensor._fetched(), FRAMEWORK, inner.open, path))

    return Parts((), (), build, is_data=True, runs_code=True)


def _is_wrapper(tensor: Any) -> bool:
    return hasattr(type(tensor), "__tensor_flatten__") and not tensor.is_nested


def inner_tensors(tensor: Any) -> list[Any] | None:
    """The tensors that have a wrapper's or a sparse tensor's memory. None for any other tensor."""
    if hasattr(type(tensor), "__tensor_flatten__"):
        inner = [getattr(tensor, name) for name in tensor.__tensor_flatten__()[0]]
        return [each for each in inner if isinstance(each, torch.Tensor)]
    if tensor.layout in _SPARSE_PARTS:
        return [getattr(tensor.detach(), name)() for name in _SPARSE_PARTS[tensor.layout]]
    return None


def can_move(tensor: Any) -> bool:
    """Whether it is of a kind that hostlink moves."""
    if _is_wrapper(tensor) or tensor.layout in _SPARSE_PARTS:
        return True
    try:
        describe(tensor)
    except (TypeError, ValueError) as failure:
        return isinstance(failure, ValueError)  # Then it has no values, and the move will say so.
    return True


def parts_of(tensor: Any, move: "TreeMove", path: TreePath) -> Parts:
    if type(tensor).__module__ == "hostlink.torch._streamed_tensor":
        return _of_streamed(tensor, move, path)
    if _is_wrapper(tensor):
        return _of_wrapper(tensor, move)
    if type(tensor).to is not torch.Tensor.to and not move.in_method:
        from .torch_methods import by_calling

        return by_calling(tensor, move, path)
    if tensor.layout in _SPARSE_PARTS:
        return _of_sparse(tensor, move)
    return _of_subclass(tensor)
