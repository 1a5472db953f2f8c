"""Copies into new arrays."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

from . import _core, _dtypes, _frameworks
from ._batch import Batch
from ._frameworks.base import Framework
from ._frameworks.builtin import OWN
from ._streams import HOST, Stream, parse_device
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
    like = _dtypes.form_for(source, dtype)
    return like, target.template(like, array)


class Upload:
    """Makes the device arrays for the leaves that it is given, and moves them as one batch."""

    __slots__ = ("_contexts", "_dtype", "_entered", "_made", "_snapshot", "_target", "batch")

    def __init__(
        self, batch: Batch, target: Framework | None, dtype: Any, *, snapshot: bool = False
    ) -> None:
        """A `snapshot` also copies the arrays that are in place, if they can be written."""
        self._snapshot = snapshot
        self.batch = batch
        self._made: list[tuple[Framework, Any]] = []
        self._target = target
        self._dtype = dtype
        self._entered: list[Framework] = []
        self._contexts = contextlib.ExitStack() if batch.explicit else None

    def add(self, array: Any, framework: Framework) -> Any:
        batch = self.batch
        target = self._target or framework
        device = framework.device_of(array)
        if target not in self._entered:
            self._enter(target)
        if device != HOST or target is not framework:
            in_place = target is framework and device == batch.device
            in_place = in_place and not (self._snapshot and target.writable)
            if in_place and target.keeps_device_arrays and _has_type(array, self._dtype):
                return array
            if not batch.explicit:
                batch.follow(framework, device)

        stream, explicit = batch.stream, batch.explicit
        # A snapshot's stream is hostlink's own, so its caller cannot have ordered it.
        source = framework.view(array, stream, explicit and not self._snapshot)
        like, model = _form(source, array, target, self._dtype)
        result, view = target.new_on_device(like, model, stream, explicit)
        batch.dst.append(view)
        batch.src.append(source)
        if explicit:
            self._made.append((target, result))
        if not framework.tracks_gradient(array):
            return result
        if target is not framework:
            raise ValueError(
                "The tensor requires grad, which another framework cannot carry. Give "
                "tensor.detach()."
            )
        return framework.with_gradient(result, array)

    def _enter(self, target: Framework) -> None:
        stream = self.batch.settle(target)
        if self._contexts is not None:
            self._contexts.enter_context(target.allocating_in(stream))
        elif self._entered:
            target.current_device()  # Starts the framework, whose allocator is about to be used.
            self.batch.follow(target, stream.device)
        self._entered.append(target)

    def close(self) -> None:
        """Gives the frameworks their own current streams back."""
        if self._contexts is not None:
            self._contexts.close()

    def record_stream(self) -> None:
        """After an explicit stream, passes the new arrays to the current streams."""
        for framework, array in self._made:
            framework.record_stream(array)


_stream = functools.lru_cache(maxsize=256)(Stream)


def _upload_alone(array: Any, framework: Framework) -> Any:
    """The usual call, one host array with no options, without the cost of a batch."""
    device = framework.current_device()
    stream = _stream(device, framework.current_stream(device))
    source = framework.view(array, stream, False)
    result, view = framework.new_on_device(source, array, stream, False)
    flight = _core.start([view], [source], device, stream.handle, True)
    if flight is not None:
        flight.wait()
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
    upload = Upload(
        Batch(stream, parse_device(device)),
        None if framework is None else _frameworks.named(framework),
        dtype,
    )
    try:
        result = _map_argument(upload.add, x)
    finally:
        upload.close()
    flight = upload.batch.start(True)
    if flight is not None:
        flight.wait()
    upload.record_stream()
    return result


def to_host(g: Any, *, dtype: Any = None, stream: Any = None) -> Any:
    """Copies an array to ordinary host memory, as `g.cpu()` does, and returns when it has arrived.

    The arguments and errors are those of `to_device`. A PyTorch tensor gives a PyTorch tensor, and
    anything else a NumPy array. The result is the caller's alone for as long as it is kept.
    """
    _core.enter()
    shared = None if stream is None else Batch(stream)
    batches: dict[int, Batch] = {}  # One for each device, unless the caller chose a stream.

    def move(array: Any, framework: Framework) -> Any:
        if framework.is_host_result(array) and _has_type(array, dtype):
            return array
        device = framework.device_of(array)
        batch = shared or batches.get(device) or batches.setdefault(device, Batch(None))
        order = batch.settle(framework if device != HOST else OWN, device)
        if shared is None:
            batch.follow(framework, device)
        source = framework.view(array, order, batch.explicit)
        result, view = framework.new_on_host(*_form(source, array, framework, dtype))
        batch.dst.append(view)
        batch.src.append(source)
        if framework.tracks_gradient(array):
            return framework.with_gradient(result, array)
        return result

    result = _map_argument(move, g)
    for flight in [batch.start(True) for batch in ([shared] if shared else batches.values())]:
        if flight is not None:
            flight.wait()
    return result
