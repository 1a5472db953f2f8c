from typing import Any, NoReturn

from .. import _core
from .._arrays.torch import FRAMEWORK
from .._base.background import drop_in_background
from .._base.messages import path_text, some_of, warn
from .._stash.stash import parse_memory
from . import _guards, _storages
from ._contents import Contents, Used
from ._storages import HostCopy, by_device


class Parked:
    """What `park` has taken off the GPU. As a context manager, it resumes when the block ends.

    Dropping it resumes nothing and loses nothing: the values live as long as their tensors, and
    parking those again gives another handle.
    """

    __module__ = "hostlink.torch"

    def __init__(self, pairs: list[tuple[Used, HostCopy]], owners: list[Any], keep: bool) -> None:
        self._pairs, self._owners, self._keep = pairs, owners, keep
        self._nbytes = sum(copy.form.nbytes for _, copy in pairs)
        self._held_bytes = sum(each.held_bytes for each in {copy.stash for _, copy in pairs})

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
        _guards.refuse_capture("parked or resumed")
        # Another handle may have resumed some, whose values have moved on since.
        self._pairs = [pair for pair in self._pairs if pair[1].parked or pair[1].guards]
        with _guards.lifted():
            _storages.refill([used for used, copy in self._pairs if copy.parked])
            _core.trim_device()
            _storages.reinstate(self._pairs, self._keep if unchanged is None else bool(unchanged))
        _guards.allow_calls(self._owners)
        stashes = list({copy.stash for _, copy in self._pairs})
        self._pairs, self._owners = [], []
        if not any(each.pinned for each in stashes):  # Unpinning stalls other threads' CUDA calls.
            drop_in_background(stashes, sum(each.held_bytes for each in stashes))

    def __enter__(self) -> "Parked":
        return self

    def __exit__(self, *exception: object) -> None:
        self.resume()

    def __reduce__(self) -> NoReturn:
        raise TypeError("A parked model lives in this process alone. Resume it, and save it.")


def park(*things: Any, unchanged: bool = False, memory: str = "auto", pack: bool = True) -> Parked:
    """Moves tensors' values to the host, and gives their GPU memory back to the device.

    It first waits for the work on their devices. Until `resume`, using them raises. What is parked
    already is not moved again, and the new handle resumes it too.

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
    kind = parse_memory(memory) or parse_memory("auto" if unchanged else "pageable")
    _guards.refuse_capture("parked or resumed")
    with _guards.lifted():
        contents = Contents(things, _storages.is_parked)
        movable = [used for used in contents.used if FRAMEWORK.can_vacate(used.storage)]
        fixed = [used for used in contents.used if not FRAMEWORK.can_vacate(used.storage)]
        if left := contents.left + [path_text(used.path) for used in fixed]:
            warn(
                f"hostlink did not park {some_of(left)}. It parks tensors in PyTorch's own memory, "
                "within modules, optimizers, dicts, lists and dataclasses."
            )
        pairs: list[tuple[Used, HostCopy]] = []
        FRAMEWORK.release_cache()  # Packing needs a little room.
        for device, group in by_device(movable).items():
            FRAMEWORK.synchronize(device)  # Any stream may be using the tensors.
            pairs += zip(
                group, _storages.copy_to_host(group, device, kind, bool(pack)), strict=True
            )
        owners = contents.modules + contents.optimizers
        _guards.guard_calls(owners)
        _storages.vacate(pairs)
    _storages.release_device_memory()
    return Parked(pairs, owners, bool(unchanged))
