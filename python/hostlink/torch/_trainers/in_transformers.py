"""Has Transformers' `Trainer` write its checkpoints in the background.

The Trainer's own code runs, into a hidden folder. Its large files are left for later, and the
folder gets its name once all are on the disk.
"""

import functools
import os
import shutil
import sys
from collections.abc import Callable
from typing import Any, TypeVar

import torch

from ... import _core
from ..._base.messages import warn
from ..._base.patches import Function, Hooks, hooked
from .._residency.save_pretrained import safetensors_writers
from .background import Background
from .staging import StagedFiles, sync

_Trainer = TypeVar("_Trainer")

_HIDDEN, _STATE_FILE = ".hostlink-saving", "trainer_state.json"
_SAVE, _FINALIZE, _RUN_FOLDER = "_save_checkpoint", "_finalize_training", "_get_output_dir"
_UNKNOWN_FLAGS = ("is_deepspeed_enabled", "is_fsdp_enabled", "is_fsdp_xla_enabled")
_UNKNOWN_OPTIONS = ("push_to_hub", "save_on_each_node", "enable_jit_checkpoint")


def _obstacle_in(trainer: Any) -> str | None:
    utilities = sys.modules["transformers.trainer_utils"]
    has_all = all(hasattr(trainer, each) for each in (_SAVE, _FINALIZE, _RUN_FOLDER))
    if not (has_all and hasattr(utilities, "rotate_checkpoints")):
        return f"Transformers {sys.modules['transformers'].__version__}"
    if trainer.args.device.type not in ("cuda", "cpu"):
        return f"the device {trainer.args.device}"
    flags = [each for each in _UNKNOWN_FLAGS if getattr(trainer, each, False)]
    options = [each for each in _UNKNOWN_OPTIONS if getattr(trainer.args, each, False)]
    return next(iter(flags + options), None)


def _reads_the_folder(callback: Any) -> bool:
    """The loggers of Weights & Biases and MLflow do only if they are told to upload it."""
    kind, settings = type(callback), vars(callback)
    if kind.on_save is sys.modules["transformers.trainer_callback"].TrainerCallback.on_save:
        return False
    if kind.__module__.startswith("transformers.") and kind.__name__ == "WandbCallback":
        return bool(settings.get("_log_model", "checkpoint") == "checkpoint")
    if kind.__module__.startswith("transformers.") and kind.__name__ == "MLflowCallback":
        return bool(settings.get("_log_artifacts", True))
    return True


def _staging_hooks(staged: StagedFiles, folder: str, model: torch.nn.Module) -> Hooks:
    def own_path(path: object) -> str | None:
        whole = os.path.abspath(path) if isinstance(path, str | os.PathLike) else ""
        return whole if whole.startswith(folder + os.sep) else None

    def save_pickle(
        original: Function, obj: object, f: object, *args: object, **options: object
    ) -> None:
        if args or options.keys() - {"pickle_protocol"} or (path := own_path(f)) is None:
            original(obj, f, *args, **options)
        else:
            staged.add_pickle(obj, path, **options)

    def save_file(original: Function, tensors: Any, filename: object, metadata: Any = None) -> None:
        if (path := own_path(filename)) is None:
            original(tensors, filename, metadata=metadata)
        else:
            staged.add_safetensors(original, tensors, path, metadata)

    hooks: Hooks = dict.fromkeys(safetensors_writers(map(type, model.modules())), save_file)
    hooks[torch, "save"] = save_pickle
    return hooks


def _publish(draft: str, final: str) -> None:
    """A folder that is there already gets the files one by one, and the Trainer's state last."""
    for folder, _, names in os.walk(draft, topdown=False):
        for each in (*names, ""):
            sync(os.path.join(folder, each))
    if not os.path.exists(final):
        os.rename(draft, final)
    else:
        for name in sorted(os.listdir(draft), key=_STATE_FILE.__eq__):
            if os.path.isdir(old := os.path.join(final, name)):
                shutil.rmtree(old)
            os.replace(os.path.join(draft, name), old)
        sync(final)
    sync(os.path.dirname(final))


def _rotate(run: str, hidden: str, limit: int | None, best: str | None) -> None:
    """An old checkpoint loses its name before any of its files."""

    def hide(original: Function, path: str, **_: object) -> None:
        os.rename(path, os.path.join(hidden, f"old-{os.path.basename(path)}"))

    with hooked({(shutil, "rmtree"): hide}):
        sys.modules["transformers.trainer_utils"].rotate_checkpoints(
            output_dir=run, save_total_limit=limit, best_model_checkpoint=best, use_mtime=True
        )


