"""The one walk over models: every tensor and storage within what the user gave."""

import contextlib
import enum
import functools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, cast

import torch
from torch import nn

from .. import _core
from .._arrays import registry
from .._arrays.framework import Framework
from .._arrays.streams import HOST
from .._arrays.torch import FRAMEWORK
from .._arrays.torch_gpu import GPU, RECORD
from .._arrays.torch_tensors import PLAIN, from_torch, inner_tensors, is_wrapper, stored_record
from .._base.messages import Step, TreePath, path_text, quoted, some_of
from .._trees import containers
from .._trees.tree import ATOMS, Parts, Tree
from ._compat import modules, tensors
from ._data_walk import data_in

_OF_EVERY_MODULE = frozenset(vars(nn.Module()))
STAND_IN_ATTRIBUTES = ("_record", "_key", "_original", tensors.PARAMETER_MARK)
"""What hostlink sets on a tensor while its values are in the store."""
_PACKED = frozenset(
    (
        *(torch.float32, torch.bfloat16, torch.float16),
        *(torch.float8_e4m3fn, torch.float8_e4m3fnuz, torch.float8_e5m2, torch.float8_e5m2fnuz),
    )
)


class Role(enum.Enum):
    PARAMETER = enum.auto()
    BUFFER = enum.auto()
    GRADIENT = enum.auto()
    ATTRIBUTE = enum.auto()
    """A tensor that is a plain attribute of a module or of another tensor, or lies within one."""
    LOOSE = enum.auto()
    """An optimizer's state, or a tensor that was given by itself or in a container."""
    HELD = enum.auto()
    """A tensor within an object that was given, and that holds only data."""


@dataclass(frozen=True)
class Place:
    """One name under which a module has a parameter or a buffer.

    Attributes:
        is_saved: Whether `state_dict()` has that name.
    """

    name: str
    module: nn.Module
    table: modules.Table
    key: str
    role: Role
    is_saved: bool


@dataclass(eq=False)
class TensorEntry:
    """One tensor, with each of its places if it is tied."""

    tensor: torch.Tensor
    role: Role
    path: TreePath
    places: list[Place] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.places[0].name

    @property
    def is_saved(self) -> bool:
        return any(place.is_saved for place in self.places)


