"""Gives back the host memory of tensors that have been replaced, and holds nobody up."""

import sys
import threading

import torch

from .. import _core
from .._base.background import drop_in_background
from ..torch._compat.tensors import use_count


def holders_of(storage: torch.UntypedStorage) -> tuple[int, int]:
    """Python's references to a storage, and PyTorch's."""
    return sys.getrefcount(storage), use_count(storage)


def _free(tensors: list[torch.Tensor]) -> None:
    """PyTorch frees a storage under the GIL, which is quick once its pages have gone."""
    storage = torch.empty(1, device="cpu").untyped_storage()
    alone = holders_of(storage)
    while tensors:
        storage = tensors.pop().untyped_storage()
        owns_memory = storage.device.type == "cpu" and storage.resizable()
        if owns_memory and holders_of(storage) == alone:
            _core.discard_pages(storage.data_ptr(), storage.nbytes())


def free_in_background(tensors: list[torch.Tensor]) -> threading.Thread | None:
    """Takes over a list of plain tensors. Memory that anything else holds is left as it is."""
    return drop_in_background(tensors, sum(each.nbytes for each in tensors if each.is_cpu), _free)
