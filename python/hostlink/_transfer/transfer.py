import time

from .. import _core
from .._arrays.order import choose_order
from .._arrays.streams import Order


class Transfer:
    """A copy in flight, as `copy_async` returns. Dropping it neither blocks nor cancels.

    hostlink keeps the copy's arrays alive until it ends, and lets go of them at `wait`, at `done`
    or at the next hostlink call.
    """

    __module__ = "hostlink"
    __slots__ = ("_order", "_started")

    def __init__(self, order: Order, *started: _core.Transfer | None) -> None:
        self._started = [each for each in started if each is not None]
        self._order = order

    def done(self) -> bool:
        """Whether the bytes have arrived. Does not block. Raises if the copy failed."""
        return all(each.done() for each in self._started)

    def wait(self) -> None:
        """Blocks until the bytes have arrived. Ctrl-C ends the wait, but not the copy."""
        for each in self._started:
            each.wait()

    def wait_for(self, seconds: float) -> bool:
        """`wait`, for that long at most. Returns whether the bytes have arrived."""
        if not seconds >= 0:
            raise ValueError(f"seconds is {seconds}, but must be at least 0.")
        end = time.monotonic() + seconds
        return all(each.wait_for(max(end - time.monotonic(), 0)) for each in self._started)

    def wait_on(self, stream: object) -> None:
        """Makes later work in a stream wait for the copy. The host does not wait.

        None is the current stream of the arrays' framework.
        """
        leader = self._order.leader
        waiting = choose_order(leader, [(leader, self._order.stream.device)], stream)
        for each in self._started:
            each.wait_on(*waiting.stream)
