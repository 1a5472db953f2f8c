"""The handle of an offloaded model."""

import weakref
from typing import NoReturn

from torch import nn
from torch.utils.weak import WeakIdKeyDictionary

from ... import _core
from ..._arrays.streams import HOST
from ..._arrays.torch_gpu import GPU
from ..._base.arguments import PREFERABLY_PINNED
from ..._transfer.move import to_host
from .._compat import tensors
from .._inventory import Inventory
from .._residency.guards import Guarded, refuse_parked
from .._residency.parking import release_device_memory
from .._residency.record import Residency, layout_of, record_of, refuse_capture
from .._residency.stored_tensor import StoredTensor
from . import moves
from .budget import Plan
from .moves import Holding
from .report import OffloadReport, report_on
from .undoing import undoing
from .weights import Weight, weights_of

_settings = WeakIdKeyDictionary()
"""The device and the `Holding` of each model that was given to `offload`."""
_handles: weakref.WeakValueDictionary[int, "Offloaded"] = weakref.WeakValueDictionary()


def unparked_weights(inventory: Inventory) -> list[Weight]:
    for entry in inventory.weights:
        record = record_of(entry.tensor)
        if isinstance(entry.tensor, Guarded) or (record and record.state is Residency.PARKED):
            refuse_parked("model")
    return weights_of(inventory.weights)


class Offloaded:
    """What `offload` and `offload_of` return. The model stays offloaded if this is dropped."""

    __module__ = "hostlink.torch"

    def __init__(self, model: nn.Module, device: int, holding: Holding) -> None:
        self._model: nn.Module | None = model
        self._device, self._holding = device, holding
        self._last_report: OffloadReport | None = None

    def report(self) -> OffloadReport:
        """Does not wait for the GPU. After `remove` it gives the last figures."""
        if self._model is not None:
            with tensors.without_torch_function():
                self._last_report = report_on(weights_of(Inventory(self._model).weights))
        assert self._last_report is not None
        return self._last_report

    def remove(self) -> None:
        """Leaves an ordinary model on the host, and frees its GPU memory.

        Weights that stream from a file are read into memory. If the call fails or is interrupted,
        the model is as it was. After it has succeeded, another call does nothing.
        """
        _core.enter()
        if (model := self._model) is not None:
            refuse_capture("offloaded or removed")
            weights = unparked_weights(Inventory(model))
            GPU.synchronize(self._device)
            self.report()
            with tensors.inference_mode(False):
                tensors.set_grad_enabled(False)
                _remove(model, weights, self._holding)
            self._model = None
            _settings.pop(model, None)
        GPU.synchronize(self._device)  # The stopped streamer may still have been sending.
        _core.enter()  # Lets go of the buffer.
        release_device_memory()

    def __reduce__(self) -> NoReturn:
        raise TypeError("The handle of an offloaded model lives in this process alone.")


def _remove(model: nn.Module, weights: list[Weight], holding: Holding) -> None:
    devices = {each: GPU.device_of(each.tensor) for each in weights}
    streamed = {each: record for each in weights if (record := record_of(each.tensor))}
    places = {each: (record.streamer, record.group) for each, record in streamed.items()}
    # Keeping a record would keep its memory, unless its values are in a file.
    in_files = {
        each: (record, layout_of(each.tensor))
        for each, record in streamed.items()
        if not _core.usage_of([record.stored])[0]
    }
    streamed.clear()

    def remove() -> None:
        moves.make_plain(weights, dict.fromkeys(weights, HOST))
        to_host(model)

    def stream_again() -> None:
        for each, (record, layout) in in_files.items():
            if not isinstance(each.tensor, StoredTensor):
                moves.make_stand_in(each, record, layout)
        for each, (streamer, group) in places.items():
            moves.store_weights(Plan([[each]], [], 0, devices[each]), holding)
            moves.records_in([each])[0].stream_by(streamer, group)
        moves.move_back(model, weights, devices)

    undoing(remove, stream_again, "remove")


def handle_for(model: nn.Module, device: int, holding: Holding) -> Offloaded:
    handle = Offloaded(model, device, holding)
    _handles[id(model)], _settings[model] = handle, (device, holding)
    return handle


def forget(model: nn.Module) -> None:
    _settings.pop(model, None)


def offload_of(model: nn.Module) -> Offloaded:
    """The handle of an offloaded model, or of a deep copy of one, which has a budget of its own.

    Raises:
        ValueError: The model is not offloaded.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model is {type(model).__name__}, but must be a torch.nn.Module.")
    if model in _settings:
        return _handles.get(id(model)) or handle_for(model, *_settings[model])
    for each in model.parameters():
        if isinstance(each, StoredTensor) and each.record.state is Residency.STREAMED:
            return handle_for(model, each.record.device, Holding(PREFERABLY_PINNED, True))
    raise ValueError("The model is not offloaded. hostlink.torch.offload does that.")
