"""Lets `save_pretrained` of Transformers, diffusers and peft write a model that is off the GPU.

Those libraries tell tied weights by their addresses, and safetensors then copies a whole shard to
the host. For the length of the call, stand-ins answer with made-up addresses that say the same, and
hostlink writes the shards straight from the store.
"""

import contextvars
import inspect
import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import ModuleType
from typing import NamedTuple

import torch

from ..._arrays.torch import FRAMEWORK
from ..._base.patches import Function, Hooks, current_hooks, hooked
from ..._files.save import save
from .._compat.operators import Operator
from .layout import layout_of
from .operators import read_on_host
from .reading import read_to_host
from .stored_tensor import StoredTensor, alias_class


class _StorageIdentity(NamedTuple):
    """As much of a storage as tells it from others."""

    address: int
    size: int

    def data_ptr(self) -> int:
        return self.address

    def nbytes(self) -> int:
        return self.size


class _BeingSaved(StoredTensor):
    """A stand-in that no kernel gets to see. Its operations run on the host, with no GPU memory."""

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls,
        operator: Operator,
        types: Sequence[type],
        args: Sequence[object] = (),
        kwargs: dict[str, object] | None = None,
    ) -> object:
        return read_on_host(operator, types, args, kwargs or {})

    def untyped_storage(self) -> _StorageIdentity:  # type: ignore[override]
        return _StorageIdentity(id(self.record), self.record.nbytes)

    def data_ptr(self) -> int:
        return id(self.record) + layout_of(self).offset * self.itemsize


def _write_shard(
    original: Function,
    tensors: Mapping[str, torch.Tensor],
    filename: str | os.PathLike[str],
    metadata: dict[str, str] | None = None,
) -> None:
    if all(map(FRAMEWORK.is_whole, tensors.values())):
        save(filename, tensors, metadata=metadata)
        return
    plain = {
        name: read_to_host(each) if isinstance(each, StoredTensor) else each
        for name, each in tensors.items()
    }
    original(plain, filename, metadata=metadata)


def _as_being_saved(value: object) -> object:
    """A caller may give a state dict that it took earlier."""
    if isinstance(value, dict) and any(isinstance(each, StoredTensor) for each in value.values()):
        return {
            key: each.detach() if torch.is_tensor(each) else each for key, each in value.items()
        }
    return value


def safetensors_writers(kinds: Iterable[type]) -> list[tuple[ModuleType, str]]:
    """Where the code of those classes finds safetensors' `save_file`."""
    homes = {"safetensors.torch", *(each.__module__ for own in set(kinds) for each in own.__mro__)}
    return [
        (module, name)
        for module in filter(None, map(sys.modules.get, homes))
        for name, value in vars(module).items()
        if inspect.isfunction(value)
        and (value.__module__, value.__name__) == ("safetensors.torch", "save_file")
    ]


def save_from_store(
    method: Callable[..., object], model: torch.nn.Module, *args: object, **kwargs: object
) -> object:
    # A background checkpoint has its own hooks, which take stand-ins too.
    writers: Hooks = dict.fromkeys(safetensors_writers([type(model)]), _write_shard)
    writers |= current_hooks()

    def run() -> object:
        alias_class.set(_BeingSaved)
        named = {name: _as_being_saved(each) for name, each in kwargs.items()}
        with hooked(writers):
            return method(model, *map(_as_being_saved, args), **named)

    return contextvars.copy_context().run(run)
