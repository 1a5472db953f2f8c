"""Loads a file into a model. `load_state_dict` runs as ever, over weights that are in place."""

import contextlib
import functools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.nn.modules.batchnorm import _NormBase
from torch.nn.modules.instancenorm import _InstanceNorm

from ... import _core
from ..._arrays.entry import Entry
from ..._arrays.streams import HOST
from ..._arrays.torch import FRAMEWORK, PLAIN, axis_order, describe
from ..._files.file import Path, open_tensors
from ..._files.new_arrays import NewArrays
from ..._transfer.copy import copy
from .._stored import converts_as_pytorch, entries_of

_PLAIN_LOADERS = [
    each._load_from_state_dict for each in (torch.nn.Module, _NormBase, _InstanceNorm)
]
"""Those that look at no value before they copy it."""


def _loads_its_own_way(module: Any) -> bool:
    loader = getattr(module._load_from_state_dict, "__func__", None)
    return bool(module._load_state_dict_pre_hooks) or loader not in _PLAIN_LOADERS


def _own_tensors(module: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    for name, tensor in (*module._parameters.items(), *module._buffers.items()):
        if tensor is not None and name not in module._non_persistent_buffers_set:
            yield prefix + name, tensor


def _has_memory(tensor: Any) -> bool:
    if type(tensor) not in PLAIN or tensor.layout is not torch.strided:
        return False
    return bool(tensor.is_cpu or tensor.is_cuda) and not (tensor.is_nested or tensor.is_quantized)


def _place_of(tensor: Any) -> object:
    """What tied tensors have in common."""
    if not _has_memory(tensor) or tensor.numel() == 0:
        return id(tensor)
    return tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()


def _is_dense(tensor: Any) -> bool:
    return bool(tensor.permute(axis_order(tensor)).is_contiguous())


def _takes(tensor: Any, entry: _core.View) -> bool:
    """Whether reading the entry into the tensor is what `copy_` would do."""
    if not _has_memory(tensor) or tensor.is_conj() or tensor.is_neg():
        return False
    same_shape = tuple(tensor.shape) == entry.shape
    return same_shape and converts_as_pytorch(entry, tensor.dtype) and _is_dense(tensor)


def _apart(tensors: dict[str, Any], entries: dict[str, _core.View]) -> dict[str, Any]:
    """Those that can be read in place, in any order. PyTorch copies the others in its own."""
    by_place = {_place_of(each): each for each in tensors.values() if _has_memory(each)}
    places = list(by_place)
    meeting = _core.overlaps([describe(each) for each in by_place.values()])
    left = {places[index] for pair in meeting for index in pair}
    left |= {_place_of(each) for key, each in tensors.items() if not _takes(each, entries[key])}
    return {key: each for key, each in tensors.items() if _place_of(each) not in left}


def _read_into(tensors: dict[str, Any], entries: dict[str, _core.View]) -> None:
    """One transfer for each device. Of tied names the last counts, as for `load_state_dict`."""
    by_device: dict[int, list[str]] = {}
    for key in {_place_of(each): key for key, each in tensors.items()}.values():
        by_device.setdefault(FRAMEWORK.device_of(tensors[key]), []).append(key)
    for device, keys in by_device.items():
        dst, src = [tensors[key].detach() for key in keys], [entries[key] for key in keys]
        if device == HOST:
            _core.read_on_host([describe(each) for each in dst], src)
        else:
            copy(dst, [Entry(each) for each in src], convert=True)


@dataclass
class _Run:
    """Modules that `load_state_dict` visits in a row, with none of the model's code in between."""

    modules: dict[str, Any] = field(default_factory=dict)
    values: dict[str, Any] | None = None


class _Load:
    """Reads each run when `load_state_dict` comes to it, so that a hook sees what it always would.

    A weight that was read in place is then its own value in the state, whose copy is no work.
    """

    def __init__(self, model: Any, file: _core.TensorFile) -> None:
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

    def _visit(self, module: Any, prefix: str) -> None:
        if _loads_its_own_way(module):
            self._own_ways.append(prefix)
            self._open_run = _Run()
            return
        self._runs[prefix] = self._open_run
        self._open_run.modules[prefix] = module
        if prefix + "_extra_state" in self._entries:
            self._open_run = _Run()
        for name, child in module._modules.items():
            if child is not None:
                self._visit(child, f"{prefix}{name}.")
        if module._load_state_dict_post_hooks:
            self._open_run = _Run()

    def _on_host(self, names: list[str]) -> dict[str, Any]:
        return NewArrays("cpu", "torch").tensors(self._file, names) if names else {}

    def state(self) -> dict[str, Any]:
        """Has every name of the file, and None for each value that a run reads or nothing takes."""
        own_ways = tuple(self._own_ways)
        seen = [key for key in self._entries if key.startswith(own_ways)]
        seen += [key for key in self._entries if key.rpartition(".")[2] == "_extra_state"]
        return dict.fromkeys(self._entries) | self._on_host(seen)

    def _read(self, run: _Run) -> dict[str, Any]:
        tensors = {
            key: tensor
            for prefix, module in run.modules.items()
            for key, tensor in _own_tensors(module, prefix)
            if key in self._entries
        }
        in_place = _apart(tensors, self._entries)
        values = self._on_host([key for key in tensors if key not in in_place])
        _read_into(in_place, self._entries)
        return values | in_place

    def _supply(self, module: Any, state: dict[str, Any], prefix: str, *_: Any) -> None:
        run = self._runs.get(prefix)
        if run is not None and run.values is None:
            run.values = self._read(run)
        known = run.values if run is not None and run.values else {}
        for key, _tensor in _own_tensors(module, prefix):
            if key in state and state[key] is None:
                state[key] = known[key] if key in known else self._on_host([key])[key]

    def hooks(self) -> Iterator[Any]:
        """Registers them, and gives their handles."""
        modules = {id(run.modules[key]): run.modules[key] for key, run in self._runs.items()}
        for module in modules.values():
            hook = functools.partial(self._supply, module)
            yield torch.nn.Module._register_load_state_dict_pre_hook(module, hook)


def _covers(whole: Any, part: Any) -> bool:
    """Whether one tensor has all the bytes of another, which is not empty."""
    if _place_of(whole) == _place_of(part):
        return True
    if not (_has_memory(whole) and _has_memory(part) and part.numel() and _is_dense(whole)):
        return False
    last = sum((size - 1) * stride for size, stride in zip(part.shape, part.stride(), strict=True))
    end = part.data_ptr() + (last + 1) * part.element_size()
    return bool(whole.data_ptr() <= part.data_ptr() and end <= whole.data_ptr() + whole.nbytes)


def _excuse_ties(model: Any, keys: Any) -> None:
    """A weight is not missing if loading another has filled it."""
    if not keys.missing_keys:
        return
    modules = model.named_modules(remove_duplicate=False)
    tensors = dict(
        pair for name, each in modules for pair in _own_tensors(each, f"{name}." if name else "")
    )

    def storage_of(tensor: Any) -> int:
        return tensor.untyped_storage().data_ptr() if _has_memory(tensor) else id(tensor)

    missing = set(keys.missing_keys)
    loaded: dict[int, list[Any]] = {}
    for key in tensors.keys() - missing:
        loaded.setdefault(storage_of(tensors[key]), []).append(tensors[key])

    def is_filled(part: Any) -> bool:
        return any(_covers(whole, part) for whole in loaded.get(storage_of(part), ()))

    keys.missing_keys[:] = [
        key for key in keys.missing_keys if key not in tensors or not is_filled(tensors[key])
    ]


def load_model(model: Any, path: Path, *, strict: bool = True, variant: str | None = None) -> Any:
    """Does what `model.load_state_dict(safetensors.torch.load_file(path), strict)` does.

    The weights are read straight into the model, so the GPU holds no second copy. A module that has
    a hook before loading, or loads in its own way, gets its values on the host, and PyTorch copies
    them. The file needs only one of two tied weights.

    Args:
        model: Any `torch.nn.Module`, on GPUs or the host.
        path: A safetensors file, a shard index, a model's folder or an .npz file.
        strict: Whether a missing or an unexpected key is an error.
        variant: As for `hostlink.open`.

    Returns:
        The `missing_keys` and `unexpected_keys`, as `load_state_dict` does.

    Raises:
        RuntimeError: Keys or shapes do not match. As in PyTorch, the others have been loaded.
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
