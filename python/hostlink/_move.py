"""Copies into new arrays."""

import contextlib
from collections.abc import Callable
from typing import Any

from . import _core, _dtypes, _frameworks
from ._frameworks.base import Framework
from ._frameworks.builtin import OWN
from ._order import choose_order
from ._streams import HOST, Order, parse_device
from ._tree import is_container, map_leaves


def map_arrays(move: Callable[[Any, Framework], Any], tree: Any) -> Any:
    """Applies `move` to each array in a tree. One that occurs twice moves once."""
    moved: dict[int, Any] = {}
    seen = []  # So that no id is reused.

    def visit(leaf: Any) -> Any:
        framework = _frameworks.of_known_type(type(leaf)) or _frameworks.of_leaf(leaf)
        if framework is None:
            return leaf
        result = moved.get(id(leaf))
        if result is None:
            result = moved[id(leaf)] = move(leaf, framework)
            seen.append(leaf)
        return result

    return map_leaves(visit, tree)


def _map_argument(move: Callable[[Any, Framework], Any], tree: Any) -> Any:
    kind: type = type(tree)
    if is_container(kind):
        return map_arrays(move, tree)
    return move(tree, _frameworks.of(tree))


def _has_type(array: Any, dtype: Any) -> bool:
    return dtype is None or _dtypes.from_argument(dtype) == _dtypes.from_argument(array.dtype)


def _form(source: _core.View, array: Any, target: Framework, dtype: Any) -> tuple[_core.View, Any]:
    """What a framework needs to make the result: its description, and an array to resemble."""
    if dtype is None:
        return source, array
    like = _core.view_of_address((), 0, _dtypes.from_argument(dtype), source.shape, (), False, True)
    return like, target.template(like, array)


class Upload:
    """Makes the device arrays for the leaves that it is given, to be moved as one transfer.

    A `snapshot` is for a producer that goes on to reuse its arrays. It also copies those that are
    in place, and follows the streams that write them, since its `stream` is hostlink's own.
    """

    def __init__(
        self,
        stream: Any,
        device: int | None,
        target: Framework | None,
        dtype: Any = None,
        *,
        snapshot: bool = False,
    ) -> None:
        self.order: Order | None = None
        self.dst: list[_core.View] = []
        self.src: list[_core.View] = []
        self._stream, self._device, self._target = stream, device, target
        self._dtype, self._snapshot = dtype, snapshot
        self._made: list[tuple[Framework, Any]] = []
        self._entered: list[Framework] = []
        self._contexts = None if stream is None else contextlib.ExitStack()

    def add(self, array: Any, framework: Framework) -> Any:
        target = self._target or framework
        device = framework.device_of(array)
        order = self.order if self.order and target in self._entered else self._enter(target)
        if device != HOST or target is not framework:
            in_place = target is framework and device == order.stream.device
            in_place = in_place and not (self._snapshot and target.writable)
            if in_place and target.keeps_device_arrays and _has_type(array, self._dtype):
                return array
            order.follow(framework, device)

        source = framework.view(array, order)
        like, model = _form(source, array, target, self._dtype)
        result, view = target.new_on_device(like, model, order)
        self.dst.append(view)
        self.src.append(source)
        if order.explicit:
            self._made.append((target, result))
        if not framework.tracks_gradient(array):
            return result
        if target is not framework:
            raise ValueError(
                "The tensor requires grad, which another framework cannot carry. Give "
                "tensor.detach()."
            )
        return framework.with_gradient(result, array)

    def _enter(self, target: Framework) -> Order:
        if self.order is None:
            self.order = choose_order(target, (), self._stream, self._device)
            self.order.follows |= self._snapshot
        if self._contexts is not None:
            self._contexts.enter_context(target.allocating_in(self.order.stream))
        elif self._entered:
            target.current_device()  # Starts the framework, whose allocator is about to be used.
            self.order.follow(target, HOST)
        self._entered.append(target)
        return self.order

    def close(self) -> None:
        """Gives the frameworks their own current streams back."""
        if self._contexts is not None:
            self._contexts.close()

    def record_streams(self) -> None:
        """After an explicit stream, passes the new arrays to the current streams."""
        for framework, array in self._made:
            framework.record_stream(array)


