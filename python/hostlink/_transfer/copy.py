"""Copies into arrays that the caller already has."""

from collections.abc import Callable, Sequence

from .. import _core
from .._arrays.operands import Operands, finish_writing
from .transfer import Transfer


def as_lists(dst: object, src: object) -> tuple[Sequence[object], Sequence[object]]:
    if isinstance(dst, list | tuple) and isinstance(src, list | tuple):
        return dst, src
    if isinstance(dst, list | tuple) or isinstance(src, list | tuple):
        raise TypeError("Give two arrays or two lists of arrays, not one of each.")
    return [dst], [src]


def _copy_by(
    call: Callable[..., _core.Transfer | None],
    dst: object,
    src: object,
    stream: object,
    convert: bool,
) -> Transfer:
    _core.enter()
    dsts, srcs = as_lists(dst, src)
    operands = Operands([*dsts, *srcs], stream)
    operands.refuse_gradients()
    views = operands.pairs(len(dsts), len(srcs))
    started = call(*views, *operands.order.ready(), bool(convert), operands.written)
    finish_writing([operands], started)
    return Transfer(operands.order, started)


def copy(dst: object, src: object, *, stream: object = None, convert: bool = False) -> None:
    """Copies `src` into `dst`, and returns when the bytes have arrived.

    Args:
        dst: A writable array in any memory, or a list of them.
        src: An array of the same shape and type, with any strides and byte order, or a list as
            long as `dst`. Two lists move as one transfer. It may be the entry of a file.
        stream: The stream that orders the copy, and the only one. None is the current stream of
            the arrays' framework, or the legacy stream if it has none.
        convert: Allows the types to differ: among float64, float32, float16 and bfloat16, among
            integers, or from an integer to a float.

    Raises:
        TypeError: Something is not a numeric array or not a stream, or the types differ.
        ValueError: The shapes differ, `dst` is read-only or overlaps another array, or an
            integer does not fit its new type.
        hostlink.Error: There is no GPU, or it failed.
    """
    _copy_by(_core.copy, dst, src, stream, convert)


def copy_async(
    dst: object, src: object, *, stream: object = None, convert: bool = False
) -> Transfer:
    """Starts `copy`, and returns without waiting for the stream, whatever the memory.

    `src` is read and `dst` written after earlier work in the stream and before later work. Leave
    both alone outside the stream until the transfer is done; you need not keep either alive. It
    refuses what can fail on its data: a file, or integers that might not fit their new type.
    """
    return _copy_by(_core.copy_async, dst, src, stream, convert)
