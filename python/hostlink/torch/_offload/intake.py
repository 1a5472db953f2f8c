"""Stores weights whose sizes are known only once they have come to the device.

A quantized layer may pack its weight on the way there, and a library may do so as it loads.
"""

from collections.abc import Iterable

from torch import nn

from ... import _core
from ..._arrays.streams import HOST
from ..._arrays.torch_gpu import GPU
from ..._transfer.move import to_device, to_host
from .._compat import modules
from .._residency.streamer import StoreOptions
from . import moves
from .weights import Weight, groups_of, is_plain, weights_in


def batch_bytes(budget: int | None) -> int:
    """What may gather on the device before it is stored."""
    return (
        _core.offload_batch_bytes if budget is None else min(_core.offload_batch_bytes, budget // 2)
    )


def _is_due(weight: Weight) -> bool:
    """Whether it is of a library's own class, whose `to` has yet to bring it to the device."""
    tensor = weight.entries[0].tensor
    if weight.obstacle or weight.record or is_plain(tensor) or weight.tensor.is_meta:
        return False
    return GPU.device_of(weight.tensor) == HOST


def due_among(weights: Iterable[Weight]) -> list[Weight]:
    return [each for each in weights if _is_due(each)]


def _follow_parameters(weights: Iterable[Weight]) -> None:
    """An alias that a layer keeps of its weight stays one, as bitsandbytes' 8-bit layers need."""
    for weight in weights:
        own, *aliases = weight.tensors
        for each in aliases if own is weight.entries[0].tensor else ():
            if (each.dtype, each.shape) == (own.dtype, own.shape):
                each.data = own.data


def take_in(
    model: nn.Module, due: list[Weight], most_bytes: int, device: int, options: StoreOptions
) -> None:
    """Moves those weights' modules to the device, a batch at a time, and stores the results."""
    by_module: dict[nn.Module, list[Weight]] = {}
    for each in due:
        by_module.setdefault(each.module, []).append(each)
    batches = moves.batches_of(by_module.values(), most_bytes)
    due.clear()  # The old parts' memory goes with each batch.
    by_module.clear()
    while batches:
        batch = batches.pop(0)
        owners = dict.fromkeys(each.module for each in batch)
        to_device(nn.ModuleList(map(modules.without_children, owners)), device=device)
        _follow_parameters(batch)
        del batch
        arrived = [each for each in weights_in(nn.ModuleList(owners)) if each.module in owners]
        moves.store_weights(groups_of(arrived), most_bytes, device, options)


def give_back(model: nn.Module) -> None:
    """Leaves an ordinary model on the host."""
    moves.bring_to_host(weights_in(model))
    to_host(model)