@dataclass(eq=False)
class StorageEntry:
    """A storage, and the tensors that use its memory.

    Attributes:
        tensors: The plain ones, and the wrappers and sparse tensors around them.
        users: The entries that those are or are inside.
        address: 0 if it is parked.
    """

    storage: torch.UntypedStorage
    device: int
    dtype: torch.dtype
    name: str
    address: int
    nbytes: int
    tensors: list[torch.Tensor] = field(default_factory=list)
    users: list[TensorEntry] = field(default_factory=list)

    @classmethod
    def of(
        cls, storage: torch.UntypedStorage, device: int, dtype: torch.dtype, name: str
    ) -> "StorageEntry":
        record = vars(storage).get(RECORD)
        if record is not None and not record.is_resident:
            return cls(storage, device, dtype, name, 0, record.nbytes)
        return cls(storage, device, dtype, name, storage.data_ptr(), storage.nbytes())

    @property
    def is_on_device(self) -> bool:
        return self.device != HOST

    @property
    def range(self) -> tuple[int, int]:
        return self.address, self.address + self.nbytes

    def view(self) -> _core.View:
        """The storage's bytes, as elements that the codec packs if that is what they are."""
        size, address = self.nbytes, self.address
        coded = self.dtype in _PACKED and size % self.dtype.itemsize == 0
        dtype = self.dtype if coded else torch.uint8
        shape = (size // dtype.itemsize,)
        return _core.view_of_address(
            self.storage, address, from_torch(dtype), shape, (), False, False
        )


class Unreachable(NamedTuple):
    """Device arrays that are not PyTorch's, or are inside an object that is more than data."""

    name: str
    nbytes: int
    is_attribute: bool


def listed(entries: Iterable[TensorEntry]) -> str:
    return some_of([quoted(entry.name) for entry in entries])


def places_in(module: nn.Module, prefix: str) -> Iterator[tuple[Place, torch.Tensor]]:
    """A module's own parameters and buffers. `prefix` is empty, or ends with a dot."""
    unsaved = modules.unsaved_buffers(module)
    tables = {
        Role.PARAMETER: modules.parameters_of(module),
        Role.BUFFER: modules.buffers_of(module),
    }
    for role, table in tables.items():
        for key, tensor in table.items():
            if tensor is not None:
                yield Place(prefix + key, module, table, key, role, key not in unsaved), tensor


def parts_of(weight: torch.Tensor) -> list[torch.Tensor]:
    """The tensors that have a weight's memory, its own first.

    A wrapper has it in inner tensors. A subclass of `Parameter` may keep more in its attributes, as
    a quantized weight does its scales.
    """
    if type(weight) in PLAIN:
        return [weight]
    with tensors.without_torch_function():
        if is_wrapper(weight):
            return [plain for plain, _ in _plain_within(weight, ())]
        if not issubclass(type(weight), nn.Parameter):
            return [weight]
        public = {key: each for key, each in vars(weight).items() if key not in STAND_IN_ATTRIBUTES}
        found = (each for each, _ in data_in(public, None, set()).arrays)
        return [weight, *(each for each in found if isinstance(each, torch.Tensor))]


def may_hold_tensors(value: object) -> bool:
    known = isinstance(value, torch.Tensor | nn.Module | torch.optim.Optimizer)
    if known or containers.is_collection(value) or containers.parts_of(value) is not None:
        return True
    return any(torch.is_tensor(each) for each, _ in data_in(value, None, set()).arrays)


class Inventory:
    """The modules, optimizers, tensors and storages within some values, each once.

    With `with_data` it also looks inside the attributes of modules and tensors, and inside objects
    that hold only data.
    """

    def __init__(self, *values: object, with_data: bool = False) -> None:
        self.modules: list[nn.Module] = []
        self.optimizers: list[torch.optim.Optimizer] = []
        self.unreachable: list[Unreachable] = []
        self._with_data, self._seen_objects = with_data, set[int]()
        self._entries: dict[int, TensorEntry] = {}
        names = [Step(type(each).__name__) for each in values]
        with tensors.without_torch_function():  # A parked tensor would refuse the questions.
            Tree(None, Parts(names, values, list), self._open)
            for entry in self.tensors if with_data else ():
                if vars(entry.tensor):
                    self._add_attributes(vars(entry.tensor), entry.path)

    @property
    def tensors(self) -> list[TensorEntry]:
        return list(self._entries.values())

    @property
    def weights(self) -> list[TensorEntry]:
        """The parameters and buffers, in the order of `named_modules`."""
        return [entry for entry in self._entries.values() if entry.places]

    def _open(self, value: object, path: TreePath) -> Parts | None:
        if isinstance(value, torch.Tensor):
            self._add(value, Role.LOOSE, path)
        elif isinstance(value, nn.Module):
            self._add_model(value, path)
        elif isinstance(value, torch.optim.Optimizer):
            if isinstance(inner := vars(value).get("optimizer"), torch.optim.Optimizer):
                return Parts([Step(".optimizer")], [inner], list)  # A wrapper, as accelerate makes.
            self.optimizers.append(value)
            return Parts([Step(".state")], [list(value.state.values())], list)
        elif (other := registry.of_own_class(value)) is not None:
            self._note_unreachable(value, [(value, other)], path)
        elif parts := containers.parts_of(value):
            return parts
        elif not self._with_data or not self._add_data(value, Role.HELD, path):
            self._note_unreachable(value, containers.held_arrays(value), path)
        return None

    def _note_unreachable(
        self,
        value: object,
        arrays: Iterable[tuple[object, Framework]],
        path: TreePath,
        role: Role = Role.LOOSE,
    ) -> None:
        if on_device := [each for each, framework in arrays if _device_of(each, framework) != HOST]:
            name = f"{path_text(path)} ({type(value).__name__})"
            size = sum(getattr(each, "nbytes", 0) for each in on_device)
            self.unreachable.append(Unreachable(name, size, role is Role.ATTRIBUTE))

    def _add_data(self, value: object, role: Role, path: TreePath) -> bool:
        """Returns whether the value holds only data."""
        found = data_in(value, path, self._seen_objects)
        for each, at in found.arrays:
            if isinstance(each, torch.Tensor):
                self._add(each, role, at)
            elif (framework := registry.of_own_class(each)) is not None:
                self._note_unreachable(each, [(each, framework)], at, role)
        return not found.has_owner

    def _add_attributes(self, attributes: dict[str, object], path: TreePath) -> None:
        for key, value in list(attributes.items()):
            if key in _OF_EVERY_MODULE or key in STAND_IN_ATTRIBUTES or type(value) in ATOMS:
                continue
            if issubclass(type(value), torch.Tensor):
                self._add(cast(torch.Tensor, value), Role.ATTRIBUTE, (path, Step(f".{key}")))
            elif self._with_data:
                self._add_data(value, Role.ATTRIBUTE, (path, Step(f".{key}")))

    def _add_model(self, model: nn.Module, path: TreePath) -> None:
        named = list(model.named_modules(remove_duplicate=False))
        self.modules += {id(module): module for _, module in named}.values()
        for name, module in named:
            for place, tensor in places_in(module, f"{name}." if name else ""):
                self._add(tensor, place.role, (path, Step(f".{place.name}"))).places.append(place)
        for name, module in named:
            self._add_attributes(vars(module), (path, Step(f".{name}" if name else "")))

    def _add(self, tensor: torch.Tensor, role: Role, path: TreePath) -> TensorEntry:
        entry = self._entries.get(id(tensor))
        if entry is None or (entry.role is Role.ATTRIBUTE and role is not Role.ATTRIBUTE):
            entry = self._entries[id(tensor)] = TensorEntry(tensor, role, path)
            has_own_gradient = role is not Role.ATTRIBUTE and (
                tensor.is_leaf or tensor.retains_grad
            )
            if has_own_gradient and tensor.grad is not None:
                self._add(tensor.grad, Role.GRADIENT, (path, Step(".grad")))
        return entry

    @functools.cached_property
    def storages(self) -> list[StorageEntry]:
        """Those that have memory, on the host or on a GPU, and those that are parked."""
        found: dict[int, StorageEntry] = {}
        with tensors.without_torch_function():
            for entry in self._entries.values():
                for plain, wrappers in _plain_within(entry.tensor, ()):
                    if (storage := self._storage_of(plain, entry)) is None:
                        continue
                    if id(storage) not in found:
                        form = GPU.device_of(plain), plain.dtype, path_text(entry.path)
                        found[id(storage)] = StorageEntry.of(storage, *form)
                    found[id(storage)].tensors += [plain, *wrappers]
                    found[id(storage)].users.append(entry)
        return list(found.values())

    def _storage_of(self, plain: torch.Tensor, entry: TensorEntry) -> torch.UntypedStorage | None:
        if isinstance(plain, nn.UninitializedParameter | nn.UninitializedBuffer) or not (
            plain.is_cpu or plain.is_cuda
        ):
            return None
        if stored_record(plain) is not None:
            return plain.untyped_storage() if is_over_a_storage(type(plain)) else None
        try:
            storage = plain.untyped_storage()
            return storage if storage.data_ptr() and storage.nbytes() else None
        except RuntimeError:  # It keeps its memory out of sight.
            self._note_unreachable(plain, [(plain, FRAMEWORK)], entry.path, entry.role)
            return None


def is_over_a_storage(kind: type) -> bool:
    """Whether tensors of that class have their elements in their storage, as no stand-in does."""
    dispatch = getattr(kind, "__torch_dispatch__", None)
    return issubclass(kind, torch.Tensor) and dispatch is torch.Tensor.__torch_dispatch__


def _device_of(array: object, framework: Framework) -> int:
    with contextlib.suppress(TypeError, ValueError):  # It is in no memory at all.
        return framework.device_of(array)
    return HOST


def _plain_within(
    tensor: torch.Tensor, wrappers: Sequence[torch.Tensor]
) -> Iterator[tuple[torch.Tensor, Sequence[torch.Tensor]]]:
    inner = inner_tensors(tensor)
    if inner is None:
        yield tensor, wrappers
    for each in inner or ():
        yield from _plain_within(each, (*wrappers, tensor))
