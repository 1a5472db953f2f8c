"""Where Transformers reads weights. It goes on choosing files, and renaming and fusing tensors."""

import contextlib
import functools
import importlib
import inspect
import os
from collections.abc import Callable
from typing import Any

import torch

from ...._arrays.torch_tensors import to_torch
from ...._base.patches import Function, Hooks, has_parameters
from .start import Reading, Start

OLDEST = (5, 17)


class _Weight:
    """A tensor that is not read yet. Transformers asks for `weight[...].to(device=, dtype=)`."""

    def __init__(self, take: Callable[[torch.dtype | None], torch.Tensor], is_float: bool) -> None:
        self._take, self._is_float = take, is_float

    def is_floating_point(self) -> bool:
        return self._is_float

    def __getitem__(self, index: Any) -> "_Weight | torch.Tensor":
        return self if index is ... else self._take(None)[index]

    def to(
        self, device: torch.device | str | int | None = None, dtype: torch.dtype | None = None
    ) -> torch.Tensor:
        return self._take(dtype).to(device=device, dtype=dtype)


class _Opened(contextlib.nullcontext[None]):
    """As much of `safetensors.safe_open` as the loader uses."""

    def __init__(self, reading: Reading, file: str) -> None:
        super().__init__()
        self._reading, self._file = reading, file

    def keys(self) -> list[str]:
        return sorted(self._reading.entries[self._file])

    def get_slice(self, name: str) -> _Weight:
        is_float = to_torch(self._reading.entries[self._file][name].dtype).is_floating_point
        return _Weight(functools.partial(self._reading.take, self._file, name), is_float)


def hooks_for(start: Start) -> Hooks:
    """None of them for a release whose functions have other parameters."""
    loader = importlib.import_module("transformers.modeling_utils")
    if not (
        has_parameters(
            (loader, "_get_dtype"), "checkpoint_files", "sharded_metadata", "hf_quantizer"
        )
        and has_parameters((loader, "load_state_dict"), "checkpoint_file")
        and has_parameters((loader, "LoadStateDictConfig"), "disable_mmap")
    ):
        return {}
    unread: set[str] = set()

    def choose_type(original: Function, *args: object, **kwargs: object) -> object:
        """The last step before the model is built, and the first that knows the files and type."""
        given = inspect.signature(original).bind(*args, **kwargs).arguments
        config, dtype = original(*args, **kwargs)
        files = [os.fspath(each) for each in given.get("checkpoint_files") or ()]
        unread.clear()
        if files:
            is_quantized = given.get("hf_quantizer") is not None
            start.read(files, dtype, given.get("sharded_metadata"), is_quantized)
            unread.update(files if start.is_serving else ())
        return config, dtype

    def safe_open(original: Function, *args: Any, **kwargs: Any) -> object:
        file = os.fspath(args[0] if args else kwargs.get("filename", ""))
        if start.reading is None or file not in unread:
            return original(*args, **kwargs)
        unread.remove(file)
        return _Opened(start.reading, file)

    def unpickle(original: Function, *args: object, **kwargs: object) -> object:
        def lazy(tensor: torch.Tensor) -> _Weight:
            return _Weight(lambda dtype: start.upload(tensor), tensor.is_floating_point())

        given = inspect.signature(original).bind(*args, **kwargs).arguments
        file, state = os.fspath(given["checkpoint_file"]), original(*args, **kwargs)
        if file not in unread:
            return state
        unread.remove(file)
        return {
            key: lazy(each) if torch.is_tensor(each) else each
            for key, each in state.items()
            if not start.is_stale(file, key)
        }

    def configure(original: Function, *args: object, **kwargs: object) -> object:
        """hostlink maps no file. With `disable_mmap` the library would read them all itself."""
        return original(*args, **kwargs | ({"disable_mmap": False} if start.reading else {}))

    def avoids_maps(original: Function, *args: object, **kwargs: object) -> object:
        return start.reading is None and original(*args, **kwargs)

    def fill(original: Function, *args: object, **kwargs: object) -> object:
        start.filling(inspect.signature(original).bind(*args, **kwargs).arguments["model"])
        return original(*args, **kwargs)

    def materialize(original: Function, pool: object, *args: object, **kwargs: object) -> object:
        """The library's threads would bring all tensors to the GPU ahead of their turns."""
        return original(None, *args, **kwargs)

    hooks: Hooks = {
        (loader, "LoadStateDictConfig"): configure,
        (loader, "_is_on_hf_mount"): avoids_maps,
        (loader, "_get_dtype"): choose_type,
        (loader, "safe_open"): safe_open,
        (loader, "load_state_dict"): unpickle,
        (loader, "caching_allocator_warmup"): start.warm_up,
    }
    if start.takes_turns:
        core = importlib.import_module("transformers.core_model_loading")
        filling, spawning = (
            (loader, "convert_and_load_state_dict_in_model"),
            (core, "spawn_materialize"),
        )
        if not (has_parameters(filling, "model") and has_parameters(spawning, "thread_pool")):
            return {}
        hooks |= {filling: fill, spawning: materialize}
    return hooks