def _upload_alone(array: Any, framework: Framework) -> Any:
    """The usual call, one host array with no options, without the cost of an `Upload`."""
    order = choose_order(framework)
    source = framework.view(array, order)
    result, view = framework.new_on_device(source, array, order)
    _core.copy([view], [source], *order.stream)
    return result


def to_device(
    x: Any,
    *,
    device: Any = None,
    dtype: Any = None,
    stream: Any = None,
    framework: str | None = None,
) -> Any:
    """Copies an array to a GPU, as `x.cuda()` does, and returns when it has arrived.

    Args:
        x: An array, or nested dicts, lists and tuples, whose arrays move as one transfer and whose
            other leaves pass through. An array that is already in place is returned as it is.
        device: A number, "cuda:N" or a framework's device. None is the stream's device, or else
            the framework's current one.
        dtype: Converts every array to this type, as `copy` can. None keeps each one's own.
        stream: The stream that orders the copy, and the only one. None is the framework's current
            stream, or the legacy stream if it has none.
        framework: "torch", "cupy" or "jax". None keeps the array's own, and gives a
            `hostlink.Array` for any other input.

    Returns:
        The same structure, with arrays from the framework's allocator. Gradients flow through.

    Raises:
        TypeError: An array is not numeric, or an argument is not of a kind that is listed.
        ValueError: The device does not exist, or an integer does not fit `dtype`.
        hostlink.Error: There is no GPU, or it failed.
    """
    _core.enter()
    if device is None and dtype is None and stream is None and framework is None:
        own = _frameworks.of_known_type(type(x))
        if own is not None and own.device_of(x) == HOST and not own.tracks_gradient(x):
            return _upload_alone(x, own)
    target = None if framework is None else _frameworks.named(framework)
    upload = Upload(stream, parse_device(device), target, dtype)
    try:
        result = _map_argument(upload.add, x)
    finally:
        upload.close()
    if upload.order is not None:
        _core.copy(upload.dst, upload.src, *upload.order.ready())
    upload.record_streams()
    return result


def to_host(g: Any, *, dtype: Any = None, stream: Any = None) -> Any:
    """Copies an array to ordinary host memory, as `g.cpu()` does, and returns when it has arrived.

    The arguments and errors are those of `to_device`. A PyTorch tensor gives a PyTorch tensor, and
    anything else a NumPy array. The result is the caller's alone for as long as it is kept.
    """
    _core.enter()
    # A transfer for each device, unless the caller chose a stream.
    batches: dict[int | None, tuple[Order, list[_core.View], list[_core.View]]] = {}

    def move(array: Any, framework: Framework) -> Any:
        if framework.is_host_result(array) and _has_type(array, dtype):
            return array
        device = framework.device_of(array)
        key = device if stream is None else None
        if key not in batches:
            leader = OWN if device == HOST else framework
            batches[key] = choose_order(leader, [(framework, device)], stream), [], []
        order, dst, src = batches[key]
        order.follow(framework, device)
        src.append(framework.view(array, order))
        result, view = framework.new_on_host(*_form(src[-1], array, framework, dtype))
        dst.append(view)
        if framework.tracks_gradient(array):
            return framework.with_gradient(result, array)
        return result

    result = _map_argument(move, g)
    started = []
    for key, (order, dst, src) in batches.items():
        # Several devices copy at once, where nothing can fail on its data.
        at_once = len(batches) > 1 and key != HOST and dtype is None
        started.append((_core.copy_async if at_once else _core.copy)(dst, src, *order.ready()))
    for each in filter(None, started):
        each.wait()
    return result
