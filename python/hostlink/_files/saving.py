"""Saves in the background."""

import functools
import math
import os
import sys

from .. import _core
from .._arrays.streams import Order
from .._transfer.transfer import Transfer


def _finish_in_child() -> None:
    """A forked child of multiprocessing runs no exit handler that could wait, or set its status."""
    import multiprocessing

    if multiprocessing.parent_process() is not None and not _core.finish_saving():
        sys.stdout.flush()
        os._exit(1)


@functools.cache
def _finish_at_exit(process: int) -> None:
    from multiprocessing.util import Finalize

    Finalize(None, _finish_in_child, exitpriority=-sys.maxsize)


class Saving:
    """A save in the background. Dropping it neither blocks nor cancels.

    A failure that none of its methods has raised is raised by the next save, or by a load of the
    same path. Failing those it is printed at exit, and an exit status of 0 becomes 1. A normal exit
    waits for the save.
    """

    __module__ = "hostlink"
    __slots__ = ("_order", "_started")

    def __init__(self, started: _core.Saving | None, order: Order) -> None:
        assert started is not None
        self._started, self._order = started, order
        _finish_at_exit(os.getpid())
        order.release(started.snapshot)

    @property
    def snapshot(self) -> Transfer:
        """The copy of the device arrays, for the other streams to follow if the save got one."""
        return Transfer(self._order, self._started.snapshot)

    def done(self) -> bool:
        """Whether the files are on the disk. Does not block. Raises if the save failed."""
        return self.wait_for(0)

    def wait(self) -> None:
        """Blocks until the files are on the disk. Ctrl-C ends the wait, but not the save."""
        self.wait_for(math.inf)

    def wait_for(self, seconds: float) -> bool:
        """`wait`, for that long at most. Returns whether the files are on the disk."""
        if not seconds >= 0:
            raise ValueError(f"seconds is {seconds}, but must be at least 0.")
        ended = self._started.wait_for(seconds)
        _core.enter()  # Lets go of the arrays.
        return ended
