"""Makes the calls that take a whole model work while some of it is off the GPU.

PyTorch has no hook before `Module.to`, and none for a `load_state_dict` that fails, so the first
`park` or `offload` wraps those methods in their classes. A wrapper on each module would hold the
module in a cycle, and would miss a parent that is made later. Other models pass straight through.
"""

import contextvars
import functools
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping

import torch
from torch import nn

from ... import _core
from ..._arrays.order import usual_order
from ..._arrays.stored import undoing_writes
from ..._arrays.streams import HOST
from ..._arrays.torch import FRAMEWORK
from ..._base.arguments import PAGEABLE
from ..._base.messages import warn
from ..._base.patches import wrap_for_good
from ..._base.undoing import Unfinished, undoing
from .._compat import modules
from .._inventory import Inventory, StorageEntry, TensorEntry
from .guards import Guarded, refuse_parked
from .record import Residency, record_in, records_under
from .save_pretrained import save_from_store
from .stored_tensor import StoredTensor, has_stand_in

Method = Callable[..., object]
Convert = Callable[[torch.Tensor], torch.Tensor]

_is_checked = contextvars.ContextVar("hostlink_conversion_is_checked", default=False)
is_loading_state = contextvars.ContextVar("hostlink_is_loading_state", default=False)
"""Set during a `load_state_dict` that may yet fail, and give the model its old weights back."""


def is_parked(tensor: torch.Tensor) -> bool:
    is_alias = isinstance(tensor, StoredTensor) and tensor.record.state is Residency.PARKED
    return is_alias or isinstance(tensor, Guarded)


def _off_the_gpu(model: nn.Module) -> list[torch.Tensor]:
    weights = (*model.parameters(), *model.buffers())
    return [each for each in weights if isinstance(each, Guarded) or has_stand_in(each)]


def _convert(
    original: Method, module: nn.Module, fn: Convert, *args: object, **kwargs: object
) -> object:
    """Refuses a conversion that would move a parked weight, before it has changed any other."""
    if _is_checked.get():
        return original(module, fn, *args, **kwargs)
    for each in _off_the_gpu(module):
        if is_parked(each):
            refuse_parked(type(module).__name__)
    context = contextvars.copy_context()
    context.run(_is_checked.set, True)
    return context.run(original, module, fn, *args, **kwargs)


class _Backup:
    """The values of resident storages in the store, and which tensor each module has."""

    def __init__(self, entries: list[TensorEntry], storages: list[StorageEntry]) -> None:
        self._places = [(place, entry.tensor) for entry in entries for place in entry.places]
        by_device = defaultdict(list)
        for each in storages:
            by_device[each.device].append(each.view())
        self._copies = []
        for device, views in by_device.items():
            order = usual_order(FRAMEWORK, None if device == HOST else device)
            self._copies.append((order, views, _core.store(views, PAGEABLE, True, *order.stream)))

    def restore(self) -> None:
        for place, tensor in self._places:
            place.table[place.key] = tensor
        for order, views, stored in self._copies:
            _core.copy(views, [each.values() for each in stored], *order.stream)


def _copying(load: Callable[[], object]) -> object:
    """PyTorch can be set to load by swapping tensors, which would take a stand-in's place."""
    swaps = torch.__future__.get_swap_module_params_on_conversion()
    try:
        torch.__future__.set_swap_module_params_on_conversion(False)
        return load()
    finally:
        torch.__future__.set_swap_module_params_on_conversion(swaps)


def _load_whole(
    original: Method,
    model: nn.Module,
    state_dict: Mapping[str, object],
    *args: object,
    **kwargs: object,
) -> object:
    """Gives the model its old weights back if the load fails."""
    load = functools.partial(original, model, state_dict, *args, **kwargs)
    if not isinstance(state_dict, Mapping) or not _off_the_gpu(model):
        return load()
    inventory = Inventory(model)
    named = {each for each in inventory.weights if any(at.name in state_dict for at in each.places)}
    records = set(records_under(each.tensor for each in inventory.weights))
    resident = []
    for each in inventory.storages:
        if (record := record_in(each.storage)) is not None and not record.is_resident:
            records.add(record)
        elif not named.isdisjoint(each.users):
            resident.append(each)
    # The old values and the new are both in memory until the load has ended.
    has_room = (
        sum(each.tensor.nbytes for each in named if not each.tensor.is_sparse)
        < _core.available_memory()
    )
    backup = _Backup(inventory.weights, resident if has_room else [])
    context = contextvars.copy_context()
    context.run(is_loading_state.set, True)

    def replace() -> object:
        return undoing_writes(records if has_room else (), lambda: context.run(_copying, load))

    def put_back() -> None:
        backup.restore()
        if not has_room:
            warn("The host had no room to keep the model's old weights, and some may be replaced.")

    outcome = "Some weights may be new, and the others old."
    return undoing(replace, put_back, Unfinished("load_state_dict", outcome, "cuda"))


def _save_pretrained(original: Method, model: nn.Module, *args: object, **kwargs: object) -> object:
    if _off_the_gpu(model):
        return save_from_store(original, model, *args, **kwargs)
    return original(model, *args, **kwargs)


def prepare_classes(of_modules: Iterable[nn.Module]) -> None:
    """Call it before any of these modules' tensors leaves the GPU."""
    wrap_for_good(nn.Module, modules.APPLY, _convert)
    wrap_for_good(nn.Module, "load_state_dict", _load_whole)
    for kind in {base for each in set(map(type, of_modules)) for base in each.__mro__}:
        wrap_for_good(kind, "save_pretrained", _save_pretrained)
