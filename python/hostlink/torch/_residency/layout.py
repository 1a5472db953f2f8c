"""How a tensor lies in its storage."""

from collections.abc import Sequence
from typing import NamedTuple

import torch


class Layout(NamedTuple):
    """How a tensor's elements lie in its storage. Strides and the offset count elements."""

    dtype: torch.dtype
    shape: Sequence[int]
    strides: Sequence[int]
    offset: int


def layout_of(tensor: torch.Tensor) -> Layout:
    return Layout(tensor.dtype, tensor.shape, tensor.stride(), tensor.storage_offset())  # type: ignore[arg-type]


def reach_of(layout: Layout) -> int:
    """The end of its last element, in bytes from the start of its storage. 0 if it has none."""
    dtype, shape, strides, last = layout
    for extent, stride in zip(shape, strides, strict=True):
        last += (extent - 1) * stride
    return 0 if 0 in shape else (last + 1) * dtype.itemsize


def strided_view(memory: torch.Tensor, layout: Layout) -> torch.Tensor:
    """A tensor with that layout over a tensor of bytes."""
    dtype, shape, strides, offset = layout
    elements = memory[: len(memory) - len(memory) % dtype.itemsize].view(dtype)
    return elements.as_strided(shape, strides, elements.storage_offset() + offset)
