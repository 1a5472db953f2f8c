"""The call that offloads a model."""

import functools
from collections.abc import Callable

from torch import nn

from ..._arrays.streams import HOST, parse_device
from ..._arrays.torch_gpu import GPU
from ..._arrays.torch_tensors import PLAIN
from ..._base.arguments import PREFERABLY_PINNED, Path, parse_bytes, parse_memory
from ..._base.error import Error
from ..._base.undoing import Unfinished, undoing
from ..._transfer.move import to_device
from .._inventory import Inventory, Role, TensorEntry, listed
from .._residency.module_calls import prepare_classes
from .._residency.record import refuse_capture
from .._residency.stored_tensor import require_stand_ins
from .._residency.streamer import StoreOptions, WeightStreamer
from .._residency.swapping import leave_inference_mode
from . import intake, moves
from .arrangement import Arrangement, arranging, as_one, parts_in
from .budget import checked_budget
from .conversions import watch_modules
from .from_files import stream_from_files
from .handle import Offloaded, handle_for
from .member import dismiss
from .sources import sources_for
from .weights import Weight, device_of, entries_in, weights_in


def require_offloading() -> None:
    require_stand_ins()
    refuse_capture("offloaded or removed")
    prepare_classes([])
    watch_modules()


def _check(entries: list[TensorEntry], has_file: bool) -> None:
    if not has_file and (empty := [each for each in entries if each.tensor.is_meta]):
        raise ValueError(
            f"The model has {listed(empty)} on the meta device, with no values. Give its "
            "checkpoint's path as weights."
        )
    if trained := [
        each for each in entries if each.tensor.is_leaf and each.tensor.grad is not None
    ]:
        raise ValueError(f"The model has gradients for {listed(trained)}. Call zero_grad() first.")


def _from_memory(
    parts: dict[str, nn.Module],
    weights: list[Weight],
    shared: Arrangement,
    then: Callable[[], Offloaded],
) -> Offloaded:
    devices = {each: HOST if each.record else device_of(each) for each in weights}
    model, plan = as_one(parts), shared.plan(weights)

    def move_the_rest() -> None:
        for each in parts.values():
            to_device(each, device=plan.device)

    def stream() -> Offloaded:
        shared.place(plan, move_the_rest)
        return then()

    def undo() -> None:
        dismiss(model)
        for record in moves.records_in(weights):  # The buffer goes first, to make room.
            record.stream_by(None)
        moves.move_back(model, weights, devices)
        moves.make_plain(weights, devices)

    return undoing(stream, undo, Unfinished("offload"))


def _offload(
    given: object,
    own: list[Weight],
    budget: int | None,
    streamer: WeightStreamer,
    files: Path | None,
) -> Offloaded:
    parts, device = parts_in(given), streamer.device
    model, then = as_one(parts), functools.partial(handle_for, given)

    def arrangement(weights: list[Weight]) -> Arrangement:
        return Arrangement(parts, checked_budget(weights, budget, device), streamer)

    def after_intake() -> Offloaded:
        intake.take_in(model, due, intake.batch_bytes(budget), device, streamer.options)
        weights = weights_in(model)
        return _from_memory(parts, weights, arrangement(weights), then)

    if files is not None:
        sources = sources_for(model, files, own, budget, streamer)
        shared = arrangement(own)
        moves.make_plain(own, dict.fromkeys(own, HOST))  # What a failed undoing left in the store.
        return stream_from_files(model, sources, shared.plan(own), shared, then)
    if not (due := intake.due_among(own)):
        return _from_memory(parts, own, arrangement(own), then)
    own.clear()
    return undoing(after_intake, functools.partial(intake.give_back, model), Unfinished("offload"))


def offload(
    model: object,
    *,
    device_budget: int | str | None = None,
    weights: Path | None = None,
    memory: str = "auto",
    pack: bool = True,
    device: object = None,
) -> Offloaded:
    """Runs a model on a GPU that has no room for its weights, with the same results.

    The weights that do not fit stay on the host, packed, and each is sent ahead of its use. They
    can be read, saved, written, converted and trained.

    Args:
        model: Any module, on the host or on a GPU, or a diffusers pipeline, whose parts then share
            the budget. It is changed in place.
        device_budget: The GPU memory for parameters and buffers, in bytes or as text such as
            "4GiB". None is 70% of what is free, which leaves the rest for activations.
        weights: A safetensors file, shard index or folder to stream from, with no copy in memory.
            The model's parameters may then be on the meta device. If the names or types in a folder
            differ from those of a model of Transformers or diffusers, that library converts them.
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
    require_offloading()
    parts = parts_in(model)
    if weights is not None and not isinstance(model, nn.Module):
        raise TypeError(
            "weights= is for one model. Start a pipeline with hostlink.torch.from_pretrained and a "
            "device_budget."
        )
    options = StoreOptions(parse_memory(memory, auto=PREFERABLY_PINNED), bool(pack))
    budget = None if device_budget is None else parse_bytes(device_budget, "device_budget")
    number = parse_device(device)
    whole = as_one(parts)
    if lazy := [each for each in Inventory(whole).weights if nn.parameter.is_lazy(each.tensor)]:
        raise ValueError(f"The model has yet to make {listed(lazy)}. Run it once first.")
    own = weights_in(whole)
    if any(record.streamer is not None for record in moves.records_in(own)):
        raise Error(
            "The model is offloaded already. Call remove() on its handle first.", "offloaded"
        )
    _check(entries_in(own), weights is not None)
    if number is None:
        places = (device_of(each) for each in own if not each.tensor.is_meta)
        number = next((place for place in places if place != HOST), None)
    streamer = WeightStreamer(GPU.current_device() if number is None else number, options)
    prepare_classes(whole.modules())

    def run() -> Offloaded:
        for tensor in (tensor for each in own for tensor in each.tensors):
            if type(tensor) in PLAIN and tensor.is_inference():
                leave_inference_mode(tensor)
        moves.keep_places(entries_in(own), Role.PARAMETER, Role.BUFFER)
        return _offload(model, own, budget, streamer, weights)

    return arranging(run)
