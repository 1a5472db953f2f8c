"""What a module holds in place of a weight that streams.

It has the weight's type, shape and device, and no memory. Every operation on it comes here by way
of PyTorch's dispatcher, whoever makes it, so none can read a buffer that holds another weight.
"""

import copy
import functools
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, NoReturn

import torch

from .._arrays.torch import FRAMEWORK
from .._base.error import Error
from .._transfer.move import to_host
from ._weights import Leases, Weight

aten = torch.ops.aten
_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd
_SAME = {aten.alias, aten.detach}
_VIEWS = {
    *(aten.t, aten.transpose, aten.permute, aten.view, aten.expand, aten.as_strided),
    *(aten.slice, aten.select, aten.squeeze, aten.unsqueeze, aten.diagonal, aten.unfold),
    *(aten.split, aten.split_with_sizes, aten.unbind, aten._reshape_alias),
}


def refuse_training(gradient: Any) -> NoReturn:
    raise Error(
        "Offloaded weights cannot be trained. For gradients of the inputs or of other parameters, "
        "freeze them with requires_grad_(False). To train them, call remove() on the handle.",
        "offloaded",
    )


def _laid_over(memory: Any, dtype: Any, shape: Any, strides: Any, offset: int) -> Any:
    elements = memory[: len(memory) - len(memory) % dtype.itemsize].view(dtype)
    return elements.as_strided(shape, strides, elements.storage_offset() + offset)


def _reach(tensor: Any) -> int:
    """The end of its last element, in bytes from the start of its storage."""
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    last: int = tensor.storage_offset() + sum((extent - 1) * stride for extent, stride in steps)
    return (last + 1) * int(tensor.itemsize) if tensor.numel() else 0


def _forbid_reading(tensor: Any) -> None:
    """Code that takes its storage, as `other.data = tensor` does, would get a null pointer."""
    message = "This is the storage of a weight that hostlink has offloaded. Use its clone()."
    torch._C._set_storage_data_ptr_access_error_msg(tensor.untyped_storage()._cdata, message)


def require_recent_torch() -> None:
    if not hasattr(torch._C, "_set_storage_data_ptr_access_error_msg"):
        raise Error(
            f"PyTorch {torch.__version__} cannot keep kernels off a tensor that has no memory, "
            "which offload needs. Upgrade it.",
            "unsupported",
        )


def _mapped(function: Callable[[Any], Any], value: Any) -> Any:
    """An operation's arguments nest only in lists and tuples."""
    if isinstance(value, list | tuple):
        return [_mapped(function, each) for each in value]
    return function(value) if isinstance(value, StreamedTensor) else value


@functools.cache
def _written_arguments(operation: Any) -> list[tuple[int, str]]:
    arguments = enumerate(operation._schema.arguments)
    return [
        (at, each.name) for at, each in arguments if each.alias_info and each.alias_info.is_write
    ]


@functools.cache
def _may_be_a_view(operation: Any) -> bool:
    """Such as `reshape` and `to`, which come here whole only in inference mode."""
    return bool(operation.is_view and operation.has_kernel_for_dispatch_key(_COMPOSITE))


