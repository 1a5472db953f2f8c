"""Reads a checkpoint's arrays, into the caller's or into new ones."""

from collections import defaultdict, deque
from collections.abc import Mapping

from .. import _core
from .._arrays import registry
from .._arrays.builtin import NUMPY, OWN
from .._arrays.framework import Framework
from .._arrays.operands import Operands, finish_writing
from .._arrays.order import choose_order
from .._arrays.stored import elements_of
from .._arrays.streams import HOST, Order, names_host, parse_device
from .._base import dtypes
from .._base.arguments import Progress
from .._base.messages import TreePath, naming, path_text
from .._trees import containers
from .._trees.lining_up import lined_up
from .._trees.tree import Parts
from .records import ArrayRecord

_BUILT_IN: dict[str, Framework] = {"numpy": NUMPY, "hostlink": OWN}
_Groups = list[list[ArrayRecord]]


def _open(value: object, path: TreePath) -> Framework | Parts | None:
    """A checkpoint names the items of its containers by key, by field or by index."""
    if isinstance(value, Mapping):
        return Parts(list(value), list(value.values()), list)
    if isinstance(value, list | tuple | deque):
        return Parts(range(len(value)), list(value), list)
    if hasattr(type(value), "state_dict"):
        raise TypeError(f"into holds arrays, not a {type(value).__name__}. Give its state_dict().")
    if containers.has_fields(type(value)):
        return Parts(list(fields := containers.attributes_of(value)), list(fields.values()), list)
    framework = registry.of_leaf(value)
    if framework is None and any(containers.held_arrays(value)):
        raise TypeError(
            f"A {type(value).__name__} holds arrays that a checkpoint has no names for. Give them "
            "in dicts, lists, tuples or dataclasses."
        )
    return framework


def _check_form(view: _core.View, entry: _core.View) -> None:
    if view.dtype != entry.dtype:
        found, wanted = dtypes.NAMES[entry.dtype], dtypes.NAMES[view.dtype]
        raise TypeError(f"The checkpoint has {found}, and the array is {wanted}.")
    if view.shape != entry.shape:
        raise ValueError(f"The checkpoint has shape {entry.shape}, and the array {view.shape}.")
    if view.read_only:
        raise ValueError("The array is read-only.")


class _Tally:
    """Shows several copies to a progress function as one."""

    def __init__(self, progress: Progress, total: int) -> None:
        self._progress, self._total, self._begun = progress, total, 0

    def for_copy_of(self, entries: list[_core.View]) -> Progress:
        progress, before = self._progress, self._begun
        self._begun += sum(each.nbytes for each in entries)
        return None if progress is None else lambda done, _: progress(before + done, self._total)


class _Filling:
    """Checked copies into the caller's arrays, in one stream."""

    def __init__(self, members: list[tuple[object, ArrayRecord, TreePath]], stream: object) -> None:
        self.operands = Operands([array for array, _, _ in members], stream)
        distinct: dict[object, tuple[_core.View, ArrayRecord, TreePath]] = {}
        for index, (_, record, path) in enumerate(members):
            with naming(path):
                view = self.operands.writable_view(index)
                _check_form(view, record.entry)
            distinct[elements_of(view), record.tensor, elements_of(record.entry)] = (
                view,
                record,
                path,
            )
        self._copies = list(distinct.values())
        self.nbytes = sum(view.nbytes for view, _, _ in self._copies)
        self._has_written = False
        self._shared: set[int] = set()
        for group in _core.overlap_groups([view for view, _, _ in self._copies]):
            (_, one, here), *others = (self._copies[each] for each in group)
            for _, other, there in others:
                if one.tensor != other.tensor:
                    raise ValueError(
                        f"In into, {path_text(here)} and {path_text(there)} share memory, and in "
                        "the checkpoint they do not."
                    )
            self._shared.update(group)

    def run(self, tally: _Tally) -> None:
        apart = [each for at, each in enumerate(self._copies) if at not in self._shared]
        stream = self.operands.order.ready()
        for some in [apart, *([self._copies[at]] for at in sorted(self._shared))]:
            views, entries = [each[0] for each in some], [each[1].entry for each in some]
            written = self._written_again if self._has_written else self._written
            _core.copy(views, entries, *stream, False, written, tally.for_copy_of(entries))

    def _written(self, write: _core.Transfer | None) -> None:
        self._has_written = True
        self.operands.written(write)

    def _written_again(self, write: _core.Transfer | None) -> None:
        """The frameworks have heard of every array, and need only a copy that still runs."""
        if write is not None:
            self.operands.written(write)


