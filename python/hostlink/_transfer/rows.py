"""Copies of chosen rows."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import _core
from .._arrays import registry
from .._arrays.operands import Operands, finish_writing
from .._arrays.streams import HOST, names_host, parse_device
from .._base import dtypes
from .copy import as_lists
from .transfer import Transfer


def _as_array(index: object, name: str) -> object:
    if not isinstance(index, list | tuple | range | int):
        return index
    array = np.asarray(index)
    if array.dtype == object and all(isinstance(each, int) for each in array.flat):
        raise IndexError(f"An entry of {name} is outside any table.")
    return array if array.size > 0 else array.astype(np.int64)


def _axis_of(views: list[_core.View], axis: int) -> int:
    axes = set()
    for view in views:
        if not -len(view.shape) <= operator.index(axis) < len(view.shape):
            raise IndexError(f"An array of shape {view.shape} has no axis {axis}.")
        axes.add(int(axis % len(view.shape)))
    if len(axes) > 1:
        raise ValueError("A negative axis needs tables with equally many dimensions.")
    return axes.pop() if axes else 0


def _copy_by(
    call: Callable[..., _core.Transfer | None],
    dst: object,
    src: object,
    indices: dict[str, object],
    axis: int,
    stream: object,
    convert: bool,
) -> Transfer:
    _core.enter()
    dsts, srcs = as_lists(dst, src)
    given = {name: _as_array(each, name) for name, each in indices.items() if each is not None}
    operands = Operands([*dsts, *srcs, *given.values()], stream)
    operands.refuse_gradients()
    layers = operands.pairs(len(dsts), len(srcs), partly=True)
    views = {name: operands.view(len(dsts) + len(srcs) + at) for at, name in enumerate(given)}
    rows = (views.get("dst_index"), views.get("src_index"), _axis_of(layers[0], axis))
    started = call(*layers, *rows, *operands.order.ready(), bool(convert), operands.written)
    finish_writing([operands], started)
    return Transfer(operands.order, started)


def copy_rows(
    dst: object,
    src: object,
    *,
    dst_index: object = None,
    src_index: object = None,
    axis: int = 0,
    stream: object = None,
    convert: bool = False,
) -> None:
    """Does `dst[dst_index] = src[src_index]` along an axis, and returns when it is done.

    The indices are checked before anything is written. A negative one counts from the end.

    Args:
        dst: A writable array in any memory, or a list of them, such as the layers of a KV cache.
        src: An array or list like `dst`, with its shapes but for `axis`. A layer may be its own
            source, if no row is in both indices.
        dst_index: Integers, in a list or in an array in any memory. None is every row in turn. It
            may not name a row twice.
        src_index: Integers, as for `dst_index`. It may name a row twice.
        axis: The axis that the indices choose along.
        stream: As for `copy`.
        convert: As for `copy`.

    Raises:
        IndexError: An index, or the axis, is outside its array.
        ValueError: The numbers of rows or the shapes differ, `dst_index` repeats a row, or `axis`
            is negative and the layers differ in their numbers of dimensions.
        TypeError: The types differ, or an index does not hold integers.
    """
    indices = {"dst_index": dst_index, "src_index": src_index}
    _copy_by(_core.copy_rows, dst, src, indices, axis, stream, convert)


def copy_rows_async(
    dst: object,
    src: object,
    *,
    dst_index: object = None,
    src_index: object = None,
    axis: int = 0,
    stream: object = None,
    convert: bool = False,
) -> Transfer:
    """Starts `copy_rows`, and returns without waiting for the stream, as `copy_async` does.

    The indices must be in host memory. They are read during the call, and may then be reused.
    """
    indices = {"dst_index": dst_index, "src_index": src_index}
    return _copy_by(_core.copy_rows_async, dst, src, indices, axis, stream, convert)


def gather(
    table: object,
    index: object,
    *,
    device: object = None,
    axis: int = 0,
    dtype: object = None,
    stream: object = None,
    framework: str | None = None,
) -> Any:
    """Returns `table[index]` as a new device array, once it has arrived.

    Args:
        table: An array in any memory or in a file, or a list of them, which gives a list.
        index: As `src_index` in `copy_rows`. Its shape takes the place of `axis` in the result.
        device: As for `to_device`, or "cpu" for a result such as `to_host` gives.
        axis: The axis that `index` chooses along.
        dtype: As for `to_device`.
        stream: As for `to_device`.
        framework: As for `to_device`.
    """
    _core.enter()
    on_host = names_host(device)
    if on_host and framework is not None:
        raise ValueError("A result on the host is of the table's framework. Leave framework out.")
    tables = list(table) if isinstance(table, list | tuple) else [table]
    arrays = [*tables, _as_array(index, "index")]
    owners = [registry.of(each) for each in arrays]
    targets = owners[:-1] if framework is None else [registry.named(framework)] * len(tables)
    operands = Operands(
        arrays,
        stream,
        frameworks=owners,
        device=None if on_host else parse_device(device),
        target=None if on_host or not targets else targets[0],
    )
    operands.refuse_gradients()
    *sources, chosen = (operands.view(at) for at in range(len(arrays)))
    order = operands.order
    results: list[Any] = []

    def allocate(forms: list[_core.View]) -> list[_core.View]:
        (like,), target = forms, targets[len(results)]
        if on_host:
            result, view = target.new_on_host(like, target.template(like))
        else:
            with target.allocating_for(order):
                result, view = target.new_on_device(like, None, order)
            order.follow(target, HOST)
            order.ready()
        results.append(result)
        return [view]

    along = _axis_of(sources, axis)
    _core.gather(sources, chosen, along, dtypes.wanted(dtype), *order.ready(), allocate)
    if order.explicit and not on_host:
        for target, result in zip(targets, results, strict=True):
            target.record_stream(result)
    return results if isinstance(table, list | tuple) else results[0]
