"""Which library a class is of, where its options put a model, and calling its loader."""

import importlib
import importlib.util
import os
import re
from typing import Any

from ...._arrays.streams import parse_device
from ...._arrays.torch import FRAMEWORK
from ...._arrays.torch_gpu import GPU
from ...._base.messages import shown
from ...._base.patches import Hooks, hooked
from ...._memory.traits import device_count
from . import in_diffusers, in_transformers
from .start import Start

_OLDEST = {"transformers": in_transformers.OLDEST, "diffusers": in_diffusers.OLDEST}
_MODEL_BASES = {"PreTrainedModel", "_BaseAutoModelClass", "ModelMixin", "AutoModel"}
AUTOMATIC = ("auto", "balanced", "balanced_low_0", "sequential")
_SPREADING = ("device_mesh", "distributed_config", "parallel_config", "tp_plan", "tp_size")


def kind_of(cls: Any) -> tuple[str, bool]:
    """A class's library, and whether it is a pipeline."""
    for base in getattr(cls, "__mro__", ()):
        library, name = base.__module__.partition(".")[0], base.__name__
        if library == "diffusers" and name.startswith(("DiffusionPipeline", "AutoPipelineFor")):
            return library, True
        if library in _OLDEST and name in _MODEL_BASES:
            return library, False
    raise TypeError(
        f"cls is {shown(cls)}, but must be the class of a model of Transformers or diffusers, an "
        "Auto class for one, or that of a diffusers pipeline. For any other model, use load_model."
    )


def library_of(cls: type) -> str | None:
    """None unless it is a class that `kind_of` takes."""
    try:
        return kind_of(cls)[0]
    except TypeError:
        return None


def spreading_in(options: dict[str, object], with_max_memory: bool) -> list[str]:
    """The options that were given to spread a model over several places."""
    names = (*_SPREADING, "max_memory") if with_max_memory else _SPREADING
    return [name for name in names if options.get(name) is not None]


def only_gpu(device_map: object, library: str) -> int | None:
    """The GPU on which a `device_map` puts the whole model, if there is just one."""
    if isinstance(device_map, str) and device_map in AUTOMATIC:
        return 0 if device_count() == 1 else None
    if device_map == "cuda" and library == "transformers":  # As Transformers reads it.
        device_map = int(os.environ.get("LOCAL_RANK", 0))
    gpus = set()
    for place in device_map.values() if isinstance(device_map, dict) else [device_map]:
        if not (place is None or isinstance(place, int) or str(place).startswith("cuda")):
            return None
        gpu = parse_device(place)
        gpus.add(FRAMEWORK.current_device() if gpu is None else gpu)
    return gpus.pop() if len(gpus) == 1 else None


def _hooks(start: Start, library: str, is_pipeline: bool, options: dict[str, object]) -> Hooks:
    """Those that fit the installed releases. Transformers may have models in a pipeline."""
    names = [library]
    if is_pipeline and importlib.util.find_spec("transformers"):
        names.append("transformers")
    hooks: Hooks = {}
    for name in names:
        version = importlib.import_module(name).__version__
        own: Hooks = {}
        if tuple(map(int, re.findall(r"\d+", version)[:2])) >= _OLDEST[name]:
            if name == "transformers":
                own = in_transformers.hooks_for(start)
            else:
                own = in_diffusers.hooks_for(start, options, is_pipeline)
        if own and all(hasattr(*place) for place in own):
            hooks |= own
        else:
            start.decline(f"hostlink does not know the loader of {name} {version}")
    return hooks


def is_built_on_host(cls: Any, options: dict[str, object]) -> bool:
    """diffusers then takes no device_map."""
    return library_of(cls) == "diffusers" and options.get("low_cpu_mem_usage") is False


def load_with(cls: Any, name_or_path: object, options: dict[str, object], start: Start) -> Any:
    """Calls `cls.from_pretrained` for one GPU, while `start` reads the weights for it."""
    library, is_pipeline = kind_of(cls)
    if by_host := is_built_on_host(cls, options):
        start.decline("low_cpu_mem_usage is False")
    device_map = None if is_pipeline or by_host else GPU.torch_device(start.device)
    with start, hooked({} if by_host else _hooks(start, library, is_pipeline, options)):
        return cls.from_pretrained(name_or_path, **options | {"device_map": device_map})
