import os
from collections.abc import Mapping

from .. import _core
from .._arrays.operands import Operands, frameworks_by_name, views_by_name
from .._arrays.streams import Order
from .._base.arguments import (
    Path,
    Progress,
    checked_progress,
    checked_text,
    parse_shard_size,
    parse_size,
)
from .._base.messages import quoted
from .saving import Saving


def _described(
    tensors: Mapping[str, object], metadata: Mapping[str, str] | None, stream: object
) -> tuple[dict[str, _core.View], dict[str, str], Order]:
    _core.enter()
    if not isinstance(tensors, Mapping):
        raise TypeError(
            f"tensors is {type(tensors).__name__}. Give a dict of arrays, or use save_array."
        )
    if metadata is not None and not isinstance(metadata, Mapping):
        raise TypeError(f"metadata is {type(metadata).__name__}. Give a dict of strings.")
    strings = {
        checked_text(key, "A metadata key"): checked_text(value, f"The metadata {quoted(key)}")
        for key, value in (metadata or {}).items()
    }
    operands = Operands(list(tensors.values()), stream, frameworks=frameworks_by_name(tensors))
    return views_by_name(tensors, operands.view), strings, operands.order


def save(
    path: Path,
    tensors: Mapping[str, object],
    *,
    metadata: Mapping[str, str] | None = None,
    stream: object = None,
    progress: Progress = None,
    shard_size: int | str | None = None,
) -> None:
    """Writes a safetensors file, or shards, and returns when they are on the disk.

    Whatever fails, `path` holds either its old contents or all of the new ones.

    Args:
        path: If it is a symbolic link, its target is replaced.
        tensors: Arrays by name, in any memory and with any strides. Tied ones are each written.
        metadata: Strings to store with them.
        stream: The one stream that orders the save. None is every stream of the arrays' GPUs.
        progress: Called with the bytes that are done and their total, about ten times a second.
        shard_size: Makes `path` a folder, of an index that Transformers reads and shards of at most
            this size, such as "500MB". They are written side by side, and replace the weights that
            were there.

    Raises:
        TypeError: Something is not an array or not a string.
        ValueError: The format has no type for an array.
        OSError: A file cannot be written, or the last background save failed unnoticed.
    """
    size, progress = parse_shard_size(shard_size), checked_progress(progress)
    views, strings, order = _described(tensors, metadata, stream)
    encoded = os.fsencode(path)
    _core.save(encoded, views, strings, size, None, *order.ready(), order.follows, progress)


def save_async(
    path: Path,
    tensors: Mapping[str, object],
    *,
    device_budget: int | str = 0,
    metadata: Mapping[str, str] | None = None,
    stream: object = None,
    shard_size: int | str | None = None,
) -> Saving:
    """Takes a snapshot of the arrays, which threads then write as `save` would.

    You may change or drop the arrays at once: those on the host have been copied, and the others
    are copied before the GPU's later work. The call waits for the last background save.

    Args:
        device_budget: The GPU memory that the snapshot may take, and keep for the next save until
            `trim()`. What fits there stalls the stream far less than what goes to the host.

    The other arguments and the errors are those of `save`.
    """
    size, budget = parse_shard_size(shard_size), parse_size(device_budget, "device_budget")
    views, strings, order = _described(tensors, metadata, stream)
    encoded = os.fsencode(path)
    started = _core.save(encoded, views, strings, size, budget, *order.ready(), order.follows, None)
    return Saving(started, order)


def save_array(
    path: Path, array: object, *, stream: object = None, progress: Progress = None
) -> None:
    """Writes an .npy file under exactly that name. The rest is as for `save`."""
    _core.enter()
    operands = Operands([array], stream)
    view, order, progress = operands.view(0), operands.order, checked_progress(progress)
    _core.save_array(os.fsencode(path), view, *order.ready(), order.follows, progress)
