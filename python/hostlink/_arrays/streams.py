"""Streams and devices as callers name them."""

import contextlib
import operator
import re
import sys
from typing import Any, NamedTuple

from .. import _core
from .._base.messages import quoted

HOST = -1
"""In place of a device's number, for host memory."""
LEGACY = 1
PER_THREAD = 2


class Stream(NamedTuple):
    device: int
    handle: int


class StreamSource:
    """A framework's current device and streams. The defaults suit one that has none."""

    def current_device(self) -> int:
        return _core.choose_device(None)

    def current_stream(self, device: int) -> int:
        return LEGACY

    def has_streams(self) -> bool:
        """Whether it may have work in flight that a copy must follow."""
        return False

    def is_capturing(self) -> bool:
        return False

    def allocating_in(self, stream: Stream) -> contextlib.AbstractContextManager[object]:
        """Makes `stream` current, so that new arrays take memory that it may write at once."""
        return contextlib.nullcontext()

    def allocating_for(self, order: "Order") -> contextlib.AbstractContextManager[object]:
        return self.allocating_in(order.stream) if order.explicit else contextlib.nullcontext()


class Order:
    """The stream that orders a call, and the other streams that it follows.

    Attributes:
        leader: The framework whose current stream it is, unless it is explicit.
        explicit: Whether the caller named the stream, so that new arrays must be made in it.
        follows: Whether the streams that write the arrays are followed, which is otherwise up to
            whoever named the stream.
    """

    __slots__ = ("explicit", "follows", "leader", "others", "stream")

    def __init__(self, stream: Stream, leader: StreamSource, explicit: bool) -> None:
        self.stream = stream
        self.leader = leader
        self.explicit = explicit
        self.follows = not explicit
        self.others: tuple[Stream, ...] = ()

    def add(self, other: Stream) -> None:
        if other != self.stream and other not in self.others:
            self.others += (other,)

    def follow(self, framework: StreamSource, device: int) -> None:
        """Adds a framework's current stream on a device, unless the stream is explicit."""
        if self.explicit or (framework is self.leader and device in (HOST, self.stream.device)):
            return
        if framework.has_streams():
            device = self.stream.device if device == HOST else device
            self.add(Stream(device, framework.current_stream(device)))

    def ready(self) -> Stream:
        """The stream, once it waits for the work now in the others."""
        for other in self.others:
            _core.wait_stream(*self.stream, *other)
        return self.stream

    def release(self, write: _core.Transfer) -> None:
        """Makes the others wait for a transfer that was started in the stream."""
        for other in self.others:
            write.wait_on(*other)


def parse_stream(stream: object) -> tuple[int, int | None]:
    """A stream's handle, and its device unless it is a default stream that does not say."""
    if hasattr(stream, "__cuda_stream__"):
        described = stream.__cuda_stream__
        handle = (described() if callable(described) else described)[1]
    elif hasattr(stream, "cuda_stream"):
        handle = stream.cuda_stream
    elif getattr(getattr(stream, "device", None), "type", None) == "cuda" and hasattr(
        stream, "stream_id"
    ):  # A `torch.Stream`, as `torch.accelerator` gives.
        ids = {name: getattr(stream, name) for name in ("stream_id", "device_index", "device_type")}
        handle = sys.modules["torch"].cuda.Stream(**ids).cuda_stream
    elif hasattr(stream, "ptr") and hasattr(stream, "wait_event"):
        handle = stream.ptr
    elif isinstance(stream, int) and not isinstance(stream, bool):
        handle = stream
    else:
        raise TypeError(
            f"{type(stream).__name__} is not a stream. Give a PyTorch or CuPy stream, an object "
            "with __cuda_stream__, or a handle as an int."
        )
    if not 0 <= handle < 2**64:
        raise ValueError(f"{handle} is not the handle of a stream.")
    if handle > PER_THREAD:
        return handle, _core.stream_device(handle)
    return handle or LEGACY, getattr(getattr(stream, "device", None), "index", None)


def names_host(device: object) -> bool:
    """Whether a `device` argument is "cpu", or a framework's device for that."""
    name = device if isinstance(device, str) else getattr(device, "type", None)
    name = getattr(device, "platform", name)
    return isinstance(name, str) and re.fullmatch(r"cpu(:0)?", name.strip().lower()) is not None


def parse_device(device: Any) -> int | None:
    """A device's number, checked; None for the current one."""
    if device is None:
        return None
    if hasattr(device, "local_hardware_id"):  # JAX
        number = device.local_hardware_id if device.platform == "gpu" else str(device)
    elif hasattr(device, "compute_capability"):  # CuPy
        number = device.id
    elif isinstance(device, str) or hasattr(device, "type"):  # PyTorch
        number = str(device)
    elif hasattr(device, "__index__") and not isinstance(device, bool):
        number = operator.index(device)
    else:
        raise TypeError(
            f'{type(device).__name__} is not a device. Give a number, "cuda:N", or a '
            "framework's device."
        )
    if isinstance(number, str):
        match = re.fullmatch(r"(?:cuda|gpu)(?::([0-9]+))?|([0-9]+)", number.strip().lower())
        if match is None:
            raise ValueError(
                f'{quoted(str(device))} is not a CUDA device. Give a number or "cuda:N".'
            )
        if match.lastindex is None:
            return None
        number = int(match[match.lastindex])
    if abs(number) >= 2**31:
        raise ValueError(f"Device {number} does not exist.")
    return _core.choose_device(number)
