"""`to_device` and `to_host` as `torch.compile` sees them: one tensor's move is an operator."""

from typing import Any

import torch

from .. import _core
from .._arrays.conversion import Conversion, parse_conversion
from .._arrays.streams import HOST, parse_device
from .._arrays.torch import FRAMEWORK, PLAIN, from_torch, to_torch
from . import move
from .download import Download
from .upload import Upload


def _place(device: int) -> Any:
    return torch.device("cpu") if device == HOST else FRAMEWORK.torch_device(device)


def _copy(tensor: Any, device: int, dtype: Any) -> Any:
    _core.enter()
    conversion = Conversion(from_torch(dtype), False)
    move = (
        Download(None, conversion, True)
        if device == HOST
        else Upload(None, device, None, conversion)
    )
    move.copies = True  # An operator may not return its input.
    return move.apply(tensor.detach())


def _remember(ctx: Any, inputs: Any, output: Any) -> None:
    ctx.source = inputs[0].device, inputs[0].dtype


_operator = torch.library.custom_op(
    "hostlink::move",
    _copy,
    mutates_args=(),
    schema="(Tensor tensor, int device, ScalarType dtype) -> Tensor",
)
_operator.register_fake(
    lambda tensor, device, dtype: torch.empty_like(tensor, device=_place(device), dtype=dtype)
)
_operator.register_autograd(
    lambda ctx, gradient: (gradient.to(*ctx.source), None, None), setup_context=_remember
)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _device_for(device: Any) -> int:
    number = parse_device(device)
    return FRAMEWORK.current_device() if number is None else number


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _type_for(stored: Any, dtype: Any, float_dtype: Any) -> Any:
    conversion = parse_conversion(dtype, float_dtype)
    return stored if conversion is None else to_torch(conversion.type_for(from_torch(stored)))


_EMULATED = _core.emulated()
_eagerly = torch.compiler.disable(lambda call, value, **options: call(value, **options))


def _moved(tensor: Any, device: int, dtype: Any, copies: bool) -> Any:
    # The compiler cannot see where a tensor of the emulated device is.
    in_place = not _EMULATED and (tensor.device.index if tensor.is_cuda else HOST) == device
    if in_place and dtype == tensor.dtype and not copies:
        return tensor
    return torch.ops.hostlink.move(tensor, device, dtype)


def traced_to_device(
    x: Any, device: Any, dtype: Any, float_dtype: Any, stream: Any, framework: str | None
) -> Any:
    if type(x) in PLAIN and stream is None and framework in (None, "torch"):
        return _moved(x, _device_for(device), _type_for(x.dtype, dtype, float_dtype), False)
    options = {"dtype": dtype, "float_dtype": float_dtype, "stream": stream}
    return _eagerly(move.to_device, x, device=device, framework=framework, **options)


def traced_to_host(g: Any, dtype: Any, float_dtype: Any, stream: Any, copy: bool) -> Any:
    if type(g) in PLAIN and stream is None:
        return _moved(g, HOST, _type_for(g.dtype, dtype, float_dtype), copy)
    return _eagerly(move.to_host, g, dtype=dtype, float_dtype=float_dtype, stream=stream, copy=copy)
