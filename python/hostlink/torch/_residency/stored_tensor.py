"""What stands for a tensor whose values are in the store.

A stand-in has the tensor's type, shape and device, and no memory. Every operation on it comes to
`operators.py` by way of PyTorch's dispatcher, whoever makes it, so none can read a buffer that
holds another weight.
"""

import contextvars
import copy
import functools
import itertools
import weakref
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NoReturn, SupportsIndex, cast

import torch

from ... import _core
from ..._arrays.torch_gpu import GPU, RECORD
from ..._arrays.torch_tensors import PLAIN, inner_tensors, is_wrapper
from ..._base.error import Error
from .._compat import compiler, operators, optimizers, tensors
from .._compat.operators import Operator
from .._compat.serialization import Reduction
from .._inventory import STAND_IN_ATTRIBUTES
from .addresses import address_of, bind_storage
from .layout import Layout, layout_of, strided_view
from .pickling import reduce_stored
from .record import Residency, StorageRecord, exposure_of
from .steps import run_at_once

TRAINING_HOOK = "hostlink.offloaded"
"""The key of hostlink's own among a tensor's hooks."""

alias_class: contextvars.ContextVar[type["StoredTensor"] | None]
alias_class = contextvars.ContextVar("hostlink_alias_class", default=None)
"""If it is set, the class of the stand-ins that `detach` and `state_dict` give."""

_numbers = itertools.count()
_by_number: weakref.WeakValueDictionary[int, StorageRecord] = weakref.WeakValueDictionary()
_keys: weakref.WeakKeyDictionary[StorageRecord, torch.Tensor] = weakref.WeakKeyDictionary()


def require_stand_ins() -> None:
    _core.enter()
    if not tensors.can_forbid_addresses():
        raise Error(
            f"PyTorch {torch.__version__} cannot keep kernels off a tensor that has no memory, "
            "which offload needs. Upgrade it.",
            "unsupported",
        )
    optimizers.allow_foreach(StreamedTensor)


def training_steps(stand_in: torch.Tensor) -> list[tensors.Step]:
    """The steps after which a stand-in's gradients go to the store."""
    hooks = tensors.accumulation_hooks(stand_in)
    hooks = OrderedDict() if hooks is None else hooks
    return [
        functools.partial(hooks.__setitem__, TRAINING_HOOK, StoredTensor.store_gradient),
        tensors.accumulation_hooks_step(stand_in, hooks),
    ]


def user_attributes(tensor: torch.Tensor) -> dict[str, object]:
    """What the user's code has set on a tensor."""
    own = STAND_IN_ATTRIBUTES if isinstance(tensor, StoredTensor) else ()
    return {name: value for name, value in vars(tensor).items() if name not in own}


