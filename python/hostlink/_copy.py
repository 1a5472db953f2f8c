"""Copies into arrays that the caller already has."""

from collections.abc import Sequence
from typing import Any

from . import _core, _dtypes
from ._operands import Operands
from ._transfer import Transfer


def _as_lists(dst: Any, src: Any) -> tuple[Sequence[Any], Sequence[Any]]:
    dst_is_list, src_is_list = isinstance(dst, list | tuple), isinstance(src, list | tuple)
    if dst_is_list != src_is_list:
        raise TypeError("Give two arrays or two lists of arrays, not one of each.")
    if not dst_is_list:
        return [dst], [src]
    if len(dst) != len(src):
        raise ValueError(
            f"There are {len(dst)} destinations and {len(src)} sources; each needs a partner."
        )
    return dst, src


def _start(dst: Any, src: Any, stream: Any, will_wait: bool) -> Transfer:
    _core.enter()
    dsts, srcs = _as_lists(dst, src)
    operands = Operands([*dsts, *srcs], stream)
    operands.refuse_gradients()
    batch = operands.batch
    for index in range(len(dsts)):
        batch.dst.append(operands.writable_view(index))
        batch.src.append(operands.view(len(dsts) + index))
        _dtypes.require_same(batch.dst[-1].dtype, batch.src[-1].dtype)
    flight = batch.start(will_wait)
    operands.note_writes(len(dsts), flight)
    return Transfer(flight, operands.leader, batch.stream.device)


def copy(dst: Any, src: Any, *, stream: Any = None, convert: bool = False) -> None:
    """Copies `src` into `dst`, and returns when the bytes have arrived.

    Args:
        dst: A writable array in any memory, or a list of them.
        src: An array of the same shape and type, with any strides and byte order, or a list as
            long as `dst`. Two lists move as one transfer. It may be the entry of a file.
        stream: The stream that orders the copy, and the only one. None is the current stream of
            the arrays' framework, or the legacy stream if it has none.
        convert: Allows the types to differ where hostlink offers that conversion. It offers none.

    Raises:
        TypeError: Something is not a numeric array or not a stream, or the types differ.
        ValueError: The shapes differ, or `dst` is read-only or overlaps another array.
        hostlink.Error: There is no GPU, or it failed.
    """
    _start(dst, src, stream, True).wait()


def copy_async(dst: Any, src: Any, *, stream: Any = None, convert: bool = False) -> Transfer:
    """Starts `copy`, and returns without waiting for the stream, whatever the memory.

    `src` is read and `dst` written after earlier work in the stream and before later work. Leave
    both alone outside the stream until the transfer is done; you need not keep either alive.
    """
    return _start(dst, src, stream, False)
