from typing import Any

from . import _core
from ._frameworks.base import Framework
from ._streams import parse_stream


class Transfer:
    """A copy in flight, as `copy_async` returns. Dropping it neither blocks nor cancels.

    hostlink keeps the copy's arrays alive until it ends, and lets go of them at `wait`, at `done`
    or at the next hostlink call.
    """

    __module__ = "hostlink"
    __slots__ = ("_device", "_flight", "_framework")

    def __init__(self, flight: _core.Flight | None, framework: Framework, device: int) -> None:
        self._flight = flight
        self._framework = framework
        self._device = device

    def done(self) -> bool:
        """Whether the bytes have arrived. Does not block. Raises if the copy failed."""
        return self._flight is None or self._flight.done()

    def wait(self) -> None:
        """Blocks until the bytes have arrived. Ctrl-C ends the wait, but not the copy."""
        if self._flight is not None:
            self._flight.wait()

    def wait_for(self, seconds: float) -> bool:
        """`wait`, for that long at most. Returns whether the bytes have arrived."""
        if not seconds >= 0:
            raise ValueError(f"seconds is {seconds}, but must be at least 0.")
        return self._flight is None or self._flight.wait_for(seconds)

    def wait_on(self, stream: Any) -> None:
        """Makes later work in a stream wait for the copy. The host does not wait.

        None is the current stream of the arrays' framework.
        """
        if stream is None:
            handle, device = self._framework.current_stream(self._device), None
        else:
            handle, device = parse_stream(stream)
        if self._flight is not None:
            self._flight.wait_on(self._device if device is None else device, handle)
