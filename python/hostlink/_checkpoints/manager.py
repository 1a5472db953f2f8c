"""A training run's numbered checkpoints."""

import operator
import os
import pathlib
from typing import Any, SupportsIndex

from .. import _core
from .._base.arguments import Path, Progress
from .._files.saving import Saving
from .calls import load_checkpoint, save_later, save_now


def _number(value: SupportsIndex, name: str, least: int = 0) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} is {type(value).__name__}. Give a whole number.")
    if not least <= (number := operator.index(value)) < 2**63:
        raise ValueError(f"{name} is {number}, but must be at least {least} and under 2**63.")
    return number


class CheckpointManager:
    """Keeps the latest steps of a run, each as a checkpoint in a folder of its own.

    A step is removed only after a later one is whole and on the disk, and only the files that its
    save wrote are. The calls that read first wait for this process's save to the run.

    Args:
        folder: The first save creates it.
        keep: How many steps stay, beside those that are kept for good. None keeps all.
    """

    __module__ = "hostlink"

    def __init__(self, folder: Path, keep: int | None = None) -> None:
        self._arguments = (
            os.path.abspath(folder),
            None if keep is None else _number(keep, "keep", 1),
        )
        self._native = _core.CheckpointManager(os.fsencode(folder), self._arguments[1])

    def __reduce__(self) -> tuple[type["CheckpointManager"], tuple[object, ...]]:
        return type(self), self._arguments

    def steps(self) -> list[int]:
        """In rising order. A step whose save was killed or failed is not among them."""
        return self._native.steps()

    def folder_of(self, step: int) -> pathlib.Path:
        """The step's checkpoint, for `open_checkpoint`."""
        return pathlib.Path(self._native.folder_of(_number(step, "step")))

    def save(
        self,
        step: int,
        state: object,
        *,
        for_good: bool = False,
        shard_size: int | str | None = None,
        stream: object = None,
        progress: Progress = None,
    ) -> None:
        """As `save_checkpoint`. Then the steps before this one go, apart from the last `keep - 1`.

        Args:
            for_good: Whether no later save is to remove this step.
        """
        place = self._native, _number(step, "step"), bool(for_good)
        save_now(place, state, shard_size, stream, progress)

    def save_async(
        self,
        step: int,
        state: object,
        *,
        for_good: bool = False,
        shard_size: int | str | None = None,
        device_budget: int | str = 0,
        stream: object = None,
    ) -> Saving:
        """As `save`, in the background as `save_checkpoint_async` is."""
        place = self._native, _number(step, "step"), bool(for_good)
        return save_later(place, state, shard_size, device_budget, stream)

    def keep_for_good(self, step: int) -> None:
        """No later save removes this step. Raises `FileNotFoundError` if the run lacks it."""
        self._native.keep_for_good(_number(step, "step"))

    def load(
        self,
        step: int | None = None,
        into: object = None,
        *,
        device: object = None,
        strict: bool = True,
        stream: object = None,
        progress: Progress = None,
    ) -> Any:
        """As `load_checkpoint`, of the latest step unless one is given.

        Raises:
            FileNotFoundError: The run has no such step, or none at all.
            ValueError: The step is damaged. The message names the latest step that is whole.
        """
        number = self._native.latest() if step is None else _number(step, "step")
        folder = self.folder_of(number)
        try:
            return load_checkpoint(
                folder, device=device, into=into, strict=strict, stream=stream, progress=progress
            )
        except (ValueError, FileNotFoundError):
            self._native.require_whole(number)
            raise
