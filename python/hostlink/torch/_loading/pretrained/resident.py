"""Starts a model that is to be on one GPU, whole."""

from typing import Any

import torch

from .... import _core
from ...._arrays.streams import HOST
from ...._arrays.torch import FRAMEWORK
from ...._arrays.torch_gpu import GPU
from ...._base.messages import shown, warn
from ...._transfer.move import to_device
from .libraries import AUTOMATIC, is_built_on_host, kind_of, load_with, only_gpu, spreading_in
from .start import NotOnOneGpuError, Start


def _finish_moving(model: torch.nn.Module, device: int) -> None:
    tensors = (*model.parameters(), *model.buffers())
    if any(each.numel() and each.is_cpu and FRAMEWORK.device_of(each) == HOST for each in tensors):
        to_device(model, device=device)


def _on_one_gpu(cls: object, name_or_path: object, options: dict[str, object], start: Start) -> Any:
    result = load_with(cls, name_or_path, options, start)
    if kind_of(cls)[1]:  # It may have modules of neither library, or ones that the caller gave.
        for each in vars(result).values():
            if isinstance(each, torch.nn.Module):
                _finish_moving(each, start.device)
    else:
        model = result[0] if isinstance(result, tuple) else result
        if is_built_on_host(cls, options):
            _finish_moving(model, start.device)
        GPU.adopt_model(model, lambda made: _finish_moving(made, start.device))
    FRAMEWORK.release_cache()  # Of the tensors that were fused, or that the model did not want.
    return result


def _warn_of_slowness(name_or_path: object, reasons: list[str]) -> None:
    warn(
        f"hostlink left {shown(str(name_or_path))} to its library's own loader, which is slower, "
        f"since {' and '.join(dict.fromkeys(reasons))}."
    )


def start_resident(cls: Any, name_or_path: object, options: dict[str, object]) -> object:
    library, is_pipeline = kind_of(cls)
    device_map = options.get("device_map")
    is_automatic = isinstance(device_map, str) and device_map in AUTOMATIC
    if given := spreading_in(options, with_max_memory=is_automatic):
        reason = f"{given[0]} is given"
    else:
        _core.enter()
        device = None if is_automatic and is_pipeline else only_gpu(device_map, library)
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
