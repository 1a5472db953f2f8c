"""Has Lightning write the files of its `ModelCheckpoint` in the background.

Lightning tells a plug-in of saves and removals alone. So a few of its methods are wrapped, by which
it looks for a file, links to one, begins a step and ends training. Other plug-ins pass through.
"""

import contextlib
import contextvars
import fcntl
import functools
import glob
import importlib
import os
import shutil
import sys
from typing import Any

from ... import _core
from ..._base.messages import warn
from ..._base.patches import Function, wrap_for_good
from .background import Background
from .staging import StagedFiles, sync

_PACKAGES = ("lightning.pytorch", "pytorch_lightning")
_DRAFT_ENDING = ".hostlink-saving"

_may_go_on = contextvars.ContextVar("hostlink_may_go_on", default=False)
"""Set while a `ModelCheckpoint` saves. Any other caller may read its file at once."""


def _local_path(path: object) -> str | None:
    name = os.fspath(path) if isinstance(path, os.PathLike) else str(path)
    return None if "://" in name else os.path.abspath(name)


def _draft_of(path: str) -> str:
    folder, name = os.path.split(path)
    return os.path.join(folder, f".{name}.{os.getpid()}{_DRAFT_ENDING}")


def _clear_drafts(folder: str) -> None:
    """Those of killed runs. A save that is running has a lock on its own."""
    for each in glob.glob(f"{glob.escape(folder)}/.*{_DRAFT_ENDING}"):
        with contextlib.suppress(OSError), open(each, "r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            os.unlink(each)


def _write(staged: StagedFiles, draft: str, path: str) -> None:
    os.makedirs(folder := os.path.dirname(path), exist_ok=True)
    _clear_drafts(folder)
    try:
        with open(draft, "wb") as held:
            with contextlib.suppress(OSError):  # Not every file system has locks.
                fcntl.flock(held, fcntl.LOCK_EX)
            staged.write()
            os.replace(draft, path)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(draft)
    sync(folder)


def _link(target: str, path: str) -> None:
    """The old link stays until the new one has a whole file to point to."""
    draft = _draft_of(path)
    try:
        os.symlink(os.path.relpath(target, os.path.dirname(path)), draft)
    except OSError:
        shutil.copy(target, draft)
    os.replace(draft, path)
    sync(os.path.dirname(path))


class LightningCheckpointIO:
    """A plug-in for Lightning's `Trainer`, which trains on while its checkpoints are written.

    The files are Lightning's own, and each appears only when it is whole. `fit` returns after the
    last save, and raises a failed one at the next step. A save that no `ModelCheckpoint` asked for
    ends before its call returns.
    """

    __module__ = "hostlink.torch"

    def __init__(self) -> None:
        packages = [each for each in _PACKAGES if each in sys.modules]
        if not packages:
            raise ImportError("Import lightning or pytorch_lightning before making this plug-in.")
        for each in packages:
            plugins = importlib.import_module(f"{each}.plugins.io")
            plugins.CheckpointIO.register(LightningCheckpointIO)
            _wrap_methods(each)
        self._usual, self._background = plugins.TorchCheckpointIO(), Background()
        self._held_removals: list[object] = []

    def __reduce__(self) -> tuple[type["LightningCheckpointIO"], tuple[()]]:
        return type(self), ()

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: object, storage_options: object = None
    ) -> None:
        # `save_last` follows another save at once, and need not wait for that.
        self._background.finish(spared_saves=1)
        if (local := _local_path(path)) is None or storage_options is not None:
            self._background.finish()
            self._usual.save_checkpoint(checkpoint, path, storage_options)
            return
        _core.enter()
        staged, target = StagedFiles(), os.path.realpath(local)
        staged.add_pickle(checkpoint, draft := _draft_of(target))
        staged.take_snapshot()
        self._background.add(
            local, functools.partial(_write, staged, draft, target), staged.discard
        )
        if not _may_go_on.get():
            self._background.finish()

    def load_checkpoint(self, path: object, *args: object, **kwargs: object) -> Any:
        self._background.finish()
        return self._usual.load_checkpoint(path, *args, **kwargs)

    def remove_checkpoint(self, path: object) -> None:
        """Does so once the saves before it have succeeded."""
        local = _local_path(path) or str(path)
        self._background.add(local, functools.partial(self._usual.remove_checkpoint, local))

    def _release_removals(self) -> None:
        while self._held_removals:
            self.remove_checkpoint(self._held_removals.pop(0))

    def teardown(self) -> None:
        """Waits for the saves so far."""
        self._release_removals()
        self._background.finish()


def _plugin_of(strategy: Any) -> LightningCheckpointIO | None:
    plugin = strategy.checkpoint_io
    return plugin if isinstance(plugin, LightningCheckpointIO) else None


def _save(original: Function, *args: object, **kwargs: object) -> object:
    context = contextvars.copy_context()
    context.run(_may_go_on.set, True)
    return context.run(original, *args, **kwargs)


def _file_exists(original: Function, callback: object, filepath: object, trainer: Any) -> object:
    if plugin := _plugin_of(trainer.strategy):
        plugin._background.finish(path=_local_path(filepath) or str(filepath))
    return original(callback, filepath, trainer)


def _remove(original: Function, callback: Any, trainer: Any, filepath: object) -> None:
    """Lightning removes the old file before it moves `last.ckpt`, which a kill leaves dangling."""
    plugin = _plugin_of(trainer.strategy)
    if plugin and trainer.is_global_zero and callback.save_last == "link":
        plugin._held_removals.append(filepath)
    else:
        original(callback, trainer, filepath)


def _link_checkpoint(original: Function, *args: Any) -> None:
    """It is a static method, which is called on a callback or on its class."""
    trainer, target, path = args[-3:]
    plugin, target, path = _plugin_of(trainer.strategy), _local_path(target), _local_path(path)
    if plugin is None or path is None or target is None:
        original(*args[-3:])
    elif trainer.is_global_zero and target != path:
        plugin._background.add(path, functools.partial(_link, target, path))
        plugin._release_removals()


def _begin_step(original: Function, strategy: object, *args: object, **kwargs: object) -> object:
    if plugin := _plugin_of(strategy):
        plugin._release_removals()
        plugin._background.poll()
    return original(strategy, *args, **kwargs)


def _end_training(original: Function, strategy: Any) -> object:
    """Any rank may read the last checkpoint next."""
    if plugin := _plugin_of(strategy):
        plugin.teardown()
        strategy.barrier()
    return original(strategy)


@functools.cache
def _wrap_methods(package: str) -> None:
    callback = importlib.import_module(f"{package}.callbacks").ModelCheckpoint
    strategy = importlib.import_module(f"{package}.strategies").Strategy
    wrappers: dict[tuple[type, str], Function] = {
        (callback, "file_exists"): _file_exists,
        (callback, "_link_checkpoint"): _link_checkpoint,
        (callback, "_remove_checkpoint"): _remove,
        (strategy, "on_train_batch_start"): _begin_step,
        (strategy, "on_train_end"): _end_training,
        (callback, "_save_checkpoint"): _save,
    }
    if not all(name in vars(owner) for owner, name in wrappers):
        warn("hostlink does not know this release of Lightning, so training waits for each save.")
        return
    for place, wrapper in wrappers.items():
        wrap_for_good(*place, wrapper)
