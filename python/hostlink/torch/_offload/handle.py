"""The handle of an offloaded model."""

import functools
import weakref
from typing import NoReturn

from torch import nn

from ... import _core
from ..._arrays.streams import HOST
from ..._arrays.torch_gpu import GPU
from ..._base.undoing import Unfinished, undoing
from ..._transfer.move import to_host
from .._inventory import Inventory
from .._residency.gradients import store_gradient
from .._residency.layout import layout_of
from .._residency.module_calls import is_parked
from .._residency.parking import release_device_memory
from .._residency.record import refuse_capture
from .._residency.stored_tensor import has_stand_in
from .._residency.streamer import StoreOptions
from . import moves
from .arrangement import arrangement_of, arranging, as_one, parts_in
from .report import OffloadReport, report_on
from .weights import Weight, device_of, entries_in, is_in_file, weights_in, weights_of

_handles: weakref.WeakValueDictionary[int, "Offloaded"] = weakref.WeakValueDictionary()
"""By the id of the model or the pipeline, which its handle keeps alive."""


class Offloaded:
    """What `offload` and `offload_of` return. The model stays offloaded if this is dropped."""

    __module__ = "hostlink.torch"

    def __init__(self, given: object) -> None:
        self._given: object = given
        self._devices: set[int] = set()
        self._last_report: OffloadReport | None = None

    def report(self) -> OffloadReport:
        """Does not wait for the GPU. After `remove` it gives the last figures."""
        if self._given is not None:
            self._last_report = report_on(weights_of(Inventory(as_one(parts_in(self._given)))))
        assert self._last_report is not None
        return self._last_report

    def remove(self) -> None:
        """Leaves an ordinary model on the host, and frees its GPU memory.

        Weights that stream from a file are read into memory. If the call fails or is interrupted,
        the model is as it was. After it has succeeded, another call does nothing.
        """
        _core.enter()
        if self._given is not None:
            refuse_capture("offloaded or removed")
            parts = parts_in(self._given)
            model = as_one(parts)
            weights = weights_in(model)
            self._devices |= set(map(device_of, weights)) - {HOST}
            self._wait()
            self.report()
            arranging(functools.partial(_remove, parts, weights))
            moves.follow_inner_tensors(entries_in(weights))
            for each in set(filter(None, map(arrangement_of, model.modules()))):
                each.let_go_of(model)
            _handles.pop(id(self._given), None)
            self._given = None
        self._wait()  # The stopped streamer may still have been sending.
        _core.enter()  # Lets go of the buffer.
        release_device_memory()

    def _wait(self) -> None:
        for each in self._devices:
            GPU.synchronize(each)

    def __reduce__(self) -> NoReturn:
        raise TypeError("The handle of an offloaded model lives in this process alone.")


def _remove(parts: dict[str, nn.Module], weights: list[Weight]) -> None:
    devices = {each: device_of(each) for each in weights}
    places = {at: (own.streamer, own.group, own.routing) for at in weights if (own := at.record)}
    # Keeping a record would keep its memory, unless its values are in a file.
    in_files = {
        each: (each.record, layout_of(each.tensor))
        for each in weights
        if each.record and is_in_file(each)
    }

    def remove() -> None:
        moves.make_plain(weights, dict.fromkeys(weights, HOST))
        for each in parts.values():
            to_host(each)

    def stream_again() -> None:
        for each, (record, layout) in in_files.items():
            if not each.record:
                moves.make_stand_in(each, record, layout)
        for each, (streamer, group, routing) in places.items():
            options = streamer.options if streamer else StoreOptions()
            moves.store_weights([[each]], 0, devices[each], options)
            moves.records_in([each])[0].stream_by(streamer, group, routing)
            store_gradient(each.tensor)
        moves.move_back(as_one(parts), weights, devices)

    undoing(remove, stream_again, Unfinished("remove"))


def handle_for(given: object) -> Offloaded:
    return _handles.setdefault(id(given), Offloaded(given))


def offload_of(model: object) -> Offloaded:
    """The handle of an offloaded model or pipeline, or of a deep copy, which has its own budget.

    Raises:
        TypeError: It is neither a module nor a pipeline.
        ValueError: It is not offloaded.
    """
    whole = as_one(parts_in(model))
    streams = (has_stand_in(each) and not is_parked(each) for each in whole.parameters())
    if not (any(map(arrangement_of, whole.modules())) or any(streams)):
        raise ValueError("The model is not offloaded. hostlink.torch.offload does that.")
    return handle_for(model)
