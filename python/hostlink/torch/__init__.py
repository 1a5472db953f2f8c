"""Whole jobs on PyTorch's models.

`from_pretrained`, `load_model` and `load` start a model at the speed of the link. `park(model)`
frees its GPU memory until `resume()`. `offload(model)` runs one that does not fit.
`CheckpointWriter` and `CheckpointReader` plug into `torch.distributed.checkpoint`.
"""

import importlib
from typing import TYPE_CHECKING, Any

from ._loading.load_model import load_model
from ._loading.pickles import load
from ._loading.pretrained import from_pretrained
from ._offload.offload import Offloaded, OffloadReport, offload
from ._park import Parked, park

if TYPE_CHECKING:
    from ._distributed.reader import CheckpointReader
    from ._distributed.stager import CheckpointStager
    from ._distributed.writer import CheckpointWriter

__all__ = [
    "CheckpointReader",
    "CheckpointStager",
    "CheckpointWriter",
    "OffloadReport",
    "Offloaded",
    "Parked",
    "from_pretrained",
    "load",
    "load_model",
    "offload",
    "park",
]

_DISTRIBUTED = {
    f"Checkpoint{role}": f"._distributed.{role.lower()}" for role in ("Reader", "Stager", "Writer")
}


def __getattr__(name: str) -> Any:
    """torch.distributed.checkpoint is slow to import, and some builds of PyTorch lack it."""
    if name not in _DISTRIBUTED:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_DISTRIBUTED[name], __name__), name)
