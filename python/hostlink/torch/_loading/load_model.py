"""Loads a file into a model. `load_state_dict` runs as ever, over weights that are in place."""

import contextlib
import functools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn
from torch.utils.hooks import RemovableHandle

from ... import _core
from ..._arrays.entry import Entry
from ..._arrays.streams import HOST
from ..._arrays.torch_gpu import GPU
from ..._arrays.torch_tensors import describe, stored_record
from ..._base.arguments import Path
from ..._files.file import open_tensors
from ..._files.new_arrays import NewArrays
from ..._transfer.copy import copy
from .._compat import modules
from .._inventory import Inventory, places_in
from .._matching import entries_of, identity_of, is_dense, match, view_or_none
from .conversions import converts_as_pytorch

Tensors = dict[str, torch.Tensor]


def _saved_tensors(module: nn.Module, prefix: str) -> Tensors:
    return {place.name: tensor for place, tensor in places_in(module, prefix) if place.is_saved}


def _takes(tensor: torch.Tensor, entry: _core.View) -> bool:
    """Whether reading the entry into the tensor is what `copy_` would do."""
    if view_or_none(tensor) is None or tensor.is_conj() or tensor.is_neg():
        return False
    same_shape = tuple(tensor.shape) == entry.shape
    return same_shape and converts_as_pytorch(entry, tensor.dtype) and is_dense(tensor)


def _apart(tensors: Tensors, entries: dict[str, _core.View]) -> Tensors:
    """Those that can be read in place, in any order. PyTorch copies the others in its own."""
    identities = {key: identity_of(each) for key, each in tensors.items()}
    views = {identities[key]: view for key, each in tensors.items() if (view := view_or_none(each))}
    distinct = list(views)
    left = {distinct[at] for group in _core.overlap_groups(list(views.values())) for at in group}
    left |= {identities[key] for key, each in tensors.items() if not _takes(each, entries[key])}
    return {key: each for key, each in tensors.items() if identities[key] not in left}


def _read_into(tensors: Tensors, entries: dict[str, _core.View]) -> None:
    """One transfer for each device. Of tied names the last counts, as for `load_state_dict`."""
    by_device: dict[int, list[str]] = {}
    for key in {identity_of(each): key for key, each in tensors.items()}.values():
        by_device.setdefault(GPU.device_of(tensors[key]), []).append(key)
    for device, keys in by_device.items():
        dst, src = [tensors[key].detach() for key in keys], [entries[key] for key in keys]
        if device == HOST:
            _core.read_on_host([describe(each) for each in dst], src)
        else:
            copy(dst, [Entry(each) for each in src], convert=True)


@dataclass
class _Run:
    """Modules that `load_state_dict` visits in a row, with none of the model's code in between."""

    modules: dict[str, nn.Module] = field(default_factory=dict)
    values: Tensors | None = None


