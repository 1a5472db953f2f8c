from dataclasses import dataclass, replace
from typing import Any, NoReturn

import torch

from ... import _core
from ..._arrays.streams import HOST, parse_device
from ..._arrays.torch import FRAMEWORK
from ..._base.error import Error
from ..._files.file import Path
from ..._stash.stash import PREFERABLY_PINNED, parse_memory
from ..._transfer.move import to_host
from .._guards import refuse_capture
from .._storages import release_device_memory
from .._streamed_tensor import StreamedTensor, require_recent_torch
from .._weights import Feed
from .budget import Layout, layout_for, parse_budget, size_text
from .slots import Slot, listed, size_of, slots_of
from .stored_weights import entries_for
from .unloading import put_back, put_back_stranded, stream_from_file, stream_from_stash

_LIMITS = (None, "link", "compute")


@dataclass(frozen=True, repr=False)
class OffloadReport:
    """Where an offloaded model's weights are, and what limits its speed. Print it for a summary.

    Attributes:
        resident: The names of the parameters and buffers that stay on the device.
        streamed: The names of the parameters that are fetched for each use.
        buffer_bytes: The device memory that those pass through.
        held_bytes: The host memory that they take, which is 0 if they come from a file.
        pinned_bytes: How much of that memory is pinned.
        moved_bytes: The size of the weights that have been streamed so far, unpacked.
        late_fetches: How often a weight had not been sent ahead of its use.
        stalled_seconds: How long the GPU has stood waiting for weights.
        limit: "link" if most of the last pass's bytes were waited for, and otherwise "compute".
            None until the GPU has used a streamed weight.
    """

    __module__ = "hostlink.torch"

    resident: tuple[str, ...]
    streamed: tuple[str, ...]
    resident_bytes: int
    streamed_bytes: int
    buffer_bytes: int
    held_bytes: int
    pinned_bytes: int
    moved_bytes: int = 0
    late_fetches: int = 0
    stalled_seconds: float = 0
    limit: str | None = None

    def __repr__(self) -> str:
        lines = [f"Resident: {len(self.resident)} tensors, {size_text(self.resident_bytes)}."]
        if self.streamed:
            source = f"{size_text(self.held_bytes)} of host memory" if self.held_bytes else "a file"
            lines.append(
                f"Streamed: {len(self.streamed)} tensors, {size_text(self.streamed_bytes)}, from "
                f"{source} through a buffer of {size_text(self.buffer_bytes)}."
            )
        if self.limit is not None:
            lines.append(
                f"Limit: {self.limit}. The GPU has waited {self.stalled_seconds:.2f} s for "
                f"{size_text(self.moved_bytes)}."
            )
        return "\n".join(lines)


def _first_report(layout: Layout) -> OffloadReport:
    streamed = [slot for group in layout.streamed for slot in group]
    sources = [slot.tensor._weight.source for slot in streamed]
    stashes = {source[0] for source in sources if isinstance(source, tuple)}
    return OffloadReport(
        resident=tuple(slot.names[0] for slot in layout.resident),
        streamed=tuple(slot.names[0] for slot in streamed),
        resident_bytes=size_of(layout.resident),
        streamed_bytes=size_of(streamed),
        buffer_bytes=layout.buffer_bytes,
        held_bytes=sum(each.held_bytes for each in stashes),
        pinned_bytes=sum(each.held_bytes for each in stashes if each.pinned),
    )


class Offloaded:
    """What `offload` returns. The model stays offloaded if this is dropped."""

    __module__ = "hostlink.torch"

    def __init__(self, model: Any, feed: Feed | None, layout: Layout, device: int) -> None:
        self._model, self._feed, self._device = model, feed, device
        self._report = _first_report(layout)

    def report(self) -> OffloadReport:
        """Does not wait for the GPU. After `remove` it gives the last figures."""
        if self._feed is not None and (running := self._feed.running) is not None:
            moved, late, stalled, limit = running[0].report()
            self._report = replace(
                self._report,
                moved_bytes=moved,
                late_fetches=late,
                stalled_seconds=stalled,
                limit=_LIMITS[limit],
            )
        return self._report

    def remove(self) -> None:
        """Leaves an ordinary model on the host, and frees its GPU memory.

        Weights that stream from a file are read into memory. If the call fails, or is interrupted,
        no value is lost and it can be made again. After it has succeeded, another does nothing.
        """
        _core.enter()
        if self._model is None:
            return
        refuse_capture("offloaded or removed")
        FRAMEWORK.synchronize(self._device)
        self.report()
        if self._feed is not None:
            self._feed.stop()
        with torch.inference_mode(False), torch.no_grad():
            put_back(slots_of(self._model), on_host=True)
            to_host(self._model)
        FRAMEWORK.synchronize(self._device)  # The stopped streamer may still have been sending.
        self._model = None
        _core.enter()  # Lets go of the buffer.
        release_device_memory()

    def __reduce__(self) -> NoReturn:
        raise TypeError("The handle of an offloaded model lives in this process alone.")


def _check(slots: list[Slot], has_file: bool) -> None:
    if any(isinstance(slot.tensor, StreamedTensor) for slot in slots):
        raise Error(
            "The model is offloaded already. Call remove() on its handle first.", "offloaded"
        )
    if lazy := [slot for slot in slots if torch.nn.parameter.is_lazy(slot.tensor)]:
        raise ValueError(f"The model has yet to make {listed(lazy)}. Run it once first.")
    if not has_file and (empty := [slot for slot in slots if slot.tensor.is_meta]):
        raise ValueError(
            f"The model has {listed(empty)} on the meta device, with no values. Give its "
            "checkpoint's path as weights."
        )
    if trained := [s for s in slots if s.tensor.is_leaf and s.tensor.grad is not None]:
        raise ValueError(
            f"The model has gradients for {listed(trained)}, and offloaded weights cannot be "
            "trained. Call zero_grad() first."
        )


def _device_of(slots: list[Slot]) -> int:
    places = (FRAMEWORK.device_of(slot.tensor) for slot in slots if not slot.tensor.is_meta)
    found = next((place for place in places if place != HOST), None)
    return FRAMEWORK.current_device() if found is None else found


def offload(
    model: Any,
    *,
    device_budget: int | str | None = None,
    weights: Path | None = None,
    memory: str = "auto",
    pack: bool = True,
    device: Any = None,
) -> Offloaded:
    """Runs a model on a GPU that has no room for its weights, with the same results.

    The weights that do not fit stay on the host, packed, and each is sent ahead of its use. They
    cannot be changed or trained until the handle's `remove()`.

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
        hostlink.Error: The model is offloaded already, or memory ran out.
    """
    _core.enter()
    require_recent_torch()
    if not isinstance(model, torch.nn.Module):
        raise TypeError(
            f"offload takes a torch.nn.Module, not a {type(model).__name__}. For a pipeline, put "
            "its modules in a torch.nn.ModuleList."
        )
    kind = parse_memory(memory, auto=PREFERABLY_PINNED)
    budget, number = parse_budget(device_budget), parse_device(device)
    refuse_capture("offloaded or removed")
    with torch.inference_mode(False), torch.no_grad():
        put_back_stranded(slots_of(model))
    slots = slots_of(model)
    _check(slots, weights is not None)
    entries = None if weights is None else entries_for(slots, weights)
    number = _device_of(slots) if number is None else number
    layout = layout_for(slots, budget, number)
    with torch.inference_mode(False), torch.no_grad():
        if entries is None:
            feed = stream_from_stash(model, layout, number, kind, bool(pack))
        else:
            feed = stream_from_file(entries, layout, number)
    return Offloaded(model, feed, layout, number)