class StoredTensor(torch.Tensor):
    """A tensor whose every operation reads or writes the store.

    Attributes:
        _record: None while a compiler traces the tensor.
    """

    __torch_function__ = operators.no_torch_function  # type: ignore[assignment]
    _record: StorageRecord | None
    handler_for: ClassVar[Callable[[Operator], Callable[..., object]]]
    """Set by `operators.py`, which needs this class."""
    assign: ClassVar[Callable[["StoredTensor", torch.Tensor], None]]
    """Set by `assigning.py`, which needs it too."""
    store_gradient: ClassVar[Callable[[torch.Tensor], None]]
    """Set by `gradients.py`, likewise."""
    made_trainable: ClassVar[int] = 0
    """How often any stand-in has been told to require grad."""

    @classmethod
    def over(cls, record: StorageRecord, layout: Layout) -> "StoredTensor":
        tensor = tensors.memoryless(cls, GPU.torch_device(record.device), *layout)
        tensor._record = record
        storage = torch.Tensor.untyped_storage(tensor)
        vars(storage)[RECORD] = record
        # Code that takes the storage, as `other.data = tensor` does, would get a null pointer.
        tensors.forbid_address(storage, _NO_ADDRESS)
        if record.state is Residency.PARKED:
            record.stand_ins[id(tensor)] = tensor
        elif (exposure := exposure_of(record)) is not None and exposure.is_bound:
            bind_storage(storage, exposure)
        return tensor

    @property
    def record(self) -> StorageRecord:
        assert self._record is not None
        return self._record

    def _view_class(self) -> type["StoredTensor"]:
        return type(self)

    def with_layout(self, layout: Layout) -> "StoredTensor":
        """Another stand-in for the same storage."""
        with tensors.inference_mode(self.is_inference()):
            return (alias_class.get() or self._view_class()).over(self.record, layout)

    def read_to_device(self) -> torch.Tensor:
        """The values in a plain tensor of their own."""
        return strided_view(self.record.read_to_device(), layout_of(self))

    def refuse(self, what: str) -> NoReturn:
        record = self._record
        if record is not None and record.state is Residency.PARKED:
            raise Error(
                f"The tensor {record.name} is parked, and {what}. Call resume() on the handle that "
                "hostlink.torch.park returned, or use a clone() of the tensor.",
                "parked",
            )
        name = "This weight" if record is None else f"The weight {record.name}"
        raise Error(
            f"{name} is offloaded, and {what}. Call remove() on the handle that "
            "hostlink.torch.offload returned, or use a clone() of the tensor.",
            "offloaded",
        )

    @classmethod
    @compiler.never_traced
    def __torch_dispatch__(  # type: ignore[override]
        cls,
        operator: Operator,
        types: Sequence[type],
        args: Sequence[object] = (),
        kwargs: dict[str, object] | None = None,
    ) -> object:
        return StoredTensor.handler_for(operator)(operator, types, args, kwargs or {})

    @property
    def data(self) -> torch.Tensor:
        return self.detach()

    @data.setter
    def data(self, value: torch.Tensor) -> None:
        """`weight.data += change` writes in place, and then assigns the same elements."""
        is_alias = isinstance(value, StoredTensor) and value._record is self._record
        if is_alias and layout_of(value) == layout_of(self):
            return
        if self._record is None or self._record.state is Residency.PARKED:
            self.refuse("can be written in place, but not moved, converted or given other data")
        self.assign(value)

    @compiler.never_traced
    def data_ptr(self) -> int:
        is_streamed = self._record is not None and self._record.state is Residency.STREAMED
        if not is_streamed:
            self.refuse("has no address")
        return cast(int, address_of(self.record) + int(self.storage_offset()) * self.itemsize)

    def storage(self) -> NoReturn:
        """safetensors takes this error for a tensor that shares nothing, and goes on to read it."""
        raise NotImplementedError(_NO_ADDRESS)

    def tolist(self) -> list[object]:
        return self.read_to_device().tolist()

    def requires_grad_(self, requires_grad: bool = True) -> "StoredTensor":
        super().requires_grad_(requires_grad)
        if requires_grad and self.is_leaf and self._record is not None:
            StoredTensor.made_trainable += 1
            run_at_once(training_steps(self))
        return self

    def __repr__(self, *, tensor_contents: object = None) -> str:  # type: ignore[override]
        layout = f"shape={tuple(self.shape)}, dtype={self.dtype}, device={self.device}"
        return f"{type(self).__name__}({layout})"

    def __reduce_ex__(self, protocol: SupportsIndex) -> Reduction:
        return reduce_stored(self, self.record, user_attributes(self))

    def _like_self(self, alias: torch.Tensor) -> torch.Tensor:
        if isinstance(self, torch.nn.Parameter):
            return torch.nn.Parameter(alias, self.requires_grad)
        return alias.requires_grad_(self.requires_grad)

    def __copy__(self) -> torch.Tensor:
        return self._like_self(self.detach())

    def __deepcopy__(self, memo: dict[int, Any]) -> torch.Tensor:
        """The copy shares the store's memory until either is written."""
        record = self.record
        if id(record) not in memo:
            stored = record.stored.clone()
            memo[id(record)] = StorageRecord(stored, record.device, Residency.STREAMED, record.name)
            memo.setdefault(id(memo), []).append(record)  # Keeps its id from being reused.
        own: StorageRecord = memo[id(record)]
        is_weight = isinstance(self, torch.nn.Parameter) or "_original" in vars(self)
        if record.streamer is not None and is_weight:
            own.stream_by(copy.deepcopy(record.streamer, memo), record.group, record.routing)
        kind = type(self) if isinstance(self, StreamedTensor) else StreamedTensor
        result = memo[id(self)] = kind.over(own, layout_of(self))
        result.requires_grad_(self.requires_grad)
        if is_weight:
            vars(result).update({"_original": None})
        if isinstance(self, torch.nn.Parameter):
            vars(result)[tensors.PARAMETER_MARK] = True
        vars(result).update(copy.deepcopy(user_attributes(self), memo))
        return result