class _Load:
    """Reads each run when `load_state_dict` comes to it, so that a hook sees what it always would.

    A weight that was read in place is then its own value in the state, whose copy is no work.
    """

    def __init__(self, model: nn.Module, file: _core.TensorFile) -> None:
        self._file, self._entries = file, entries_of(file)
        self._runs: dict[str, _Run] = {}
        self._open_run = _Run()
        self._own_ways: list[str] = []
        """The prefixes under which the model's code sees the values, which must then be real."""
        overridden = (
            getattr(model.load_state_dict, "__func__", None) is not torch.nn.Module.load_state_dict
        )
        if overridden or torch.__future__.get_swap_module_params_on_conversion():
            self._own_ways.append("")
        else:
            self._visit(model, "")

    def _visit(self, module: nn.Module, prefix: str) -> None:
        if modules.loads_its_own_way(module):
            self._own_ways.append(prefix)
            self._open_run = _Run()
            return
        self._runs[prefix] = self._open_run
        self._open_run.modules[prefix] = module
        if prefix + modules.EXTRA_STATE in self._entries:
            self._open_run = _Run()
        for name, child in modules.children_of(module).items():
            self._visit(child, f"{prefix}{name}.")
        if modules.has_hooks_after_loading(module):
            self._open_run = _Run()

    def _on_host(self, names: list[str]) -> Tensors:
        return NewArrays("cpu", "torch").tensors(self._file, names) if names else {}

    def state(self) -> dict[str, torch.Tensor | None]:
        """Has every name of the file, and None for each value that a run reads or nothing takes."""
        own_ways = tuple(self._own_ways)
        seen = [key for key in self._entries if key.startswith(own_ways)]
        seen += [key for key in self._entries if key.rpartition(".")[2] == modules.EXTRA_STATE]
        return dict.fromkeys(self._entries) | self._on_host(seen)

    def _read(self, run: _Run) -> Tensors:
        """Leaves out the weights that are in the store, which `_supply` reads one at a time."""
        tensors = {
            key: tensor
            for prefix, module in run.modules.items()
            for key, tensor in _saved_tensors(module, prefix).items()
            if key in self._entries and stored_record(tensor) is None
        }
        in_place = _apart(tensors, self._entries)
        values = self._on_host([key for key in tensors if key not in in_place])
        _read_into(in_place, self._entries)
        return values | in_place

    def _supply(self, module: nn.Module, state: dict[str, object], prefix: str, *_: object) -> None:
        run = self._runs.get(prefix)
        if run is not None and run.values is None:
            run.values = self._read(run)
        known = run.values if run is not None and run.values else {}
        for key in _saved_tensors(module, prefix):
            if key in state and state[key] is None:
                state[key] = known[key] if key in known else self._on_host([key])[key]

    def hooks(self) -> Iterator[RemovableHandle]:
        """Registers them, and gives their handles."""
        visited = {id(run.modules[key]): run.modules[key] for key, run in self._runs.items()}
        for module in visited.values():
            hook = functools.partial(self._supply, module)
            yield modules.register_hook_before_loading(module, hook)


def _excuse_ties(model: nn.Module, keys: Any) -> None:
    """A weight is not missing if loading another has filled it."""
    if not keys.missing_keys:
        return
    weights, missing = Inventory(model).weights, set(keys.missing_keys)
    names = {place.name for each in weights for place in each.places if place.is_saved}
    unfilled = match(weights, names - missing).missing
    names -= {place.name for each in unfilled for place in each.places}
    keys.missing_keys[:] = [key for key in keys.missing_keys if key not in names]


def load_model(
    model: nn.Module, path: Path, *, strict: bool = True, variant: str | None = None
) -> Any:
    """Does what `model.load_state_dict(safetensors.torch.load_file(path), strict)` does.

    The weights are read straight into the model, so the GPU holds no second copy. A module that has
    a hook before loading, or loads in its own way, gets its values on the host, and PyTorch copies
    them. The file needs only one of two tied weights.

    Args:
        model: nn.Module `torch.nn.Module`, on GPUs or the host.
        path: A safetensors file, a shard index, a model's folder or an .npz file.
        strict: Whether a missing or an unexpected key is an error.
        variant: As for `hostlink.open`.

    Returns:
        The `missing_keys` and `unexpected_keys`, as `load_state_dict` does.

    Raises:
        RuntimeError: Keys or shapes do not match. As in PyTorch, the others have been loaded,
            unless the model is parked or offloaded: then it is as it was.
        ValueError: The file is malformed.
        OSError: It cannot be read.
    """
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"model is {type(model).__name__}, but must be a torch.nn.Module.")
    load = _Load(model, open_tensors(path, variant=variant))
    with contextlib.ExitStack() as handles:
        for handle in load.hooks():
            handles.enter_context(handle)
        # A scripted module hides its own methods for hooks.
        handles.enter_context(
            torch.nn.Module.register_load_state_dict_post_hook(model, _excuse_ties)
        )
        return model.load_state_dict(load.state(), strict=strict)
