from collections.abc import Callable, Sequence
from typing import Any

from . import _core, _dtypes
from ._frameworks.base import Framework
from ._streams import HOST, Stream, parse_stream


class Batch:
    """Pairs of arrays that move as one transfer, and the stream that orders them.

    With no explicit stream, that is the current stream of the framework that settles it, and
    the transfer also follows the current streams of the others.
    """

    __slots__ = ("_handle", "device", "dst", "explicit", "others", "rows", "src", "stream")

    stream: Stream
    """Set by `settle`."""

    def __init__(self, stream: Any, device: int | None = None) -> None:
        self.device = device
        self.explicit = stream is not None
        self._handle: int | None = None
        self.others: dict[tuple[Framework, int], Stream] = {}
        self.dst: list[_core.View] = []
        self.src: list[_core.View] = []
        self.rows: tuple[_core.View | None, _core.View | None, int] | None = None
        """The indices of the destinations and of the sources, and their axis."""
        if self.explicit:
            self._handle, own_device = parse_stream(stream)
            if device is None:
                self.device = own_device
            elif own_device not in (None, device):
                raise ValueError(f"The stream is on device {own_device}, not device {device}.")

    def settle(self, framework: Framework, device: int = HOST) -> Stream:
        """The batch's stream. The first call decides it, from an array's framework and device."""
        if self.device is None:
            self.device = framework.current_device() if device == HOST else device
        if self._handle is None:
            self._handle = framework.current_stream(self.device)
        self.stream = Stream(self.device, self._handle)
        return self.stream

    def follow(self, framework: Framework, device: int) -> None:
        """Orders the transfer after a framework's current stream on a device."""
        key = (framework, self.stream.device if device == HOST else device)
        if key not in self.others and framework.has_streams():
            self.others[key] = Stream(key[1], framework.current_stream(key[1]))

    def add(self, dst: _core.View, src: _core.View, convert: bool, context: str = "") -> None:
        if dst.dtype != src.dtype:
            _dtypes.require_conversion(dst.dtype, src.dtype, convert, context)
        self.dst.append(dst)
        self.src.append(src)

    def wait_for_others(self) -> list[Stream]:
        """Makes the batch's stream wait for those that it follows, and returns them."""
        others = [other for other in self.others.values() if other != self.stream]
        for other in others:
            _core.wait_stream(*self.stream, *other)
        return others

    def run(self, progress: Callable[[int, int], object] | None, names: Sequence[str] = ()) -> None:
        """Copies, and waits. Errors call the pairs by `names`, and `progress` hears of files."""
        if self.src:
            self.wait_for_others()
            _core.run(self.dst, self.src, names, *self.stream, progress)

    def start(self, will_wait: bool) -> _core.Flight | None:
        if not self.src:
            return None
        others = self.wait_for_others()
        if self.rows is None:
            flight = _core.start(self.dst, self.src, *self.stream, will_wait)
        else:
            flight = _core.start_rows(self.dst, self.src, *self.rows, *self.stream, will_wait)
        if flight is not None and not will_wait:
            for other in others:
                flight.wait_on(*other)
        return flight
