from collections.abc import Callable, Iterable, Mapping, Sequence

from .. import _core
from .._base.arguments import checked_text
from .._base.messages import quoted
from . import registry
from .framework import Framework
from .order import choose_order
from .stored import Draft, Record, commit


def frameworks_by_name(arrays: Mapping[str, object]) -> list[Framework]:
    """The framework of each value of a dict. An error names the key."""
    frameworks = []
    for name, array in arrays.items():
        checked_text(name, "A name")
        try:
            frameworks.append(registry.of(array))
            frameworks[-1].device_of(array)
        except (TypeError, ValueError) as failure:
            raise type(failure)(f"For {quoted(name)}: {failure}") from None
    return frameworks


def views_by_name(names: Iterable[str], view: Callable[[int], _core.View]) -> dict[str, _core.View]:
    """The view of each value of a dict, from its index. An error names the key."""
    views = {}
    for index, name in enumerate(names):
        try:
            views[name] = view(index)
        except (TypeError, ValueError) as failure:
            raise type(failure)(f"For {quoted(name)}: {failure}") from None
    return views


class Operands:
    """Arrays that the caller already has, and the order of a call on them.

    A call that writes them ends with `finish_writing`.
    """

    __slots__ = ("_arrays", "_drafts", "_written", "frameworks", "order")

    def __init__(
        self,
        arrays: Sequence[object],
        stream: object,
        *,
        frameworks: list[Framework] | None = None,
        device: int | None = None,
        target: Framework | None = None,
    ) -> None:
        self._arrays = arrays
        self._written: list[int] = []
        self._drafts: dict[Record, Draft] = {}
        self.frameworks = frameworks or [registry.of(array) for array in arrays]
        places = [
            (each, each.device_of(array))
            for each, array in zip(self.frameworks, arrays, strict=True)
        ]
        self.order = choose_order(target, places, stream, device)

    def track_gradients(self) -> bool:
        pairs = zip(self.frameworks, self._arrays, strict=True)
        return any(each.tracks_gradient(array) for each, array in pairs)

    def refuse_gradients(self) -> None:
        if self.track_gradients():
            raise ValueError(
                "A tensor requires grad, and a copy in place carries no gradient. Use to_device or "
                "to_host, which do, or copy tensor.detach(), or copy under torch.no_grad()."
            )

    def view(self, index: int) -> _core.View:
        return self.frameworks[index].view(self._arrays[index], self.order)

    def writable_view(self, index: int, partly: bool = False) -> _core.View:
        """`partly` says that the call reads the array too, or writes only some of it."""
        self._written.append(index)
        framework, array = self.frameworks[index], self._arrays[index]
        view = framework.writable_view(array, self.order)
        if not view.file_id or (record := framework.record_of(array)) is None:
            return view
        if record not in self._drafts:
            self._drafts[record] = Draft(record)
        return self._drafts[record].view_for(view, self.order.stream, partly)

    def pairs(
        self, count: int, sources: int, partly: bool = False
    ) -> tuple[list[_core.View], list[_core.View]]:
        """The first `count` arrays as destinations, and the next `sources` as sources."""
        return (
            [self.writable_view(index, partly) for index in range(count)],
            [self.view(count + index) for index in range(sources)],
        )

    def written(self, write: _core.Transfer | None) -> None:
        """Tells the frameworks that the destinations are written, by `write` if that still runs."""
        for index in self._written:
            self.frameworks[index].note_write(self._arrays[index], write)
        if write is not None:
            self.order.release(write)


def finish_writing(calls: Sequence[Operands], *running: _core.Transfer | None) -> None:
    """Gives the store what a call has written for parked or offloaded arrays, all or none of it."""
    if drafts := [each for call in calls for each in call._drafts.values()]:
        for call in calls:
            call._drafts.clear()
        for each in filter(None, running):
            each.wait()
        commit(drafts)