class StreamedTensor(torch.Tensor):  # type: ignore[misc]
    """A weight that is fetched for each operation, or a view of one. It cannot be changed.

    Attributes:
        _weight: None while a compiler traces the tensor.
    """

    __torch_function__ = torch._C._disabled_torch_function_impl
    _key: Any
    _weight: Weight | None

    @classmethod
    def _make(cls, key: Any, weight: Weight | None, device: Any, *layout: Any) -> Any:
        dtype, shape, strides, offset = layout
        tensor = torch.Tensor._make_wrapper_subclass(
            cls, shape, strides=strides, storage_offset=offset, dtype=dtype, device=device
        )
        tensor._key, tensor._weight = key, weight
        if weight is not None:
            _forbid_reading(tensor)
        return tensor

    @classmethod
    def _of(cls, weight: Weight, like: Any) -> Any:
        """`like` is dense, and has the order of the weight's elements."""
        device = FRAMEWORK.torch_device(weight.device)
        return cls._make(weight.key, weight, device, like.dtype, like.shape, like.stride(), 0)

    def _layout(self) -> tuple[Any, ...]:
        return self.dtype, self.shape, self.stride(), self.storage_offset()

    def _view(self, like: Any) -> Any:
        with torch.inference_mode(self.is_inference()):
            return self._make(self._key, self._weight, self.device, *StreamedTensor._layout(like))

    def _viewed_by(self, operation: Any, args: Any, kwargs: Any) -> Any:
        assert self._weight is not None
        if operation.overloadpacket not in _VIEWS:  # It changes more than the layout.
            with torch.inference_mode(self.is_inference()):
                return operation(self._fetched(), *args, **kwargs)
        blank = operation(_laid_over(self._weight.blank, *self._layout()), *args, **kwargs)
        if operation.overloadpacket is aten.as_strided and _reach(blank) > len(self._weight.blank):
            self._refuse("this view reaches past its end")
        return [*map(self._view, blank)] if type(blank) is list else self._view(blank)

    def _fetched(self) -> Any:
        """The values in a plain tensor of their own, on the device."""
        assert self._weight is not None
        return _laid_over(self._weight.copied(), *self._layout())

    def _refuse(self, what: str) -> NoReturn:
        name = "This weight" if self._weight is None else f"The weight {self._weight.name}"
        raise Error(
            f"{name} is offloaded, and {what}. Call remove() on the handle that "
            "hostlink.torch.offload returned, or use a clone() of the tensor.",
            "offloaded",
        )

    @classmethod
    def __torch_dispatch__(
        cls, operation: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        for at, name in _written_arguments(operation):
            written = args[at] if at < len(args) else kwargs.get(name)
            _mapped(lambda each: each._refuse("cannot be changed"), written)
        if _may_be_a_view(operation):
            return operation._op_dk(_COMPOSITE, *args, **kwargs)
        if operation.overloadpacket in _SAME:
            same = args[0]._view(args[0])
            vars(same).update(attributes_of(args[0]))  # `Module.to` puts it in the weight's place.
            return same
        if operation.is_view and getattr(args[0], "_weight", None) is not None:
            return args[0]._viewed_by(operation, args[1:], kwargs)
        # These may keep their arguments, or use them in another stream.
        copies = (
            operation.namespace != "aten" or len(types) > 1 or operation.overloadpacket is aten.set_
        )
        return _run(operation, args, kwargs, copies)

    def __tensor_flatten__(self) -> tuple[list[str], Any]:
        return ["_key"], (self.device, self.dtype, self.storage_offset())

    @staticmethod
    def __tensor_unflatten__(inner: dict[str, Any], context: Any, shape: Any, strides: Any) -> Any:
        key, (device, dtype, offset) = inner["_key"], context
        weight = Weight.of_key(key) if type(key) is torch.Tensor and key.is_cpu else None
        return StreamedTensor._make(key, weight, device, dtype, shape, strides, offset)

    @property
    def data(self) -> Any:
        return self.detach()

    @data.setter
    def data(self, value: Any) -> None:
        self._refuse("cannot be moved, converted or replaced")

    def data_ptr(self) -> NoReturn:
        self._refuse("has no address")

    def tolist(self) -> Any:
        return self._fetched().tolist()

    def requires_grad_(self, requires_grad: bool = True) -> Any:
        super().requires_grad_(requires_grad)
        unguarded = refuse_training not in (self._backward_hooks or {}).values()
        if requires_grad and unguarded and self.is_leaf and self._weight is not None:
            self.register_hook(refuse_training)
        return self

    def __repr__(self, **_: Any) -> str:
        return (
            f"StreamedTensor(shape={tuple(self.shape)}, dtype={self.dtype}, device={self.device})"
        )

    def _dressed(self, plain: Any) -> Any:
        if isinstance(self, torch.nn.Parameter):
            return torch.nn.Parameter(plain, self.requires_grad)
        return plain

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._dressed(to_host(self._fetched())).__reduce_ex__(protocol)

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        """Nothing can change the values, so a copy shares them."""
        twin = self._dressed(self.detach())
        vars(twin).update(copy.deepcopy(attributes_of(self), memo))
        return twin


def _run(operation: Any, args: Any, kwargs: Any, copies: bool) -> Any:
    """Runs an operation with plain tensors in place of the streamed ones.

    In inference mode, `linear` and its like come here whole. They choose their kernels by whether
    views of the weight require grad, so they are shown what a resident weight would show.
    """
    whole = torch.is_inference_mode_enabled()

    def present(tensor: StreamedTensor) -> Any:
        if tensor._weight is None:
            return torch.ops.hostlink.fetch(tensor._key, tensor.device, *tensor._layout())
        tracked = whole and tensor.requires_grad
        with torch.inference_mode(False) if tracked else nullcontext():
            values = _laid_over(leases.bytes_of(tensor._weight), *tensor._layout())
            values = values.clone() if copies else values
            return values.detach().requires_grad_() if tracked else values

    with Leases() as leases:
        placed = _mapped(present, args)
        named = {name: _mapped(present, each) for name, each in kwargs.items()}
        with torch.overrides.enable_reentrant_dispatch() if whole else nullcontext():
            return leases.outliving(operation(*placed, **named))


def attributes_of(tensor: Any) -> dict[str, Any]:
    """What the user's code has set on a parameter."""
    own = ("_key", "_weight", "_is_param") if isinstance(tensor, StreamedTensor) else ()
    return {name: value for name, value in vars(tensor).items() if name not in own}


def _fetch(key: Any, device: Any, *layout: Any) -> Any:
    with Leases() as leases:
        return _laid_over(leases.bytes_of(Weight.of_key(key)), *layout).clone()


torch.library.custom_op(
    "hostlink::fetch",
    _fetch,
    mutates_args=(),
    schema="(Tensor key, Device device, ScalarType dtype, SymInt[] shape, SymInt[] strides, "
    "SymInt offset) -> Tensor",
).register_fake(
    lambda key, device, dtype, shape, strides, offset: torch.empty_strided(
        shape, strides, dtype=dtype, device=device
    ).clone()
)
