"""Finds the values for a model's weights in a checkpoint's files."""

import itertools
import os
from typing import NoReturn

import torch
from torch import nn

from ... import _core
from ..._arrays.torch_tensors import describe, from_torch
from ..._base import dtypes
from ..._base.arguments import Path
from ..._base.error import Error
from ..._base.messages import quoted, shown, some_of, warn
from ..._files.file import open_tensors
from .._inventory import Inventory, listed
from .._loading.pretrained.libraries import library_of
from .._matching import entries_of, identity_of, match
from .._residency.streamer import WeightStreamer
from .off_the_gpu import OffTheGpu
from .weights import Weight, entries_in, is_plain

Sources = dict[Weight, _core.View]
"""The values of each weight that a checkpoint has: in a file, in the store or on the device."""


def _check(tensor: torch.Tensor, name: str, entry: _core.View, path: str) -> None:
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


def _refuse_tie(one: str, other: str, path: str) -> NoReturn:
    raise ValueError(
        f"The model ties {quoted(other)} to {quoted(one)}, and they differ in {path}. "
        "Give each a parameter of its own before offload, as from_pretrained does."
    )


def _check_ties(weight: Weight, stored: dict[str, _core.View], path: str) -> None:
    names = [place.name for entry in weight.entries for place in entry.places if place.is_saved]
    for one, other in itertools.pairwise(name for name in names if name in stored):
        if not _core.same_in_files(stored[one], stored[other]):
            _refuse_tie(one, other, path)


def _by_name(file: _core.TensorFile, weights: list[Weight]) -> Sources:
    """Checks a file against a model. Only tied weights that it has twice are read."""
    path, stored = shown(file.path), entries_of(file)
    found = match(entries_in(weights), stored)
    for entry, name in found.sources.items():
        _check(entry.tensor, name, stored[name], path)
    sources = {
        weight: stored[found.sources[entry]]
        for weight in weights
        for entry in weight.entries
        if entry in found.sources
    }
    lacking = entries_in(each for each in weights if each not in sources)
    extras = some_of([quoted(name) for name in found.unexpected])
    if missing := [entry for entry in lacking if entry.is_saved]:
        hint = (
            f"It has {extras}, which the model lacks." if extras else "Tie any tied weights first."
        )
        raise ValueError(f"{path} lacks {listed(missing)}. {hint}")
    if empty := [entry for entry in lacking if entry.tensor.is_meta]:
        raise ValueError(
            f"No checkpoint holds the buffer {listed(empty)}, which is on the meta device and has "
            "no values. Build the model with only its parameters there, as accelerate's "
            "init_empty_weights does."
        )
    for weight in sources:
        _check_ties(weight, stored, path)
    if extras:
        warn(f"hostlink left out {extras} of {path}, which the model lacks.")
    return sources


def _by_library(
    model: nn.Module, folder: Path, weights: list[Weight], loader: OffTheGpu, refusal: Exception
) -> Sources:
    """What the model's own `from_pretrained` makes of the folder, with its renaming and fusing."""
    is_transformers = library_of(type(model)) == "transformers"
    types = (
        {"config": model.config, "dtype": model.dtype}
        if is_transformers
        else {"torch_dtype": model.dtype}
    )
    try:
        twin, outcome = loader.load(type(model), folder, types | {"output_loading_info": True})
    except (OSError, RuntimeError, ValueError) as failure:
        if isinstance(failure, Error):
            raise
        raise refusal from failure
    if outcome["missing_keys"]:
        raise refusal
    loaded = {at.name: entry.tensor for entry in Inventory(twin).weights for at in entry.places}
    sources = {}
    for weight in weights:
        places = [at for entry in weight.entries for at in entry.places]
        if not (weight.tensor.is_meta or any(at.is_saved for at in places)):
            continue
        found = {at.name: loaded[at.name] for at in places if at.name in loaded}
        if not found or any(each.shape != weight.tensor.shape for each in found.values()):
            raise refusal
        for one, other in itertools.pairwise(found):
            if identity_of(found[one]) != identity_of(found[other]):
                _refuse_tie(one, other, shown(os.fspath(folder)))
        sources[weight] = describe(found.popitem()[1].detach())
    return sources


def sources_for(
    model: nn.Module,
    checkpoint: Path,
    weights: list[Weight],
    budget: int | None,
    streamer: WeightStreamer,
) -> Sources:
    """Raises, with nothing changed, unless the checkpoint has every weight that needs values."""
    stored = open_tensors(checkpoint)
    try:
        return _by_name(stored, weights)
    except (TypeError, ValueError) as refusal:
        is_usual = all(is_plain(entry.tensor) for entry in entries_in(weights))
        if not (is_usual and library_of(type(model)) and os.path.isdir(checkpoint)):
            raise
        return _by_library(model, checkpoint, weights, OffTheGpu(budget, streamer), refusal)
