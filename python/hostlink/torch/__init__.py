"""Whole jobs on PyTorch's models.

`from_pretrained`, `load_model` and `load` start a model at the speed of the link. `park(model)`
frees its GPU memory until `resume()`, and in `stable_memory()` its CUDA graphs survive that.
`offload(model)` runs a model that does not fit, and with `offload_optimizer` and
`offload_activations` trains it.
`CheckpointWriter` and `CheckpointReader` plug into `torch.distributed.checkpoint`,
`background_checkpoints` into Transformers' `Trainer`, and `LightningCheckpointIO` into Lightning.
"""

import importlib
import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._distributed.reader import CheckpointReader
    from ._distributed.stager import CheckpointStager
    from ._distributed.writer import CheckpointWriter
    from ._loading.load_model import load_model
    from ._loading.pickles import load
    from ._offload.declaring import declare_routing
    from ._offload.handle import Offloaded, offload_of
    from ._offload.offload import offload
    from ._offload.pretrained import from_pretrained
    from ._offload.report import OffloadReport
    from ._park.handle import Parked
    from ._park.park import park
    from ._park.report import ParkReport
    from ._park.stable import stabilize, stable_memory
    from ._trainers.in_lightning import LightningCheckpointIO
    from ._trainers.in_transformers import background_checkpoints
    from ._training.activations import offload_activations
    from ._training.optimizer import offload_optimizer

__all__ = [
    "CheckpointReader",
    "CheckpointStager",
    "CheckpointWriter",
    "LightningCheckpointIO",
    "OffloadReport",
    "Offloaded",
    "ParkReport",
    "Parked",
    "background_checkpoints",
    "declare_routing",
    "from_pretrained",
    "load",
    "load_model",
    "offload",
    "offload_activations",
    "offload_of",
    "offload_optimizer",
    "park",
    "stabilize",
    "stable_memory",
]

_HOMES = {
    "CheckpointReader": "_distributed.reader",
    "CheckpointStager": "_distributed.stager",
    "CheckpointWriter": "_distributed.writer",
    "LightningCheckpointIO": "_trainers.in_lightning",
    "OffloadReport": "_offload.report",
    "Offloaded": "_offload.handle",
    "ParkReport": "_park.report",
    "Parked": "_park.handle",
    "background_checkpoints": "_trainers.in_transformers",
    "declare_routing": "_offload.declaring",
    "from_pretrained": "_offload.pretrained",
    "load": "_loading.pickles",
    "load_model": "_loading.load_model",
    "offload": "_offload.offload",
    "offload_activations": "_training.activations",
    "offload_of": "_offload.handle",
    "offload_optimizer": "_training.optimizer",
    "park": "_park.park",
    "stabilize": "_park.stable",
    "stable_memory": "_park.stable",
}


def __dir__() -> list[str]:
    return __all__


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """torch.distributed.checkpoint is slow to import, and some builds of PyTorch lack it."""
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        found = getattr(importlib.import_module(f".{_HOMES[name]}", __name__), name)
        globals()[name] = found
        return found

    def _importer() -> str:
        """The name of the module whose `import` is running this one."""
        frame = sys._getframe(2)
        while frame.f_back and frame.f_globals.get("__name__", "").startswith("importlib"):
            frame = frame.f_back
        return frame.f_globals.get("__name__", "")

    # The lower layers import `_compat` through this package. They need no job, and may not be whole
    # themselves yet. Then each job is imported at its first use.
    if not _importer().startswith("hostlink._"):
        for _name in __all__:
            if not _name.startswith("Checkpoint"):
                __getattr__(_name)
