"""Copies of chosen rows."""

import contextlib
import operator
from typing import Any

import numpy as np

from . import _core, _dtypes, _frameworks
from ._batch import Batch
from ._copy import as_lists
from ._frameworks.base import Framework
from ._operands import Operands
from ._streams import HOST, parse_device
from ._transfer import Transfer


def _as_array(index: Any, name: str) -> Any:
    if not isinstance(index, list | tuple | range | int):
        return index
    array = np.asarray(index)
    if array.dtype == object and all(isinstance(each, int) for each in array.flat):
        raise IndexError(f"An entry of {name} is outside any table.")
    return array if array.size > 0 else array.astype(np.int64)


def _checked_index(view: _core.View, name: str) -> _core.View:
    kind = _dtypes.NAMES[view.dtype]
    if "int" not in kind:
        raise TypeError(f"{name} is {kind}, but must hold integers.")
    return view


def _axis_of(view: _core.View, axis: int) -> int:
    ndim = len(view.shape)
    if not -ndim <= operator.index(axis) < ndim:
        raise IndexError(f"An array of shape {view.shape} has no axis {axis}.")
    return int(axis % ndim)


def _start(
    dst: Any,
    src: Any,
    indices: dict[str, Any],
    axis: int,
    stream: Any,
    convert: bool,
    will_wait: bool,
) -> Transfer:
    _core.enter()
    dsts, srcs = as_lists(dst, src)
    given = {name: _as_array(each, name) for name, each in indices.items() if each is not None}
    operands = Operands([*dsts, *srcs, *given.values()], stream)
    operands.refuse_gradients()
    batch = operands.pair(len(dsts), convert)
    views = {
        name: _checked_index(operands.view(2 * len(dsts) + at), name)
        for at, name in enumerate(given)
    }
    if dsts:
        batch.rows = (views.get("dst_index"), views.get("src_index"), _axis_of(batch.dst[0], axis))
    flight = batch.start(will_wait)
    operands.note_writes(len(dsts), flight)
    return Transfer(flight, operands.leader, batch.stream.device)


def copy_rows(
    dst: Any,
    src: Any,
    *,
    dst_index: Any = None,
    src_index: Any = None,
    axis: int = 0,
    stream: Any = None,
    convert: bool = False,
) -> None:
    """Does `dst[dst_index] = src[src_index]` along an axis, and returns when it is done.

    The indices are checked before anything is written. A negative one counts from the end.

    Args:
        dst: A writable array in any memory, or a list of them, such as the layers of a KV cache.
        src: The same, with the same shapes but for `axis`. A layer may be its own source, if no
            row is in both indices.
        dst_index: Integers, in a list or in an array in any memory. None is every row in turn. It
            may not name a row twice.
        src_index: The same, but it may.
        axis: The axis that the indices choose along.
        stream: As for `copy`.
        convert: As for `copy`.

    Raises:
        IndexError: An index, or the axis, is outside its array.
        ValueError: The numbers of rows or the shapes differ, or `dst_index` repeats a row.
        TypeError: The types differ, or an index does not hold integers.
    """
    indices = {"dst_index": dst_index, "src_index": src_index}
    _start(dst, src, indices, axis, stream, convert, True).wait()


def copy_rows_async(
    dst: Any,
    src: Any,
    *,
    dst_index: Any = None,
    src_index: Any = None,
    axis: int = 0,
    stream: Any = None,
    convert: bool = False,
) -> Transfer:
    """Starts `copy_rows`, and returns without waiting for the stream, as `copy_async` does.

    The indices must be in host memory. They are read during the call, and may then be reused.
    """
    indices = {"dst_index": dst_index, "src_index": src_index}
    return _start(dst, src, indices, axis, stream, convert, False)


def gather(
    table: Any,
    index: Any,
    *,
    device: Any = None,
    axis: int = 0,
    dtype: Any = None,
    stream: Any = None,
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
    on_host = str(device) == "cpu"
    if on_host and framework is not None:
        raise ValueError("A result on the host is of the table's framework. Leave framework out.")
    tables = list(table) if isinstance(table, list | tuple) else [table]
    arrays = [*tables, _as_array(index, "index")]
    owners = [_frameworks.of(each) for each in arrays]
    targets = owners[:-1] if framework is None else [_frameworks.named(framework)] * len(tables)
    batch = Batch(stream, None if on_host else parse_device(device))
    if not on_host and targets:
        homes = (own.device_of(each) for own, each in zip(owners, arrays, strict=True))
        batch.settle(targets[0], next((home for home in homes if home != HOST), HOST))
    operands = Operands(arrays, stream, owners, batch)
    operands.refuse_gradients()
    chosen = _checked_index(operands.view(len(tables)), "index")

    results = []
    for at, target in enumerate(targets):
        source = operands.view(at)
        along = _axis_of(source, axis)
        before, after = source.shape[:along], source.shape[along + 1 :]
        like = _dtypes.form_for(source, dtype, (*before, *chosen.shape, *after))
        if on_host:
            result, view = target.new_on_host(like, target.template(like))
        else:
            result, view = _new_on_device(target, like, batch)
        results.append(result)
        batch.add(view.reshape((*before, chosen.size, *after)), source, True)
        if at > 0 and batch.rows != (None, chosen, along):
            raise ValueError("A negative axis needs tables with equally many dimensions.")
        batch.rows = (None, chosen, along)
    Transfer(batch.start(True), operands.leader, batch.stream.device).wait()
    if batch.explicit and not on_host:
        for target, result in zip(targets, results, strict=True):
            target.record_stream(result)
    return results if isinstance(table, list | tuple) else results[0]


def _new_on_device(target: Framework, like: _core.View, batch: Batch) -> tuple[Any, _core.View]:
    if not batch.explicit:
        batch.follow(target, batch.stream.device)
    with target.allocating_in(batch.stream) if batch.explicit else contextlib.nullcontext():
        return target.new_on_device(like, None, batch.stream, batch.explicit)
