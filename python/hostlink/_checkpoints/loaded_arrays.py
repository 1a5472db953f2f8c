"""Reads a checkpoint's arrays, into the caller's or into new ones."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from .. import _core, _dtypes, _frameworks
from .._frameworks.base import Framework
from .._frameworks.builtin import NUMPY, OWN
from .._messages import TreePath, naming, path_text
from .._operands import Operands
from .._order import choose_order
from .._stashed_tree import elements_of
from .._streams import HOST, names_host, parse_device
from .records import ArrayRecord


def _lined_up(
    into: Any, saved: Any, path: TreePath, seen: set[tuple[int, int]]
) -> Iterator[tuple[Any, ArrayRecord, TreePath]]:
    """Each array of `into`, with the record at the same path."""
    if into is None or (id(into), id(saved)) in seen:
        return
    is_container = isinstance(into, Mapping | list | tuple)
    with naming(path):
        is_array = not is_container and _frameworks.of_leaf(into) is not None
        if isinstance(saved, ArrayRecord) and not is_array:
            raise TypeError(f"The checkpoint has an array here, not a {type(into).__name__}.")
        if is_array and not isinstance(saved, ArrayRecord):
            raise ValueError("The checkpoint has no array here.")
        if not is_container and hasattr(type(into), "state_dict"):
            raise TypeError(
                f"into holds arrays, not a {type(into).__name__}. Give its state_dict()."
            )
    if is_array:
        yield into, saved, path
    elif is_container:
        seen.add((id(into), id(saved)))
        inside = dict(enumerate(saved)) if isinstance(saved, list | tuple) else saved
        for key, each in into.items() if isinstance(into, Mapping) else enumerate(into):
            there = inside.get(key) if isinstance(inside, dict) else None
            yield from _lined_up(each, there, (path, key), seen)


def _check_form(view: _core.View, entry: _core.View) -> None:
    if view.dtype != entry.dtype:
        found, wanted = _dtypes.NAMES[entry.dtype], _dtypes.NAMES[view.dtype]
        raise TypeError(f"The checkpoint has {found}, and the array is {wanted}.")
    if view.shape != entry.shape:
        raise ValueError(f"The checkpoint has shape {entry.shape}, and the array {view.shape}.")
    if view.read_only:
        raise ValueError("The array is read-only.")


class _Filling:
    """Checked copies into the caller's arrays on one device."""

    def __init__(self, members: list[tuple[Any, ArrayRecord, TreePath]]) -> None:
        self._operands = Operands([array for array, _, _ in members], None)
        distinct: dict[Any, tuple[_core.View, ArrayRecord, TreePath]] = {}
        for index, (_, record, path) in enumerate(members):
            with naming(path):
                view = self._operands.writable_view(index)
                _check_form(view, record.entry)
            distinct[elements_of(view), record.tensor, elements_of(record.entry)] = (
                view,
                record,
                path,
            )
        self._copies = list(distinct.values())
        self._shared: set[int] = set()
        for pair in _core.overlaps([view for view, _, _ in self._copies]):
            (_, one, here), (_, other, there) = (self._copies[each] for each in sorted(pair))
            if one.tensor != other.tensor:
                raise ValueError(
                    f"In into, {path_text(here)} and {path_text(there)} share memory, and in the "
                    "checkpoint they do not."
                )
            self._shared.update(pair)

    def run(self) -> None:
        apart = [each for at, each in enumerate(self._copies) if at not in self._shared]
        stream = self._operands.order.ready()
        for some in [apart, *([self._copies[at]] for at in sorted(self._shared))]:
            views, entries = [each[0] for each in some], [each[1].entry for each in some]
            _core.copy(views, entries, *stream, False, self._operands.written)


class LoadedArrays:
    def __init__(self, records: list[ArrayRecord], device: Any) -> None:
        self._records = records
        self._moves = device is not None
        self._device = HOST if names_host(device) else parse_device(device)
        self._arrays: dict[ArrayRecord, Any] = {}

    def fill_existing(self, into: Any, saved: Any) -> None:
        by_device = defaultdict(list)
        for array, record, path in _lined_up(into, saved, None, set()):
            with naming(path):
                by_device[_frameworks.of(array).device_of(array)].append((array, record, path))
            self._arrays.setdefault(record, array)
        for filling in [_Filling(members) for members in by_device.values()]:
            filling.run()

    def all(self) -> list[Any]:
        """An array for each record."""
        groups: dict[Any, dict[str, list[ArrayRecord]]] = defaultdict(lambda: defaultdict(list))
        for record in self._records:
            if record not in self._arrays:
                groups[record.framework, record.device][record.tensor].append(record)
        try:
            for (name, device), by_tensor in groups.items():
                own = {"numpy": NUMPY, "hostlink": OWN}.get(name) or _frameworks.named(name)
                self._make(own, self._place_for(own, device), list(by_tensor.values()))
            return [self._arrays[record] for record in self._records]
        finally:
            self._arrays.clear()  # A traceback that the caller keeps must not keep them.

    def _place_for(self, framework: Framework, saved: int) -> int:
        if saved == HOST:
            return HOST
        if self._moves:
            return framework.current_device() if self._device is None else self._device
        if saved >= _core.device_count():
            raise ValueError(
                f"The checkpoint has arrays of device {saved}, which does not exist. Give device."
            )
        return saved

    def _make(self, framework: Framework, device: int, groups: list[list[ArrayRecord]]) -> None:
        """The records of a group have one tensor."""
        on_host = device == HOST
        order = choose_order() if on_host else choose_order(framework, [(framework, device)])
        entries = [each[0].entry if each[0].offset is None else each[0].whole for each in groups]
        made = []
        for entry, (first, *_) in zip(entries, groups, strict=True):
            like = framework.template_with(entry, first.traits if first.offset is None else {})
            made.append(
                framework.new_on_host(entry, like)
                if on_host
                else framework.new_on_device(entry, like, order)
            )
        _core.copy([view for _, view in made], entries, *order.ready(), False, None)
        for (array, _), group in zip(made, groups, strict=True):
            for record in group:
                own = array
                if record.offset is not None:
                    own = framework.view_within(array, record.offset, record.entry)
                self._arrays[record] = framework.with_traits(own, record.traits)
