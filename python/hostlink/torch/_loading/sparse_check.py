"""Refuses an unpickled sparse tensor whose indices would send a kernel outside its memory."""

import contextlib

import torch

from ..._base.patches import hooked
from .._compat.serialization import SPARSE_CHECK, take_unpickled_sparse
from .._compat.tensors import sparse_coo_parts


def _rebuild_with_checks(tensor: torch.Tensor) -> None:
    """On the host, where a failed check raises. The values' shape is all that it needs of them."""
    if tensor.layout is torch.sparse_coo:
        *indices, values = (getattr(tensor, name)() for name in sparse_coo_parts)
    elif tensor.layout in (torch.sparse_csr, torch.sparse_bsr):
        indices, values = [tensor.crow_indices(), tensor.col_indices()], tensor.values()
    else:
        indices, values = [tensor.ccol_indices(), tensor.row_indices()], tensor.values()
    parts = [each.cpu() for each in indices]
    blank = torch.empty(values.shape, dtype=torch.uint8, device="cpu")
    if tensor.layout is torch.sparse_coo:
        torch.sparse_coo_tensor(
            parts[0],
            blank,
            tensor.shape,
            device="cpu",
            check_invariants=True,
            is_coalesced=tensor.is_coalesced(),
        )
    else:
        torch.sparse_compressed_tensor(
            parts[0],
            parts[1],
            blank,
            tensor.shape,
            layout=tensor.layout,
            device="cpu",
            check_invariants=True,
        )


def checking_sparse_tensors(file: str) -> contextlib.AbstractContextManager[None]:
    """A context in which this thread's unpicklings check their sparse tensors."""

    def check(*_: object, **__: object) -> None:
        for tensor in take_unpickled_sparse():
            try:
                if not tensor.is_meta:
                    _rebuild_with_checks(tensor)
            except RuntimeError as failure:
                raise ValueError(f"{file}: A sparse tensor in it is malformed: {failure}") from None

    return hooked({SPARSE_CHECK: check})
