"""PyTorch's private names for tensors, storages, streams and autograd."""

import contextlib
import functools
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, TypeVar, cast

import torch
from torch.autograd import forward_ad

Step = functools.partial[Any]
"""A call of a function that is written in C, and so runs no Python code."""

Hooks = OrderedDict[object, Callable[..., object]]
_Result = TypeVar("_Result")
_Subclass = TypeVar("_Subclass", bound=torch.Tensor)

# The public calls do more, such as building a Stream object, which shows on a small copy. A build
# without CUDA lacks the private ones.
current_device: Callable[[], int] = getattr(torch._C, "_cuda_getDevice", torch.cuda.current_device)
current_stream_handle: Callable[[int], int] = getattr(
    torch._C,
    "_cuda_getCurrentRawStream",
    lambda device: torch.cuda.current_stream(device).cuda_stream,
)

_Scope = Callable[[], AbstractContextManager[object]]
without_torch_function = cast(_Scope, torch._C.DisableTorchFunctionSubclass)
"""A context in which subclasses' `__torch_function__` is passed over."""
with_torch_function = cast(_Scope, torch._C._EnableTorchFunction)
without_torch_dispatch = cast(_Scope, torch._C._DisableTorchDispatch)
inference_mode = cast(Callable[[bool], AbstractContextManager[object]], torch._C._InferenceMode)
"""`torch.inference_mode` with no Python code, so Ctrl-C cannot leave it half entered."""
set_grad_enabled: Callable[[bool], None] = torch._C._set_grad_enabled
"""Lasts until the enclosing `inference_mode` ends."""

sharing_methods = ("share_memory_", "_share_fd_cpu_", "_share_filename_cpu_")
"""Those that move a storage to shared memory. `torch.multiprocessing` calls the last two."""

sparse_coo_parts = ("_indices", "_values")
"""The methods that give a COO tensor's parts, whether or not it is coalesced."""


def run_under(mode: torch.overrides.TorchFunctionMode, action: Callable[[], _Result]) -> _Result:
    """`with mode` runs Python code to leave the mode, and Ctrl-C there would leave it on."""
    depth = torch._C._len_torch_function_stack()
    try:
        torch._C._push_on_torch_function_stack(mode)
        return action()
    finally:
        while torch._C._len_torch_function_stack() > depth:
            torch._C._pop_torch_function_stack()


@contextlib.contextmanager
def without_torch_modes() -> Iterator[None]:
    """A context in which modes of `__torch_function__` are passed over, and subclasses are not."""
    depth = torch._C._len_torch_function_stack()
    modes = [torch._C._pop_torch_function_stack() for _ in range(depth)]
    try:
        yield
    finally:
        for each in reversed(modes):
            torch._C._push_on_torch_function_stack(each)


in_functorch: Callable[[], bool] = torch._C._are_functorch_transforms_active


def is_observed() -> bool:
    """Whether a mode, a tracer or a transform sees this thread's operations."""
    has_modes = torch._C._len_torch_dispatch_stack() or torch._C._len_torch_function_stack()
    return bool(has_modes or torch._C._get_tracing_state() or in_functorch())


is_any_autocast_enabled: Callable[[], bool] = torch._C._is_any_autocast_enabled


def base_of(tensor: torch.Tensor) -> torch.Tensor | None:
    """None unless it is a view."""
    return tensor._base


def identity_of(tensor: torch.Tensor) -> int:
    """The same for as long as the C++ tensor lives, whichever Python object it has."""
    return tensor._cdata


node_number: Callable[[], int] = torch._C._autograd._get_sequence_nr
"""Rises with each operation that autograd records on this thread."""


def in_backward() -> bool:
    return bool(torch._C._current_graph_task_id() != -1)


def in_forward_ad() -> bool:
    return forward_ad._current_level >= 0


def use_count(storage: torch.UntypedStorage) -> int:
    """The references that C++ has to a storage."""
    return torch._C._storage_Use_Count(storage._cdata)


def is_alias_of(one: torch.Tensor, other: torch.Tensor) -> bool:
    return bool(torch._C._is_alias_of(one, other))  # type: ignore[attr-defined]


