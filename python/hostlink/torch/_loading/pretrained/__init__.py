"""Starts a model of Transformers or diffusers. The library's own `from_pretrained` does the work,
and for the length of that call hostlink reads the weights for it.
"""

import importlib
import importlib.util
import os
import re
from typing import Any

import torch

from .... import _core
from ...._arrays.streams import HOST, parse_device
from ...._arrays.torch import FRAMEWORK
from ...._arrays.torch_gpu import GPU
from ...._base.messages import shown, warn
from ...._base.patches import Hooks, hooked
from ...._memory.traits import device_count
from ...._transfer.move import to_device
from . import in_diffusers, in_transformers
from .start import NotOnOneGpuError, Start

_OLDEST = {"transformers": in_transformers.OLDEST, "diffusers": in_diffusers.OLDEST}
_MODEL_BASES = {"PreTrainedModel", "_BaseAutoModelClass", "ModelMixin", "AutoModel"}
_AUTOMATIC = ("auto", "balanced", "balanced_low_0", "sequential")
_SPREADING = ("device_mesh", "distributed_config", "parallel_config", "tp_plan", "tp_size")


def _kind_of(cls: Any) -> tuple[str, bool]:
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


def _only_gpu(device_map: object, library: str) -> int | None:
    """The GPU on which a `device_map` puts the whole model, if there is just one."""
    if isinstance(device_map, str) and device_map in _AUTOMATIC:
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


def _finish_moving(model: torch.nn.Module, device: int) -> None:
    tensors = (*model.parameters(), *model.buffers())
    if any(each.numel() and each.is_cpu and FRAMEWORK.device_of(each) == HOST for each in tensors):
        to_device(model, device=device)


def _on_one_gpu(cls: Any, name_or_path: object, options: dict[str, object], start: Start) -> Any:
    library, is_pipeline = _kind_of(cls)
    # diffusers then builds the model on the host, and takes no device_map.
    by_host = library == "diffusers" and options.get("low_cpu_mem_usage") is False
    if by_host:
        start.decline("low_cpu_mem_usage is False")
    device_map = None if is_pipeline or by_host else GPU.torch_device(start.device)
    with start, hooked({} if by_host else _hooks(start, library, is_pipeline, options)):
        result = cls.from_pretrained(name_or_path, **options | {"device_map": device_map})
    if is_pipeline:  # It may have modules of neither library, or ones that the caller gave.
        for each in vars(result).values():
            if isinstance(each, torch.nn.Module):
                _finish_moving(each, start.device)
    else:
        model = result[0] if isinstance(result, tuple) else result
        if by_host:
            _finish_moving(model, start.device)
        GPU.adopt_model(model, lambda made: _finish_moving(made, start.device))
    FRAMEWORK.release_cache()  # Of the tensors that were fused, or that the model did not want.
    return result


def _warn_of_slowness(name_or_path: object, reasons: list[str]) -> None:
    warn(
        f"hostlink left {shown(str(name_or_path))} to its library's own loader, which is slower, "
        f"since {' and '.join(dict.fromkeys(reasons))}."
    )


def from_pretrained(cls: Any, name_or_path: str | os.PathLike[str], **options: object) -> Any:
    """Returns what `cls.from_pretrained(name_or_path, **options)` does on one GPU.

    The weights are read as one transfer while the model is built. A model that is quantized, or is
    not to be on one GPU, goes to the library's own loader with a warning. Both libraries need
    accelerate to put a model on a GPU.

    Args:
        cls: A model's class in Transformers or diffusers, an Auto class, or a diffusers pipeline's.
        name_or_path: A name on the Hugging Face Hub, or a folder.
        options: Those of `cls.from_pretrained`, such as `dtype`, `revision` and `variant`.
            `device_map` may name the GPU, and is otherwise the current one.

    Raises:
        TypeError: `cls` is none of those.
        ValueError: A file of weights is malformed.
        hostlink.Error: There is no GPU, or the model does not fit it.
    """
    library, is_pipeline = _kind_of(cls)
    device_map = options.get("device_map")
    is_automatic = isinstance(device_map, str) and device_map in _AUTOMATIC
    spreading = (*_SPREADING, "max_memory") if is_automatic else _SPREADING
    if given := [name for name in spreading if options.get(name) is not None]:
        reason = f"{given[0]} is given"
    else:
        _core.enter()
        device = None if is_automatic and is_pipeline else _only_gpu(device_map, library)
        reason = f"the device_map {shown(device_map)} does not name one GPU"
        if device is not None:
            start = Start(device, is_automatic)
            try:
                result = _on_one_gpu(cls, name_or_path, options, start)
            except NotOnOneGpuError as failure:
                reason = str(failure)
            else:
                if start.reasons or not start.has_served:
                    _warn_of_slowness(name_or_path, start.reasons or ["it has no usual weights"])
                return result
    _warn_of_slowness(name_or_path, [reason])
    return cls.from_pretrained(name_or_path, **options)
