"""The call that starts a model of Transformers or diffusers, resident or offloaded."""

import contextlib
import os
from typing import Any

from ... import _core
from ..._base.arguments import parse_bytes
from ..._base.messages import shown
from .._loading.pretrained.libraries import kind_of, only_gpu, spreading_in
from .._loading.pretrained.resident import start_resident
from .._residency.module_calls import prepare_classes
from .._residency.streamer import StoreOptions, WeightStreamer
from . import intake, moves
from .arrangement import Arrangement, arranging, as_one, parts_in
from .budget import checked_budget
from .off_the_gpu import OffTheGpu
from .offload import require_offloading
from .weights import size_of, weights_in


def _device_for(cls: object, options: dict[str, object]) -> int:
    library, _ = kind_of(cls)
    device_map = options.get("device_map")
    if given := spreading_in(options, with_max_memory=True):
        raise ValueError(f"{given[0]} and device_budget both place the model. Give only one.")
    if (device := only_gpu(device_map, library)) is None:
        raise ValueError(
            f"The device_map {shown(device_map)} does not name one GPU, which device_budget needs."
        )
    return device


def _start_offloaded(
    cls: object,
    name_or_path: object,
    options: dict[str, object],
    budget: int | None,
    reserve: _core.PageReserve,
) -> object:
    device = _device_for(cls, options)
    require_offloading()
    streamer = WeightStreamer(device, StoreOptions())
    loader = OffTheGpu(budget, streamer, reserve)
    result = loader.load(cls, name_or_path, options)
    parts = parts_in(result[0] if isinstance(result, tuple) else result)

    def place() -> None:
        model = as_one(parts)
        prepare_classes(model.modules())
        due = intake.due_among(weights_in(model))  # Such as a part that the caller gave.
        intake.take_in(model, due, intake.batch_bytes(budget), device, streamer.options)
        weights = weights_in(model)
        for weight in weights:
            if weight.record is not None:
                weight.record.name = weight.name
        shared = Arrangement(parts, checked_budget(weights, budget, device), streamer)
        plan = shared.plan(weights)
        for each in moves.records_in(weights):  # A part that the caller gave may be offloaded.
            each.stream_by(None)
        loader.pack_from_files(
            plan.streamed,
            plan.buffer_bytes + size_of(each for each in plan.resident if each.record),
        )
        reserve.close()
        shared.place(plan, lambda: shared.move_resident(plan))

    arranging(place)
    return result


def from_pretrained(
    cls: Any,
    name_or_path: str | os.PathLike[str],
    *,
    device_budget: int | str | None = None,
    **options: object,
) -> Any:
    """Returns what `cls.from_pretrained(name_or_path, **options)` does on one GPU.

    With no `device_budget`, the weights are read as one transfer while the model is built. A model
    that is quantized, or is not to be on one GPU, then goes to the library's own loader with a
    warning. Both libraries need accelerate to put a model on a GPU.

    Args:
        cls: A model's class in Transformers or diffusers, an Auto class, or a diffusers pipeline's.
        name_or_path: A name on the Hugging Face Hub, or a folder.
        device_budget: Starts the model as `offload` would leave it, within this much GPU memory:
            bytes, text such as "8GiB", or "auto" for 70% of what is free. It may be quantized.
            `offload_of` gives its handle.
        options: Those of `cls.from_pretrained`, such as `dtype`, `revision` and `variant`.
            `device_map` may name the GPU, and is otherwise the current one.

    Raises:
        TypeError: `cls` is none of those.
        ValueError: A file of weights is malformed, or the budget is too small.
        hostlink.Error: There is no GPU, or the model does not fit it.
    """
    if device_budget is None:
        return start_resident(cls, name_or_path, options)
    budget = None if device_budget == "auto" else parse_bytes(device_budget, "device_budget")
    with contextlib.closing(_core.PageReserve()) as reserve:
        return _start_offloaded(cls, name_or_path, options, budget, reserve)