class _Saves:
    """What stands in front of one trainer's methods."""

    def __init__(self, trainer: Any) -> None:
        self._trainer, self._background = trainer, Background()
        self._hidden: str | None = None
        self._has_told_of_callback = False

    def wrap_methods(self) -> None:
        wrappers: dict[str, Function] = {
            _SAVE: self._save,
            _RUN_FOLDER: lambda own, *args, **kwargs: self._hidden or own(*args, **kwargs),
            _FINALIZE: functools.partial(_after, self._finish_everywhere),
            "training_step": functools.partial(_after, self._background.poll),
            "train": self._train,
        }
        for name, wrapper in wrappers.items():
            own = getattr(self._trainer, name)
            vars(self._trainer)[name] = functools.wraps(own)(functools.partial(wrapper, own))

    def _finish_everywhere(self) -> None:
        self._background.finish()
        self._trainer.accelerator.wait_for_everyone()

    def _train(self, original: Function, *args: object, **kwargs: object) -> object:
        try:
            return original(*args, **kwargs)
        finally:
            self._background.finish()

    def _save(self, original: Function, model: torch.nn.Module, trial: object) -> None:
        trainer, state, staged = self._trainer, self._trainer.state, StagedFiles()
        run, writes = getattr(trainer, _RUN_FOLDER)(trial=trial), trainer.args.should_save
        name, hidden = (
            f"checkpoint-{state.global_step}",
            os.path.abspath(os.path.join(run, _HIDDEN)),
        )
        self._background.finish()
        if writes:
            shutil.rmtree(hidden, ignore_errors=True)  # What a killed run left.
        trainer.accelerator.wait_for_everyone()
        best = os.path.join(run, f"checkpoint-{state.best_global_step}")
        if state.best_global_step == state.global_step or os.path.exists(best):
            state.best_model_checkpoint = best
        best = state.best_model_checkpoint
        try:
            self._hidden = hidden
            with hooked(_staging_hooks(staged, hidden, trainer.model) if writes else {}):
                original(model, trial)
        finally:
            self._hidden, state.best_model_checkpoint = None, best
        if writes:
            state.save_to_json(os.path.join(hidden, name, _STATE_FILE))
            staged.take_snapshot()
        trainer.accelerator.wait_for_everyone()  # Each rank has written its random state.
        final, limit = os.path.join(os.path.dirname(hidden), name), trainer.args.save_total_limit

        def write() -> None:
            try:
                staged.write()
                _publish(os.path.join(hidden, name), final)
                _rotate(os.path.dirname(hidden), hidden, limit, best and os.path.abspath(best))
            finally:
                shutil.rmtree(hidden, ignore_errors=True)

        if writes:
            self._background.add(final, write, staged.discard)
        self._wait_for_readers()

    def _wait_for_readers(self) -> None:
        trainer = self._trainer
        readers = list(filter(_reads_the_folder, trainer.callback_handler.callbacks))
        if readers and not self._has_told_of_callback:
            self._has_told_of_callback = True
            warn(
                f"{type(readers[0]).__name__}.on_save may read the checkpoint, so training waits "
                "for each to be written."
            )
        count = len(readers)
        if trainer.args.world_size > 1:  # The ranks may have different callbacks.
            own = torch.tensor(count, device=trainer.args.device)
            count = int(trainer.accelerator.reduce(own, "sum"))
        if count or not trainer.is_in_train:
            self._finish_everywhere()


def _after(first: Callable[[], None], then: Function, *args: object, **kwargs: object) -> object:
    first()
    return then(*args, **kwargs)


def background_checkpoints(trainer: _Trainer) -> _Trainer:
    """Has Transformers' `Trainer` take a snapshot at each save, and train while it is written.

    The files are the Trainer's own, so a run resumes without hostlink. A `checkpoint-N` appears
    only when it is whole. `train` returns after the last save, and raises a failed one at the next
    step. With DeepSpeed, FSDP or `push_to_hub`, the Trainer saves in its own way, and this warns.

    Returns the trainer, which is changed in place. A second call does nothing.
    """
    base = getattr(sys.modules.get("transformers.trainer"), "Trainer", ())
    if not isinstance(trainer, base):
        raise TypeError(f"Give a transformers.Trainer, not a {type(trainer).__name__}.")
    _core.enter()
    if "_hostlink_saves" not in vars(trainer):
        saves = vars(trainer)["_hostlink_saves"] = _Saves(trainer)
        if obstacle := _obstacle_in(trainer):
            warn(f"The Trainer saves in its own way, since hostlink does not know {obstacle}.")
        else:
            saves.wrap_methods()
    return trainer
