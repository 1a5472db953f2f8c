"""Puts tensors' values in the store, to be streamed."""

from collections.abc import Sequence

import torch

from ... import _core
from ..._arrays.order import usual_order
from ..._arrays.torch import FRAMEWORK
from ..._arrays.torch_gpu import empty_like
from ..._arrays.torch_tensors import describe
from ..._transfer.move import to_device
from .layout import Layout, layout_of
from .streamer import StoreOptions


def store_tensors(
    plain: Sequence[torch.Tensor],
    device: int,
    options: StoreOptions,
    reserve: _core.PageReserve | None = None,
) -> list[tuple[_core.StoredArray, Layout]]:
    """Only the GPU packs, so those on the host pass through it. Each layout has no gaps."""
    values = to_device(list(plain), device=device)
    templates = [empty_like(each, "meta") for each in values]
    dense = [
        each.resolve_conj().resolve_neg() if each.stride() == template.stride() else each.clone()
        for each, template in zip(values, templates, strict=True)
    ]
    views = [describe(each.as_strided((each.numel(),), (1,))) for each in dense]
    stored = _core.store(views, *options, *usual_order(FRAMEWORK, device).stream, reserve)
    return list(zip(stored, map(layout_of, templates), strict=True))
