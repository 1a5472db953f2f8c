"""Copies between host memory, files and NVIDIA GPUs at the speed of the link.

`to_device(x)` takes the place of `x.cuda()`, and `to_host(g)` that of `g.cpu()`, for PyTorch, CuPy,
JAX and NumPy arrays, and for batches, tables and modules. `load(path)` reads a model's weights.
"""

from ._arrays.array import Array
from ._arrays.entry import Entry
from ._base.error import Error
from ._checkpoints.calls import (
    load_checkpoint,
    open_checkpoint,
    save_checkpoint,
    save_checkpoint_async,
)
from ._checkpoints.manager import CheckpointManager
from ._core import PipelineReport
from ._core import version as _version
from ._files.byte_range import read_bytes, write_bytes
from ._files.file import File, open
from ._files.load import load, load_array
from ._files.save import save, save_array, save_async
from ._files.saving import Saving
from ._memory.device_view import DeviceView, device_view
from ._memory.managed import advise, managed_empty, prefetch_to, prefetch_to_async, remove_advice
from ._memory.pools import Pin, configure, kind_of, pin, pinned_empty, pool_stats, trim
from ._memory.shared import SharedHandle, share, shared_empty
from ._memory.traits import DeviceTraits, device_count, emulated, traits_of
from ._stash.stash import Stash, stash
from ._transfer.copy import copy, copy_async
from ._transfer.move import to_device, to_host
from ._transfer.pipeline import Chunk, pipeline
from ._transfer.prefetch import Prefetcher, prefetch
from ._transfer.rows import copy_rows, copy_rows_async, gather
from ._transfer.transfer import Transfer

__version__: str = _version

__all__ = [
    "Array",
    "CheckpointManager",
    "Chunk",
    "DeviceTraits",
    "DeviceView",
    "Entry",
    "Error",
    "File",
    "Pin",
    "PipelineReport",
    "Prefetcher",
    "Saving",
    "SharedHandle",
    "Stash",
    "Transfer",
    "advise",
    "configure",
    "copy",
    "copy_async",
    "copy_rows",
    "copy_rows_async",
    "device_count",
    "device_view",
    "emulated",
    "gather",
    "kind_of",
    "load",
    "load_array",
    "load_checkpoint",
    "managed_empty",
    "open",
    "open_checkpoint",
    "pin",
    "pinned_empty",
    "pipeline",
    "pool_stats",
    "prefetch",
    "prefetch_to",
    "prefetch_to_async",
    "read_bytes",
    "remove_advice",
    "save",
    "save_array",
    "save_async",
    "save_checkpoint",
    "save_checkpoint_async",
    "share",
    "shared_empty",
    "stash",
    "to_device",
    "to_host",
    "traits_of",
    "trim",
    "write_bytes",
]