def parse_to(
    args: Sequence[object], kwargs: dict[str, object]
) -> tuple[torch.device | None, torch.dtype | None, torch.memory_format | None]:
    """What the arguments of `Tensor.to` ask for."""
    options = {name: each for name, each in kwargs.items() if name != "copy"}
    device, dtype, _, memory_format = torch._C._nn._parse_to(*args[:3], **options)  # type: ignore[call-overload]
    return device, dtype, memory_format


def version_of(tensor: torch.Tensor) -> int | None:
    """How often it has been changed in place. An inference tensor does not count."""
    return None if tensor.is_inference() else tensor._version


_set_version: Callable[..., None] = torch._C._autograd._unsafe_set_version_counter


@functools.cache
def _sets_versions_in_bulk() -> bool:
    """From PyTorch 2.7 on."""
    with inference_mode(False):
        probe = torch.empty(0, device="cpu")
    try:
        _set_version((probe,), (0,))
    except TypeError:
        return False
    return True


def version_step(tensor: torch.Tensor, version: int) -> Step:
    """Sets the version that the tensor shares with its views."""
    if _sets_versions_in_bulk():
        return functools.partial(_set_version, (tensor,), (version,))
    return functools.partial(_set_version, tensor, version)


def swap_step(one: torch.Tensor, other: torch.Tensor) -> Step:
    """Has two Python objects exchange their C++ tensors, even if views or graphs refer to those."""
    return functools.partial(torch._C._swap_tensor_impl, one, other)


def gradient_hooks(tensor: torch.Tensor) -> Hooks | None:
    """The table of `register_hook`, which stays with the Python object in a swap."""
    return cast(Hooks | None, tensor._backward_hooks)


def gradient_hooks_step(tensor: torch.Tensor, hooks: Hooks | None) -> Step:
    """Has autograd call those hooks for the C++ tensor that the object has by then."""
    return functools.partial(setattr, tensor, "_backward_hooks", hooks)


def accumulation_hooks(tensor: torch.Tensor) -> Hooks | None:
    """As `gradient_hooks`, for `register_post_accumulate_grad_hook`."""
    return cast(Hooks | None, tensor._post_accumulate_grad_hooks)


def accumulation_hooks_step(tensor: torch.Tensor, hooks: Hooks | None) -> Step:
    return functools.partial(setattr, tensor, "_post_accumulate_grad_hooks", hooks)


def hooks_steps(tensor: torch.Tensor) -> list[Step]:
    """After a swap, they have autograd call the Python object's hooks for its new C++ tensor."""
    return [
        gradient_hooks_step(tensor, gradient_hooks(tensor)),
        accumulation_hooks_step(tensor, accumulation_hooks(tensor)),
    ]


PARAMETER_MARK = "_is_param"
"""The attribute that makes a tensor of another class an instance of `nn.Parameter`."""


def as_subclass(kind: type[_Subclass], plain: torch.Tensor, requires_grad: bool) -> _Subclass:
    """A leaf of that class over the same memory. The class's constructor does not run."""
    return torch.Tensor._make_subclass(kind, plain, requires_grad)


def memoryless(
    kind: type[_Subclass],
    device: torch.device,
    dtype: torch.dtype,
    shape: Sequence[int],
    strides: Sequence[int],
    offset: int,
) -> _Subclass:
    """A tensor with no memory, whose class serves its operations in `__torch_dispatch__`."""
    return torch.Tensor._make_wrapper_subclass(
        kind, shape, strides=strides, storage_offset=offset, dtype=dtype, device=device
    )


def unchecked_view(
    empty: torch.Tensor, shape: Sequence[int], strides: Sequence[int], offset: int
) -> torch.Tensor:
    """A view that reaches past the end of a tensor's storage, as those of a parked storage do."""
    start = empty.as_strided((0,), (1,), offset)
    return cast(torch.Tensor, torch.ops.aten._reshape_alias(start, shape, strides)).detach()


def can_forbid_addresses() -> bool:
    """From PyTorch 2.5 on."""
    return hasattr(torch._C, "_set_storage_data_ptr_access_error_msg")


def forbid_address(storage: torch.UntypedStorage, message: str) -> None:
    """Has C++ raise wherever it asks for the storage's address. It cannot be undone."""
    if can_forbid_addresses():
        torch._C._set_storage_data_ptr_access_error_msg(storage._cdata, message)
