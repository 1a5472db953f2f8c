"""`to_device` and `to_host` as `torch.compile` sees them: one tensor's move is an operator."""

from collections.abc import Callable
from typing import Any

import torch

from .. import _core
from .._arrays.conversion import Conversion, parse_conversion
from .._arrays.streams import HOST, parse_device
from .._arrays.torch_gpu import GPU
from .._arrays.torch_tensors import PLAIN, from_torch, to_torch
from .download import Download
from .upload import Upload


def _copy(tensor: torch.Tensor, device: int, dtype: torch.dtype) -> object:
    _core.enter()
    conversion = Conversion(from_torch(dtype), False)
    move = (
        Download(None, conversion, True)
        if device == HOST
        else Upload(None, device, None, conversion)
    )
    move.copies = True  # An operator may not return its input.
    return move.apply(tensor.detach())


def _remember(
    ctx: Any, inputs: tuple[torch.Tensor, int, torch.dtype], output: torch.Tensor
) -> None:
    ctx.source = inputs[0].device, inputs[0].dtype


_operator = torch.library.custom_op(
    "hostlink::move",
    _copy,
    mutates_args=(),
    schema="(Tensor tensor, int device, ScalarType dtype) -> Tensor",
)
_operator.register_fake(
    lambda tensor, device, dtype: torch.empty_like(
        tensor, device=GPU.torch_device(device), dtype=dtype
    )
)
_operator.register_autograd(
    lambda ctx, gradient: (gradient.to(*ctx.source), None, None), setup_context=_remember
)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _device_for(device: object) -> int:
    number = parse_device(device)
    return GPU.current_device() if number is None else number


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _type_for(stored: torch.dtype, dtype: object, float_dtype: object) -> torch.dtype:
    conversion = parse_conversion(dtype, float_dtype)
    return stored if conversion is None else to_torch(conversion.type_for(from_torch(stored)))


_eagerly = torch.compiler.disable(lambda call, value, **options: call(value, **options))


def _moved(tensor: torch.Tensor, device: int, dtype: torch.dtype, copies: bool) -> object:
    if GPU.is_visibly_on(tensor, device) and dtype == tensor.dtype and not copies:
        return tensor
    return torch.ops.hostlink.move(tensor, device, dtype)


def traced_to_device(
    eager: Callable[..., object],
    x: object,
    device: object,
    dtype: object,
    float_dtype: object,
    stream: object,
    framework: str | None,
) -> Any:
    if torch.is_tensor(x) and type(x) in PLAIN and stream is None and framework in (None, "torch"):
        return _moved(x, _device_for(device), _type_for(x.dtype, dtype, float_dtype), False)
    options = {"dtype": dtype, "float_dtype": float_dtype, "stream": stream}
    return _eagerly(eager, x, device=device, framework=framework, **options)


def traced_to_host(
    eager: Callable[..., object],
    g: object,
    dtype: object,
    float_dtype: object,
    stream: object,
    copy: bool,
) -> Any:
    if torch.is_tensor(g) and type(g) in PLAIN and stream is None:
        return _moved(g, HOST, _type_for(g.dtype, dtype, float_dtype), copy)
    return _eagerly(eager, g, dtype=dtype, float_dtype=float_dtype, stream=stream, copy=copy)
