"""Matches a model with the file that it is to stream from."""

from ... import _core
from ..._arrays.torch import from_torch
from ..._base import dtypes
from ..._base.messages import quoted, shown, some_of, warn
from ..._files.file import Path, open_tensors
from .slots import Slot, is_plain, listed


def _check(slot: Slot, name: str, entry: _core.View, path: str) -> None:
    tensor = slot.tensor
    if not is_plain(tensor):
        raise TypeError(
            f"{quoted(name)} is a {type(tensor).__name__}, and only plain tensors can be read from "
            "a file. Load the model, and offload it without weights."
        )
    if entry.shape != tuple(tensor.shape):
        raise ValueError(
            f"{quoted(name)} has the shape {entry.shape} in {path}, and {tuple(tensor.shape)} in "
            "the model."
        )
    if entry.dtype != from_torch(tensor.dtype):
        raise TypeError(
            f"{quoted(name)} is {dtypes.NAMES[entry.dtype]} in {path}, and {tensor.dtype} in the "
            "model. Weights stream as they are stored, so build the model in the file's type."
        )


def entries_for(slots: list[Slot], weights: Path) -> dict[Slot, _core.View]:
    """The file's entry for each slot that takes its values from there. Nothing is read."""
    file = open_tensors(weights)
    path, unused = shown(file.path), dict.fromkeys(file.names())
    entries: dict[Slot, _core.View] = {}
    for slot in slots:
        # Of tied names the last one counts, as it does for `load_state_dict`.
        for name in slot.names if slot.is_saved or slot.tensor.is_meta else ():
            if (entry := file.find(name.encode())) is not None:
                _check(slot, name, entry, path)
                entries[slot] = entry
                unused.pop(name, None)
    extras = some_of([quoted(name) for name in unused])
    if missing := [slot for slot in slots if slot.is_saved and slot not in entries]:
        hint = (
            f"It has {extras}, which the model lacks." if unused else "Tie any tied weights first."
        )
        raise ValueError(f"{path} lacks {listed(missing)}. {hint}")
    if empty := [slot for slot in slots if slot.tensor.is_meta and slot not in entries]:
        raise ValueError(
            f"No checkpoint holds the buffer {listed(empty)}, which is on the meta device and has "
            "no values. Build the model with only its parameters there, as accelerate's "
            "init_empty_weights does."
        )
    if unused:
        warn(f"hostlink left out {extras} of {path}, which the model lacks.")
    return entries