_NO_ADDRESS = (
    "This is the storage of a tensor that hostlink holds off the GPU. Use its clone(). C++ code "
    "has a streamed weight's address only in the forward of the weight's own module, if that has "
    "no children."
)


class StreamedTensor(StoredTensor):
    """An offloaded weight, or a view of one.

    Attributes:
        _key: Stands for the record in a compiled graph, which then serves all layers of a shape.
    """

    _key: torch.Tensor
    plain_class: ClassVar[type[torch.Tensor] | None] = None
    """The subclass of `Parameter` that it stands for, if any."""

    def _view_class(self) -> type[StoredTensor]:
        return StreamedTensor

    @classmethod
    def over(cls, record: StorageRecord, layout: Layout) -> StoredTensor:
        tensor = cast(StreamedTensor, super().over(record, layout))
        if (key := _keys.get(record)) is None:
            number = next(_numbers)
            with tensors.inference_mode(False):
                key = torch.tensor(number, device="cpu")
            _by_number[number], _keys[record] = record, key
        tensor._key = key
        return tensor

    def with_layout(self, layout: Layout) -> StoredTensor:
        if self._record is not None:
            return super().with_layout(layout)
        with tensors.inference_mode(self.is_inference()):
            return StreamedTensor._traced(self._key, self.device, layout)

    @classmethod
    def _traced(cls, key: torch.Tensor, device: torch.device, layout: Layout) -> StoredTensor:
        tensor = tensors.memoryless(cls, device, *layout)
        tensor._key, tensor._record = key, None
        return tensor

    def __tensor_flatten__(self) -> tuple[list[str], tuple[torch.device, torch.dtype, int]]:
        return ["_key"], (self.device, self.dtype, layout_of(self).offset)

    @classmethod
    def __tensor_unflatten__(
        cls,
        inner: dict[str, torch.Tensor],
        context: tuple[torch.device, torch.dtype, int],
        shape: Sequence[int],
        strides: Sequence[int],
    ) -> StoredTensor:
        key, (device, dtype, offset) = inner["_key"], context
        layout = Layout(dtype, shape, strides, offset)
        if type(key) is torch.Tensor and key.is_cpu:
            return cls.over(record_by_key(key), layout)
        return cls._traced(key, device, layout)


@functools.cache
def stand_in_class(kind: type[torch.Tensor]) -> type[StreamedTensor]:
    """A subclass of `Parameter` keeps its methods, and its name, by which peft knows it."""
    if kind is torch.nn.Parameter or not issubclass(kind, torch.nn.Parameter):
        return StreamedTensor

    def to(self: StreamedTensor, *args: Any, **kwargs: Any) -> torch.Tensor:
        """The class's own method would make another of its kind, even if nothing changes."""
        converted = torch.Tensor.to(self, *args, **kwargs)
        return self if converted is self else kind.to(self, *args, **kwargs)

    def torch_function(
        cls: type, function: object, types: Sequence[type], *arguments: Any, **named: Any
    ) -> object:
        own = tuple(kind if each is cls else each for each in types)
        return kind.__torch_function__(function, own, *arguments, **named)

    members: dict[str, object] = {"plain_class": kind, "to": to}
    if kind.__torch_function__ is not operators.no_torch_function:
        members["__torch_function__"] = classmethod(torch_function)
    metaclass: type[type] = type(kind)
    return metaclass(kind.__name__, (StreamedTensor, kind), members)


def has_stand_in(tensor: torch.Tensor) -> bool:
    """Whether it is a stand-in, or a wrapper around one."""
    if type(tensor) in PLAIN or isinstance(tensor, StoredTensor):
        return isinstance(tensor, StoredTensor)
    return is_wrapper(tensor) and any(map(has_stand_in, inner_tensors(tensor) or ()))


def record_by_key(key: torch.Tensor) -> StorageRecord:
    return _by_number[int(key)]
