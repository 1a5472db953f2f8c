"""PyTorch's private names for sharded tensors and `torch.distributed.checkpoint`."""

import copy

import torch
from torch.distributed._shard.sharded_tensor import ShardedTensor
from torch.distributed.checkpoint import filesystem
from torch.distributed.checkpoint.staging import AsyncStager

try:
    from torch.distributed.tensor import DTensor
except ImportError:  # PyTorch 2.4
    from torch.distributed._tensor import DTensor

StorageInfo = filesystem._StorageInfo
"""Where an item is: its file, its offset and its length."""

METADATA_VERSION: str | None = getattr(filesystem, "CURRENT_DCP_VERSION", None)
"""What PyTorch's writer sets `Metadata.version` to, in the releases that have one."""

_SHARD_FIELDS = ("global_shape", "global_offsets", "local_offsets", "local_sizes")
"""Those by which any tensor is a `CheckpointableTensor`, from PyTorch 2.16 on."""


class UnsynchronizedStager(AsyncStager):
    """A stager after whose `stage` PyTorch waits for nothing."""

    _synchronize_after_execute = False


def local_parts(tensor: torch.Tensor) -> list[torch.Tensor]:
    if isinstance(tensor, ShardedTensor):
        return [shard.tensor for shard in tensor.local_shards()]
    return [tensor._local_tensor if isinstance(tensor, DTensor) else tensor]


def with_local_parts(tensor: torch.Tensor, parts: list[torch.Tensor]) -> torch.Tensor:
    """A tensor that is sharded in the same way, over other local parts."""
    if isinstance(tensor, DTensor):
        return DTensor(parts[0], tensor._spec, requires_grad=False)
    if not isinstance(tensor, ShardedTensor):
        if all(hasattr(tensor, name) for name in _SHARD_FIELDS):
            vars(parts[0]).update(
                {name: copy.deepcopy(getattr(tensor, name)) for name in _SHARD_FIELDS}
            )
        return parts[0]
    whole = tensor.metadata()
    dtype = whole.tensor_properties.dtype
    other = torch.Tensor._make_wrapper_subclass(ShardedTensor, whole.size, dtype=dtype)
    shards = [copy.copy(shard) for shard in tensor.local_shards()]
    for shard, part in zip(shards, parts, strict=True):
        shard.tensor = part
    vars(other).update(vars(tensor), _local_shards=shards)
    return other
