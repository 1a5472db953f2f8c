"""The calls that save and load one checkpoint."""

import errno
import json
import os
from typing import Any

from .. import _core
from .._arrays.entry import Entry
from .._arrays.streams import Order
from .._base.arguments import Path, Progress, checked_progress, parse_shard_size, parse_size
from .._files.saving import Saving
from .decoding import Decoder
from .encoding import Encoder
from .loaded_arrays import LoadedArrays
from .saved_arrays import describe_arrays

Place = bytes | tuple[_core.CheckpointManager, int, bool]
"""A folder, or a run with a step's number and whether that is kept for good."""


def _described(state: object, stream: object) -> tuple[dict[str, _core.View], str, Order]:
    _core.enter()
    encoder = Encoder()
    tree = encoder.encode(state, None, 0)
    views, arrays, order = describe_arrays(encoder.arrays, stream)
    return views, json.dumps({"python": tree, "arrays": arrays}, check_circular=False), order


def save_now(
    place: Place, state: object, shard_size: int | str | None, stream: object, progress: Progress
) -> None:
    size, progress = parse_shard_size(shard_size), checked_progress(progress)
    views, text, order = _described(state, stream)
    _core.save_checkpoint(place, views, text, size, None, *order.ready(), order.follows, progress)


def save_later(
    place: Place,
    state: object,
    shard_size: int | str | None,
    device_budget: int | str,
    stream: object,
) -> Saving:
    size, budget = parse_shard_size(shard_size), parse_size(device_budget, "device_budget")
    views, text, order = _described(state, stream)
    started = _core.save_checkpoint(
        place, views, text, size, budget, *order.ready(), order.follows, None
    )
    return Saving(started, order)


def save_checkpoint(
    folder: Path,
    state: object,
    *,
    shard_size: int | str | None = None,
    stream: object = None,
    progress: Progress = None,
) -> None:
    """Replaces a folder's checkpoint, and returns when the new one is on the disk.

    Whatever fails, the folder holds the old checkpoint or the new one, whole. Nothing is pickled.

    Args:
        state: Arrays of any framework, on the host or a GPU, and plain values such as numbers, text
            and paths, in lists, tuples, sets, dicts and dataclasses.
        shard_size: As for `save`. None is a size that keeps every writer busy.
        stream: As for `save`.
        progress: As for `save`.

    Raises:
        TypeError, ValueError: The state has something else, at the path in the message. Nothing has
            been written.
        OSError: A file cannot be written, or the last background save failed unnoticed.
    """
    save_now(os.fsencode(folder), state, shard_size, stream, progress)


def save_checkpoint_async(
    folder: Path,
    state: object,
    *,
    shard_size: int | str | None = None,
    device_budget: int | str = 0,
    stream: object = None,
) -> Saving:
    """Takes a snapshot of the state as `save_async` does, for threads to write as a checkpoint.

    You may change the state at once. The arguments and errors are those of `save_checkpoint` and
    `save_async`.
    """
    return save_later(os.fsencode(folder), state, shard_size, device_budget, stream)


def _opened(folder: Path) -> Decoder:
    entries, text, identity = _core.open_checkpoint(os.fsencode(folder))
    return Decoder(folder, text, entries, identity)


def open_checkpoint(folder: Path) -> Any:
    """Gives a checkpoint's state with an `Entry` in each array's place, and reads no array.

    It needs no GPU, and none of the arrays' frameworks. The entries keep their values through later
    saves to the folder. The errors are those of `load_checkpoint`.
    """
    decoder = _opened(folder)
    return decoder.state([Entry(each.entry) for each in decoder.records])


def load_checkpoint(
    folder: Path,
    *,
    device: object = None,
    into: object = None,
    strict: bool = True,
    stream: object = None,
    progress: Progress = None,
) -> Any:
    """Gives a checkpoint's state back, with its types, frameworks and sharing.

    Args:
        device: Where the arrays that were on a GPU go, as for `to_device`, or "cpu". None is the
            GPU that each was on. Those that were on the host stay there.
        into: Arrays to fill in place of new ones, at the same paths as in the state. All are
            checked before any is written, and the result holds them. It may leave out whole
            branches. A dataclass, a named tuple or an enum here gives the result its class.
        strict: Whether to raise if a container of `into` has only some of the arrays that were
            saved directly in it, as when a model lacks an adapter. None in an array's place leaves
            that one out on purpose.
        stream: The stream that orders the load, and the only one. New device arrays go to its
            device. None is the current stream of the arrays' framework.
        progress: As for `load`.

    Raises:
        ValueError: The checkpoint is damaged or from a later hostlink, or `into` does not match it.
            A tensor's damage shows as it is read, when `into` has been partly written.
        TypeError: An array of `into` has another type.
        OSError: A file is missing or cannot be read.
    """
    progress, decoder = checked_progress(progress), _opened(folder)
    _core.enter()
    while True:
        arrays, saved = LoadedArrays(decoder.records, device, stream), decoder.outline(into)
        try:
            return decoder.state(arrays.read(into, saved, bool(strict), progress), into)
        except OSError as failure:
            # On NFS, a save from another machine takes even an open file from under a load.
            if failure.errno != errno.ESTALE:
                raise
            failed, decoder = decoder, _opened(folder)
            if decoder.identity == failed.identity:
                raise
