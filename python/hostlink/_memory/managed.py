"""Managed memory, and hints on where it should be."""

from collections.abc import Callable
from typing import Any

from .. import _core
from .._arrays.operands import Operands
from .._arrays.streams import HOST, parse_device
from .._base.dtypes import NumpyArray
from .._transfer.transfer import Transfer
from .pools import Shape, new_array

# In the library's order.
_ADVICE = ("read_mostly", "preferred_location", "accessed_by")
_RECIPES = ("none", "host_writes_device_reads", "device_writes_host_polls", "keep_on_host")


def _chosen(name: object, choices: tuple[str, ...], what: str) -> int:
    if name not in choices:
        raise ValueError(f"{what} is {name!r}, but must be one of {', '.join(choices)}.")
    return choices.index(name)


def _location(where: object) -> int:
    if str(where).strip().lower() in ("host", "cpu"):
        return HOST
    return _core.choose_device(parse_device(where))


def managed_empty(
    shape: Shape, dtype: object, *, device: object = None, recipe: str = "none"
) -> NumpyArray:
    """An uninitialised NumPy array in managed memory. `device_view` gives it to a framework.

    Dropping it waits for the whole device. Where the paradigm is "limited", the host must not touch
    it while any kernel runs.

    Args:
        device: The one that will use it, as for `to_device`.
        recipe: As for `advise`.
    """
    _core.enter()
    user, pattern = _core.choose_device(parse_device(device)), _chosen(recipe, _RECIPES, "recipe")
    return new_array(shape, dtype, lambda size: _core.managed_bytes(size, user, pattern))


def _migrate_by(call: Callable[..., Any], where: object, array: object, stream: object) -> Transfer:
    _core.enter()
    target = _location(where)
    device = None if stream is not None or target == HOST else target
    operands = Operands([array], stream, device=device)
    return Transfer(operands.order, call(target, operands.view(0), *operands.order.ready()))


def prefetch_to(where: object, array: object, *, stream: object = None) -> None:
    """Migrates managed memory in stream order, and returns when it has arrived.

    It is a hint: where the device cannot take it, nothing changes.

    Args:
        where: "host", or a device as for `to_device`.
        array: An array in managed memory, or in any host memory if the device uses all of that.
        stream: As for `copy`.
    """
    _migrate_by(_core.prefetch_to, where, array, stream)


def prefetch_to_async(where: object, array: object, *, stream: object = None) -> Transfer:
    """Starts `prefetch_to`, and returns without waiting for the stream."""
    return _migrate_by(_core.prefetch_to_async, where, array, stream)


def advise(array: object, what: str, where: object = None) -> bool:
    """Tells the driver how an array's pages will be used, and returns whether it took the hint.

    Args:
        array: As for `prefetch_to`.
        what: The advice "read_mostly", "preferred_location" or "accessed_by"; or a recipe, which
            replaces all earlier advice: "host_writes_device_reads", "device_writes_host_polls",
            "keep_on_host" or "none".
        where: "host" or a device; for a recipe, the device. None is the current device.
    """
    _core.enter()
    index, place = _chosen(what, _ADVICE + _RECIPES, "The advice"), _location(where)
    view = Operands([array], None).view(0)
    if index < len(_ADVICE):
        return _core.advise(view, index, place)
    if place == HOST:
        raise ValueError("A recipe takes the device that uses the memory, not the host.")
    return _core.apply_recipe(view, index - len(_ADVICE), place)


def remove_advice(array: object, what: str, where: object = None) -> bool:
    """Takes back one kind of advice. The arguments are those of `advise`, without recipes."""
    _core.enter()
    index, place = _chosen(what, _ADVICE, "The advice"), _location(where)
    return _core.remove_advice(Operands([array], None).view(0), index, place)
