"""Giving a model's GPU memory back until it is needed."""

from collections import defaultdict
from typing import NoReturn

from .. import _core
from .._arrays.streams import HOST
from .._arrays.torch import FRAMEWORK
from .._arrays.torch_gpu import GPU
from .._base.arguments import AUTOMATIC, PAGEABLE, parse_memory
from .._base.background import drop_in_background
from .._base.messages import path_text, some_of, warn
from ._compat.tensors import without_torch_function
from ._inventory import Inventory, Role, StorageEntry, may_hold_tensors
from ._residency import parking
from ._residency.guards import Owner, allow_calls
from ._residency.module_calls import prepare_classes
from ._residency.record import refuse_capture


class Parked:
    """What `park` has taken off the GPU. As a context manager, it resumes when the block ends.

    Dropping it resumes nothing and loses nothing: the values live as long as their tensors, and
    parking those again gives another handle.
    """

    __module__ = "hostlink.torch"

    def __init__(self, held: list[parking.Held], owners: list[Owner], keep: bool) -> None:
        self._held, self._owners, self._keep = held, owners, keep
        self._nbytes = sum(each.record.nbytes for each in held)
        self._held_bytes = _core.usage_of([each.record.stored for each in held])[0]

    @property
    def nbytes(self) -> int:
        """The device memory that the parked tensors had."""
        return self._nbytes

    @property
    def held_bytes(self) -> int:
        """The host memory that they take while they are parked."""
        return self._held_bytes

    def resume(self, *, unchanged: bool | None = None) -> None:
        """Brings the same tensors back, and returns when they have their values.

        A second call does nothing.

        Args:
            unchanged: Whether to keep the host's copy for the next park. None is as `park` was
                told.

        Raises:
            torch.OutOfMemoryError: The GPU has no room. Everything is still parked, as it is after
                Ctrl-C, and the call can be made again.
        """
        _core.enter()
        refuse_capture("parked or resumed")
        # Another handle may have resumed some, whose values have moved on since.
        self._held = [each for each in self._held if not each.record.is_resident]
        with without_torch_function():
            parking.refill(self._held, self._keep if unchanged is None else bool(unchanged))
        allow_calls(self._owners)
        stored = [each.record.stored for each in self._held]
        self._held, self._owners = [], []
        held_bytes, pinned_bytes = _core.usage_of(stored)
        if not pinned_bytes:  # Unpinning stalls other threads' CUDA calls.
            drop_in_background(stored, held_bytes)

    def __enter__(self) -> "Parked":
        return self

    def __exit__(self, *exception: object) -> None:
        self.resume()

    def __reduce__(self) -> NoReturn:
        raise TypeError("A parked model lives in this process alone. Resume it, and save it.")


def _movable_by_device(inventory: Inventory) -> dict[int, list[StorageEntry]]:
    """The storages to park. A warning names the device arrays that must stay."""
    groups, left = defaultdict(list), []
    for entry in inventory.storages:
        if entry.device == HOST or all(user.role is Role.ATTRIBUTE for user in entry.users):
            continue
        if entry.storage.resizable():
            groups[entry.device].append(entry)
        else:
            left.append(path_text(entry.users[0].path))
    if left := inventory.unreachable + left:
        warn(
            f"hostlink did not park {some_of(left)}. It parks tensors in PyTorch's own memory, "
            "within modules, optimizers, dicts, lists and dataclasses."
        )
    return groups


def park(
    *things: object, unchanged: bool = False, memory: str = "auto", pack: bool = True
) -> Parked:
    """Moves tensors' values to the host, and gives their GPU memory back to the device.

    It first waits for the work on their devices. Until `resume`, computing with them raises, and
    their values can still be saved, copied and replaced. What is parked already is not moved again,
    and the new handle resumes it too.

    Args:
        things: Modules, with their parameters, gradients and buffers; optimizers, with their
            state; tensors; and any nesting of containers. Tensors on the host are left alone.
        unchanged: Has `resume` keep the host's copy, so that the next park moves nothing. A tensor
            whose version or sum has changed meanwhile is copied again.
        memory: As for `hostlink.stash`, but "auto" pins only a copy that is to be kept.
        pack: As for `hostlink.stash`.

    Raises:
        TypeError: Something is none of those.
        hostlink.Error: The host has too little memory. Nothing has been parked.
    """
    _core.enter()
    kind = parse_memory(memory, auto=AUTOMATIC if unchanged else PAGEABLE)
    for each in things:
        if each is not None and not may_hold_tensors(each):
            raise TypeError(
                f"{type(each).__name__} cannot be parked. Give modules, optimizers, tensors, "
                "or containers of them."
            )
    refuse_capture("parked or resumed")
    inventory, held = Inventory(*things), list[parking.Held]()
    groups = _movable_by_device(inventory)
    owners: list[Owner] = [*inventory.modules, *inventory.optimizers]
    prepare_classes(inventory.modules)
    FRAMEWORK.release_cache()  # Packing needs a little room.
    with without_torch_function():
        for device, group in groups.items():
            GPU.synchronize(device)  # Any stream may be using the tensors.
            held += parking.store_values(group, device, kind, bool(pack))
        handle = Parked(held, owners, bool(unchanged))
        parking.vacate(held, owners)
    parking.release_device_memory()
    return handle
