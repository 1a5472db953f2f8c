"""Restoring a stashed tree, into the caller's arrays or into new ones."""

import re
from collections import defaultdict
from typing import NamedTuple

from .. import _core
from .._arrays import registry
from .._arrays.operands import Operands
from .._arrays.order import choose_order
from .._arrays.stored import elements_of
from .._arrays.streams import HOST, Order
from .._base.messages import TreePath, naming, path_text
from .stashed_tree import StashedArray, stashed_at, walk


class _Pair(NamedTuple):
    view: _core.View
    held: StashedArray
    path: TreePath


def _plan(pairs: list[_Pair], order: Order) -> _core.RestorePlan:
    def plan_for(some: list[_Pair]) -> _core.RestorePlan:
        views, indices = [each.view for each in some], [each.held.index for each in some]
        return _core.RestorePlan(some[0].held.stash, views, indices, *order.stream)

    try:
        return plan_for(pairs)
    except (TypeError, ValueError) as failure:
        of_all = failure
    for pair in pairs:  # Finds the pair at fault.
        with naming(pair.path):
            plan_for([pair])
    raise type(of_all)(
        re.sub(r"destination (\d+)", lambda at: path_text(pairs[int(at[1])].path), str(of_all))
    )


class Restore:
    """A checked restore of the caller's arrays, from one of the library's stashes."""

    def __init__(
        self, members: list[tuple[object, StashedArray, TreePath]], stream: object
    ) -> None:
        self.operands = Operands([array for array, _, _ in members], stream)
        self.order = self.operands.order
        distinct = {}
        for index, (_, held, path) in enumerate(members):
            with naming(path):
                view = self.operands.writable_view(index)
            distinct[elements_of(view), held.index] = _Pair(view, held, path)
        self._plan = _plan(list(distinct.values()), self.order)

    def run(self) -> None:
        self._plan.run(*self.order.ready(), self.operands.written)

    def start(self) -> _core.Transfer:
        return self._plan.run_async(*self.order.ready(), self.operands.written)


def restores_into(into: object, stashed: object, stream: object) -> list[Restore]:
    """One for each device, or one in a chosen stream. Nothing has been written yet."""
    groups = defaultdict(list)
    for array, held, path in stashed_at(into, stashed):
        with naming(path):
            device = registry.of(array).device_of(array)
        groups[held.stash, device if stream is None else None].append((array, held, path))
    return [Restore(members, stream) for members in groups.values()]


def _fill_new(
    members: list[StashedArray], stream: object, results: dict[StashedArray, object]
) -> None:
    """The arrays are of one stash, framework and device."""
    framework, device = members[0].framework, members[0].device
    if device == HOST:
        order = choose_order(None, [(framework, HOST)], stream)
        made = [framework.new_on_host(each.form, each.template) for each in members]
    else:
        order = choose_order(framework, [(framework, device)], stream)
        with framework.allocating_for(order):
            made = [framework.new_on_device(each.form, each.template, order) for each in members]
    pairs = [_Pair(view, held, None) for (_, view), held in zip(made, members, strict=True)]
    _plan(pairs, order).run(*order.ready(), None)
    for (array, _), held in zip(made, members, strict=True):
        results[held] = array
        if order.explicit and device != HOST:
            framework.record_stream(array)


def restore_new(stashed: object, stream: object) -> object:
    tree = walk(stashed)
    groups = defaultdict(list)
    for held, framework, _ in tree.arrays:
        groups[held.stash, framework, held.device].append(held)
    results: dict[StashedArray, object] = {}
    try:
        for members in groups.values():
            _fill_new(members, stream, results)
        return tree.rebuild([results[held] for held, _, _ in tree.arrays])
    finally:
        results.clear()  # A traceback that the caller keeps must not keep them.
