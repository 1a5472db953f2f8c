"""Where diffusers reads weights. It maps its files as ever, and is handed tensors on the GPU."""

import importlib
import inspect
import json
import os
from collections.abc import Callable, Iterator
from pathlib import Path

import torch
from torch.utils.weak import WeakIdKeyDictionary

from ...._arrays.torch import FRAMEWORK
from ...._arrays.torch_gpu import GPU
from ...._base.patches import Function, Hooks, has_parameters
from .start import Index, Start

OLDEST = (0, 36)


class _OnDevice(dict[str, object]):
    """A state whose tensors come to the GPU one at a time, as the loader iterates over it."""

    def __init__(self, state: dict[str, object], move: Callable[[str, object], object]) -> None:
        super().__init__(state)
        self._move: Callable[[str, object], object] | None = move

    def items(self) -> Iterator[tuple[str, object]]:  # type: ignore[override]
        """A quantizer searches the state again for each weight, and is given it unmoved."""
        move, self._move = self._move, None
        return ((name, move(name, each) if move else each) for name, each in super().items())


def _is_quantized(weights: str) -> bool:
    config = Path(weights).with_name("config.json")
    return config.is_file() and bool(json.loads(config.read_bytes()).get("quantization_config"))


class _Loader:
    def __init__(self, start: Start, options: dict[str, object]) -> None:
        self._start, self._options = start, options
        self._origins = WeakIdKeyDictionary()
        """The file and the name of each mapped tensor, whose key the model may change."""

    def _begin(self, files: list[str | os.PathLike[str]], index: Index | None = None) -> None:
        paths = [os.fspath(each) for each in files]
        loader = importlib.import_module("diffusers.models.modeling_utils")
        is_quantized = self._options.get("quantization_config") is not None or _is_quantized(
            paths[0]
        )
        if loader.HF_ENABLE_PARALLEL_LOADING:
            self._start.decline("HF_ENABLE_PARALLEL_LOADING is set")
        else:
            dtype = self._options.get("dtype") or self._options.get("torch_dtype")
            dtype = dtype if isinstance(dtype, torch.dtype) else None
            self._start.read(paths, dtype, index, is_quantized)

    def find_file(self, original: Function, *args: object, **kwargs: object) -> object:
        file = original(*args, **kwargs)
        self._begin([file])
        return file

    def find_shards(self, original: Function, *args: object, **kwargs: object) -> object:
        files, metadata = original(*args, **kwargs)
        self._begin(files, metadata)
        return files, metadata

    def map_file(self, original: Function, *args: object, **kwargs: object) -> object:
        given = inspect.signature(original).bind(*args, **kwargs).arguments
        if not isinstance(given["checkpoint_file"], str | os.PathLike):
            return original(*args, **kwargs)
        file, reading = os.fspath(given["checkpoint_file"]), self._start.reading
        entries = reading.entries.get(file, {}) if reading else {}
        if entries and given.get("disable_mmap"):  # The library would read the whole file itself.
            state = {name: FRAMEWORK.template(each) for name, each in entries.items()}
        else:
            state = original(*args, **kwargs)
        for name in [name for name in state if self._start.is_stale(file, name)]:
            del state[name]
        for name in entries:
            self._origins[state[name]] = file, name
        return state

    def assign(self, original: Function, *args: object, **kwargs: object) -> object:
        call = inspect.signature(original).bind(*args, **kwargs)
        given, reading = call.arguments, self._start.reading
        own = given["model"].state_dict()
        kept_wide = set(given.get("keep_in_fp32_modules") or ())

        def move(name: str, tensor: object) -> object:
            if name not in own or not torch.is_tensor(tensor):
                return tensor
            if reading is None or tensor not in self._origins:
                return self._start.upload(tensor)
            dtype = given.get("dtype") or own[name].dtype
            if given.get("dtype") and kept_wide.intersection(name.split(".")):
                dtype = torch.float32
            file, stored_as = self._origins[tensor]
            return reading.take(file, stored_as, dtype)

        if self._start.is_serving:
            self._start.filling(given["model"])
            given["state_dict"] = _OnDevice(given["state_dict"], move)
        return original(*call.args, **call.kwargs)

    def load_part(self, original: Function, *args: object, **options: object) -> object:
        """A pipeline's own device_map cannot name a GPU, so each of its models is given one."""
        self._options = options
        return original(*args, **options | {"device_map": GPU.torch_device(self._start.device)})


def hooks_for(start: Start, options: dict[str, object], is_pipeline: bool) -> Hooks:
    """None of them for a release whose functions have other parameters."""
    loader = _Loader(start, options)
    models = importlib.import_module("diffusers.models.modeling_utils")
    helpers = importlib.import_module("diffusers.models.model_loading_utils")
    assigned = "model", "state_dict", "dtype", "keep_in_fp32_modules"
    if not (
        has_parameters((helpers, "load_model_dict_into_meta"), *assigned)
        and has_parameters((helpers, "load_state_dict"), "checkpoint_file", "disable_mmap")
    ):
        return {}
    hooks: Hooks = {
        (models, "_get_model_file"): loader.find_file,
        (models, "_get_checkpoint_shard_files"): loader.find_shards,
        (models, "load_state_dict"): loader.map_file,
        (helpers, "load_state_dict"): loader.map_file,
        (helpers, "load_model_dict_into_meta"): loader.assign,
        (models, "_caching_allocator_warmup"): start.warm_up,
    }
    if is_pipeline:
        pipelines = importlib.import_module("diffusers.pipelines.pipeline_utils")
        if not has_parameters((pipelines, "load_sub_model"), "device_map"):
            return {}
        hooks[pipelines, "load_sub_model"] = loader.load_part
    return hooks
