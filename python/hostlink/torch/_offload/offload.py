"""The call that offloads a model."""

import torch
from torch import nn

from ... import _core
from ..._arrays.streams import HOST, parse_device
from ..._arrays.torch import FRAMEWORK
from ..._arrays.torch_gpu import GPU
from ..._arrays.torch_tensors import PLAIN
from ..._base.arguments import PREFERABLY_PINNED, Path, parse_bytes, parse_memory
from ..._base.error import Error
from ..._transfer.move import to_device
from .._compat import tensors
from .._inventory import Inventory, Role, TensorEntry, listed
from .._residency.module_calls import prepare_classes
from .._residency.record import refuse_capture
from .._residency.swapping import leave_inference_mode
from . import moves
from .budget import Plan, plan_for
from .from_files import sources_in, stream_from_files
from .handle import Offloaded, forget, handle_for, unparked_weights
from .moves import Holding
from .undoing import undoing
from .weights import Weight


def _check(entries: list[TensorEntry], has_file: bool) -> None:
    if lazy := [each for each in entries if nn.parameter.is_lazy(each.tensor)]:
        raise ValueError(f"The model has yet to make {listed(lazy)}. Run it once first.")
    if not has_file and (empty := [each for each in entries if each.tensor.is_meta]):
        raise ValueError(
            f"The model has {listed(empty)} on the meta device, with no values. Give its "
            "checkpoint's path as weights."
        )
    if trained := [
        each for each in entries if each.tensor.is_leaf and each.tensor.grad is not None
    ]:
        raise ValueError(
            f"The model has gradients for {listed(trained)}, and offloaded weights cannot be "
            "trained. Call zero_grad() first."
        )


def _stream_from_memory(
    model: nn.Module, weights: list[Weight], plan: Plan, holding: Holding
) -> Offloaded:
    stranded = set(filter(lambda each: moves.records_in([each]), weights))
    devices = {each: HOST if each in stranded else GPU.device_of(each.tensor) for each in weights}

    def stream() -> Offloaded:
        moves.store_weights(plan, holding)
        FRAMEWORK.release_cache()
        moves.make_plain(plan.resident, dict.fromkeys(plan.resident, plan.device))
        to_device(model, device=plan.device)
        moves.start_streaming([moves.records_in(group) for group in plan.streamed], plan)
        return handle_for(model, plan.device, holding)

    def undo() -> None:
        forget(model)
        for record in moves.records_in(weights):  # The buffer goes first, to make room.
            record.stream_by(None)
        moves.move_back(model, weights, devices)
        moves.make_plain(weights, devices)

    return undoing(stream, undo, "offload")


def offload(
    model: nn.Module,
    *,
    device_budget: int | str | None = None,
    weights: Path | None = None,
    memory: str = "auto",
    pack: bool = True,
    device: object = None,
) -> Offloaded:
    """Runs a model on a GPU that has no room for its weights, with the same results.

    The weights that do not fit stay on the host, packed, and each is sent ahead of its use. They
    can be read, saved and written in place, but not trained until the handle's `remove()`.

    Args:
        model: Any module, on the host or on a GPU. It is changed in place.
        device_budget: The GPU memory for parameters and buffers, in bytes or as text such as
            "4GiB". None is 70% of what is free, which leaves the rest for activations.
        weights: A safetensors file, shard index or folder to stream from, with no copy in memory.
            The model's parameters may then be on the meta device.
        memory: As for `hostlink.stash`, but "auto" pins as much as the pinned limit allows.
        pack: As for `hostlink.stash`.
        device: As for `hostlink.to_device`. None is the model's GPU if it is on one.

    Raises:
        ValueError: The budget is too small, a tensor has no values, or the file's names or shapes
            differ from the model's. The model is as it was, as it is after any failure that does
            not say otherwise.
        TypeError: The file's types differ from the model's.
        hostlink.Error: The model is offloaded already or is parked, or memory ran out.
    """
    _core.enter()
    if not tensors.can_forbid_addresses():
        raise Error(
            f"PyTorch {torch.__version__} cannot keep kernels off a tensor that has no memory, "
            "which offload needs. Upgrade it.",
            "unsupported",
        )
    if not isinstance(model, nn.Module):
        raise TypeError(
            f"offload takes a torch.nn.Module, not a {type(model).__name__}. For a pipeline, put "
            "its modules in a torch.nn.ModuleList."
        )
    holding = Holding(parse_memory(memory, auto=PREFERABLY_PINNED), bool(pack))
    budget = None if device_budget is None else parse_bytes(device_budget, "device_budget")
    number = parse_device(device)
    refuse_capture("offloaded or removed")
    inventory = Inventory(model)
    own = unparked_weights(inventory)
    if any(record.streamer is not None for record in moves.records_in(own)):
        raise Error(
            "The model is offloaded already. Call remove() on its handle first.", "offloaded"
        )
    _check(inventory.weights, weights is not None)
    sources = None if weights is None else sources_in(weights, own)
    if number is None:
        places = (GPU.device_of(each.tensor) for each in own if not each.tensor.is_meta)
        number = next((place for place in places if place != HOST), None)
    plan = plan_for(own, budget, GPU.current_device() if number is None else number)
    prepare_classes(inventory.modules)
    with tensors.inference_mode(False):
        tensors.set_grad_enabled(False)
        for entry in inventory.weights:
            if type(entry.tensor) in PLAIN and entry.tensor.is_inference():
                leave_inference_mode(entry.tensor)
        moves.keep_places(inventory.weights, Role.PARAMETER, Role.BUFFER)
        if sources is None:
            return _stream_from_memory(model, own, plan, holding)
        moves.make_plain(own, dict.fromkeys(own, HOST))  # What a failed undoing left in the store.
        return stream_from_files(
            sources, plan, holding, lambda: handle_for(model, plan.device, holding)
        )
