import contextlib
from collections.abc import Callable, Iterator

from .. import _core
from .._arrays.framework import Framework
from .._arrays.streams import HOST, LEGACY, Order, Stream


class Results:
    """The arrays of a load, which a framework makes as the library asks for them."""

    def __init__(
        self, target: Framework, order: Order, made: Callable[[int], object] | None = None
    ) -> None:
        """`made` hears how many arrays there are, whenever some are added."""
        self._target, self._order, self._made = target, order, made
        self._arrays: list[object] = []

    def allocate(self, forms: list[_core.View]) -> list[_core.View] | None:
        """The views of new arrays, or None if they do not fit."""
        views: list[_core.View] = []
        try:
            with self._target.allocating_for(self._order):
                self._target.add_slab(forms, self._order, self._arrays, views)
        except BaseException as failure:
            views.clear()  # A traceback that the caller keeps must not keep them.
            if isinstance(failure, Exception) and self._target.is_out_of_memory(failure):
                return None
            raise
        if self._made:
            self._made(len(self._arrays))
        return views

    def release(self) -> tuple[int, str] | None:
        """Drops the arrays that did not fit, and returns any limit that the framework has."""
        self._arrays.clear()
        self._target.release_cache()
        return self._target.own_limit(self._order.stream.device)

    @contextlib.contextmanager
    def filling(self) -> Iterator[list[object]]:
        """Gives the list of the arrays, which is emptied if the load fails."""
        try:
            yield self._arrays
        except BaseException:
            self._arrays.clear()
            raise
        for array in self._arrays if self._order.explicit else ():
            self._target.record_stream(array)


class HostResults(Results):
    """The arrays of a load into host memory."""

    def __init__(self, target: Framework) -> None:
        super().__init__(target, Order(Stream(HOST, LEGACY), target, explicit=False))

    def allocate(self, forms: list[_core.View]) -> list[_core.View]:
        made = [self._target.new_on_host(each, self._target.template(each)) for each in forms]
        self._arrays += [array for array, _ in made]
        return [view for _, view in made]
