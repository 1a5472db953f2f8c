"""Copies into new arrays."""

import sys
from typing import Any

from .. import _core
from .._arrays import registry
from .._arrays.conversion import parse_conversion
from .._arrays.order import usual_order
from .._arrays.streams import HOST, parse_device
from .download import Download
from .upload import Upload


def to_device(
    x: object,
    *,
    device: object = None,
    dtype: object = None,
    float_dtype: object = None,
    stream: object = None,
    framework: str | None = None,
) -> Any:
    """Copies an array to a GPU, as `x.cuda()` does, and returns when it has arrived.

    Args:
        x: An array, a table, a module, or any nesting of containers, whose arrays move as one
            transfer and whose other leaves pass through. An array that is already in place is
            returned as it is. A module, or another object with a method `to`, ends up as that
            method leaves it.
        device: A number, "cuda:N" or a framework's device. None is the stream's device, or else
            the framework's current one.
        dtype: Converts every array to this type, as `copy` can. None keeps each one's own.
        float_dtype: Converts only the arrays of float64, float32, float16 and bfloat16.
        stream: The stream that orders the copy, and the only one. None is the framework's current
            stream, or the legacy stream if it has none.
        framework: "torch", "cupy" or "jax". None keeps the array's own, and gives a
            `hostlink.Array` for any other input.

    Returns:
        The same structure, with arrays from the framework's allocator. Gradients flow through. A
        table gives a dict of its columns.

    Raises:
        TypeError: An array is not numeric, or an argument is not of a kind that is listed.
        ValueError: The device does not exist, a column has nulls, or an integer does not fit
            `dtype`.
        hostlink.Error: There is no GPU, or it failed.
    """
    if "torch" in sys.modules and sys.modules["torch"].compiler.is_dynamo_compiling():
        from .torch_compiled import traced_to_device

        return traced_to_device(to_device, x, device, dtype, float_dtype, stream, framework)
    _core.enter()
    if device is dtype is float_dtype is stream is framework is None:
        own = registry.of_known_type(type(x))
        if own is not None and (result := own.quick_upload(x)) is not None:
            return result
        if own is not None and own.plain_device_of(x) == HOST:
            order = usual_order(own)  # The usual call is spared the cost of a tree.
            source = own.view(x, order)
            result, view = own.new_on_device(source, x, order)
            _core.copy_one(view, source, *order.stream)
            return result
    target = None if framework is None else registry.named(framework)
    upload = Upload(stream, parse_device(device), target, parse_conversion(dtype, float_dtype))
    result = upload.apply(x)
    upload.record_streams()
    return result


def to_host(
    g: object,
    *,
    dtype: object = None,
    float_dtype: object = None,
    stream: object = None,
    copy: bool = False,
) -> Any:
    """Copies an array to ordinary host memory, as `g.cpu()` does, and returns when it has arrived.

    The other arguments and the errors are those of `to_device`. A PyTorch tensor gives a PyTorch
    tensor, and anything else a NumPy array.

    Args:
        copy: Also copies the arrays that are already on the host, such as an optimizer's step
            counts. Without it they are returned as they are, and change when their owner does.
    """
    if "torch" in sys.modules and sys.modules["torch"].compiler.is_dynamo_compiling():
        from .torch_compiled import traced_to_host

        return traced_to_host(to_host, g, dtype, float_dtype, stream, copy)
    _core.enter()
    if dtype is float_dtype is stream is None:
        own = registry.of_known_type(type(g))
        if own is not None and (device := own.plain_device_of(g)) not in (None, HOST):
            order = usual_order(own, device)
            source = own.view(g, order)
            result, view = own.new_on_host(source, g)
            _core.copy_one(view, source, *order.stream)
            return result
    return Download(stream, parse_conversion(dtype, float_dtype), bool(copy)).apply(g)
