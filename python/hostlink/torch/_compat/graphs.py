"""PyTorch's private names for CUDA graphs, and for those of `torch.compile`."""

import sys
from typing import Any, cast

import torch

from .memory import PoolId

Place = tuple[object, str]
"""A class or a module, and the name of a function in it."""

REPLAY: Place = (torch.cuda.CUDAGraph.__mro__[1], "replay")
"""It is on the native base, so a method that was bound earlier reaches it too."""
NEW_POOL_HANDLE: Place = (torch.cuda.graphs, "_graph_pool_handle")


def compiled_run() -> Place | None:
    """What runs each function of mode="reduce-overhead". None until PyTorch has imported that.

    It takes a manager, the inputs and the function's id.
    """
    trees = sys.modules.get("torch._inductor.cudagraph_trees")
    manager = getattr(trees, "CUDAGraphTreeManager", None)
    return None if manager is None else (manager, "_run")


def pool_of_manager(manager: Any) -> PoolId:
    """The one pool that all compiled graphs on a device share."""
    return cast(PoolId, manager.cuda_graphs_thread_pool)


def constants_of(manager: Any, function: object) -> tuple[torch.Tensor, ...]:
    """The tensors that are built into a compiled function, whose addresses it does not check."""
    return tuple(manager.ids_to_funcs[function].constants)