class _Making:
    """New arrays of one framework, in one place. The records of a group have one tensor."""

    def __init__(self, framework: Framework, order: Order, on_host: bool, groups: _Groups) -> None:
        self._framework, self._order = framework, order
        self._on_host, self._groups = on_host, groups
        self._entries = [
            first.entry if first.offset is None else first.whole for first, *_ in groups
        ]
        self.nbytes = sum(each.nbytes for each in self._entries)

    def _allocate(self, entry: _core.View, first: ArrayRecord) -> tuple[object, _core.View]:
        framework = self._framework
        like = framework.template_with(entry, first.traits if first.offset is None else {})
        if self._on_host:
            return framework.new_on_host(entry, like)
        with framework.allocating_for(self._order):
            return framework.new_on_device(entry, like, self._order)

    def run(self, tally: _Tally, arrays: dict[ArrayRecord, object]) -> None:
        framework, entries = self._framework, self._entries
        made = [
            self._allocate(entry, group[0])
            for entry, group in zip(entries, self._groups, strict=True)
        ]
        views, progress = [view for _, view in made], tally.for_copy_of(entries)
        _core.copy(views, entries, *self._order.ready(), False, None, progress)
        for (array, _), group in zip(made, self._groups, strict=True):
            if self._order.explicit and not self._on_host:
                framework.record_stream(array)
            for record in group:
                own = array
                if record.offset is not None:
                    own = framework.view_within(array, record.offset, record.entry)
                arrays[record] = framework.with_traits(own, record.traits)


class LoadedArrays:
    def __init__(self, records: list[ArrayRecord], device: object, stream: object) -> None:
        self._records, self._stream = records, stream
        self._moves = device is not None
        self._device = HOST if names_host(device) else parse_device(device)
        self._arrays: dict[ArrayRecord, object] = {}

    def read(self, into: object, saved: object, strict: bool, progress: Progress) -> list[object]:
        """An array for each record: that of `into` at its path in `saved`, or else a new one."""
        try:
            fillings, makings = self._fillings(into, saved, strict), self._makings()
            tally = _Tally(progress, sum(each.nbytes for each in fillings + makings))
            for filling in fillings:
                filling.run(tally)
            for making in makings:
                making.run(tally, self._arrays)
            finish_writing([each.operands for each in fillings])
            return [self._arrays[record] for record in self._records]
        finally:
            self._arrays.clear()  # A traceback that the caller keeps must not keep them.

    def _fillings(self, into: object, saved: object, strict: bool) -> list[_Filling]:
        groups = defaultdict(list)
        for array, record, path in lined_up(into, saved, _open, ArrayRecord, "checkpoint", strict):
            with naming(path):
                device = registry.of(array).device_of(array)
            groups[device if self._stream is None else None].append((array, record, path))
            self._arrays.setdefault(record, array)
        return [_Filling(members, self._stream) for members in groups.values()]

    def _makings(self) -> list[_Making]:
        groups: dict[tuple[str, int], dict[str, list[ArrayRecord]]] = defaultdict(
            lambda: defaultdict(list)
        )
        for record in self._records:
            if record not in self._arrays:
                groups[record.framework, record.device][record.tensor].append(record)
        makings = []
        for (name, saved), by_tensor in groups.items():
            own = _BUILT_IN.get(name) or registry.named(name)
            on_host = HOST in (saved, self._device)
            order = choose_order(stream=self._stream) if on_host else self._order_for(own, saved)
            makings.append(_Making(own, order, on_host, list(by_tensor.values())))
        return makings

    def _order_for(self, framework: Framework, saved: int) -> Order:
        if self._moves or self._stream is not None:
            return choose_order(framework, (), self._stream, self._device)
        if saved >= _core.device_count():
            raise ValueError(
                f"The checkpoint has arrays of device {saved}, which does not exist. Give device."
            )
        return choose_order(framework, [(framework, saved)])
