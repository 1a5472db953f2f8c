"""Which tensors hold a state's arrays. Arrays that share memory share a tensor."""

from collections import defaultdict

from .. import _core
from .._arrays.builtin import NUMPY
from .._arrays.framework import Framework
from .._arrays.order import choose_order
from .._arrays.stored import elements_of
from .._arrays.streams import Order
from .._base import dtypes
from .._base.messages import TreePath, name_path
from .._trees.tree import Leaf
from .records import PAIRS

Record = dict[str, object]
_LONGEST_NAME = 200
_BYTE = dtypes.named("uint8")
_PAIRED = {dtypes.named(kind): dtypes.named(part) for kind, part in PAIRS.items()}
_UNPORTABLE = {dtypes.named("longdouble"), dtypes.named("clongdouble")}


class _Tensors(dict[str, _core.View]):
    """Tensors under the names of their paths, such as "optimizer.state.0.exp_avg"."""

    def __init__(self) -> None:
        self._prefixes = {id(None): ""}

    def _text_of(self, path: TreePath) -> str:
        if path is None:
            return ""
        container, key = path
        if (prefix := self._prefixes.get(id(container))) is None:
            prefix = self._prefixes[id(container)] = self._text_of(container) + "."
        if not isinstance(key, str):
            key = str(key) if isinstance(key, int) and abs(key) < 2**64 else "_"
        elif not key.isascii():
            key = key.encode(errors="replace").decode()
        name: str = prefix + key
        return name[:_LONGEST_NAME]

    def add(self, path: TreePath, view: _core.View, record: Record) -> None:
        name = self._text_of(path)
        while name in self or name == "__metadata__":
            name = f"{name}#{len(self)}"
        if view.dtype in _PAIRED:
            record["dtype"], view = dtypes.NAMES[view.dtype], _as_pairs(view)
        self[name], record["tensor"] = view, name


def _sharers(views: list[_core.View], places: list[tuple[Framework, int]]) -> dict[int, list[int]]:
    """For each array that is tied to others of its framework or overlaps them, all of those."""
    viewable: dict[object, list[int]] = defaultdict(list)
    tied: dict[object, list[int]] = defaultdict(list)
    for index, (view, place) in enumerate(zip(views, places, strict=True)):
        if place[0].has_views and not view.swapped:
            viewable[place].append(index)
        elif view.size > 0:
            tied[place, elements_of(view)].append(index)
    groups = [each for each in tied.values() if len(each) > 1]
    for indices in viewable.values():
        found = _core.overlap_groups([views[index] for index in indices])
        groups += ([indices[at] for at in group] for group in found)
    return {index: group for group in groups for index in group}


def _bytes_under(views: list[_core.View], framework: Framework) -> _core.View:
    begins, ends = [], []
    for view in views:
        reaches = [(n - 1) * stride for n, stride in zip(view.shape, view.strides, strict=True)]
        begins.append(view.address + sum(min(each, 0) for each in reaches))
        ends.append(view.address + sum(max(each, 0) for each in reaches) + view.nbytes // view.size)
    begin = min(begins)
    if framework is not NUMPY:  # Their arrays are aligned, and must be again.
        begin -= begin % max(dtypes.SIZES[view.dtype] for view in views)
    return _core.view_beside(views[0], begin, _BYTE, (max(ends) - begin,), ())


def _holder_of(views: list[_core.View], framework: Framework) -> _core.View:
    """One of the views, if it has all of their bytes as a tensor would, or else those bytes."""
    under, largest = _bytes_under(views, framework), max(views, key=lambda each: each.nbytes)
    covers = (largest.address, largest.nbytes) == (under.address, under.nbytes)
    return largest if covers and largest.is_row_major and largest.dtype not in _PAIRED else under


def _as_pairs(view: _core.View) -> _core.View:
    part = _PAIRED[view.dtype]
    layout = (*view.shape, 2), (*view.strides, dtypes.SIZES[part])
    return _core.view_beside(view, view.address, part, *layout)


def _viewed(
    found: list[Leaf], stream: object
) -> tuple[list[_core.View], list[tuple[Framework, int]], Order]:
    places, views, path = [], [], None
    try:
        for array, framework, path in found:  # noqa: B007
            places.append((framework, framework.device_of(array)))
        order = choose_order(None, places, stream)
        for array, framework, path in found:  # noqa: B007
            views.append(framework.view(array, order))
            if views[-1].dtype in _UNPORTABLE:
                raise TypeError("Its type differs between machines, and safetensors lacks it.")
    except (TypeError, ValueError) as failure:
        name_path(failure, path)
        raise
    return views, places, order


def _add_sharers(
    members: list[tuple[_core.View, Record]], framework: Framework, path: TreePath, into: _Tensors
) -> None:
    views, shared = [view for view, _ in members], Record()
    all_tied = len({elements_of(view) for view in views}) == 1
    holder = views[0] if all_tied else _holder_of(views, framework)
    into.add(path, holder, shared)
    for view, record in members:
        record |= shared
        if not all_tied:
            record |= {"offset": view.address - holder.address, "shape": view.shape}
            record |= {"dtype": dtypes.NAMES[view.dtype], "strides": view.strides}


def describe_arrays(
    found: list[Leaf], stream: object
) -> tuple[dict[str, _core.View], list[Record], Order]:
    """The tensors by name, a record for each array, and the stream to read them in."""
    views, places, order = _viewed(found, stream)
    groups, tensors = _sharers(views, places), _Tensors()
    records: list[Record] = [
        {"framework": each.saved_as, "device": device} for each, device in places
    ]
    for index, (array, framework, path) in enumerate(found):
        if traits := framework.traits_of(array):
            records[index]["traits"] = traits
        if index not in groups:
            tensors.add(path, views[index], records[index])
        elif "tensor" not in records[index]:
            members = [(views[each], records[each]) for each in groups[index]]
            _add_sharers(members, framework, path, tensors)
    return tensors, records, order
