import contextlib
import itertools
from collections.abc import Iterator

from .. import _core
from .._arrays.conversion import Conversion
from .._arrays.framework import Framework
from .._arrays.order import choose_order
from .._arrays.streams import HOST
from .._base.messages import TreePath
from .._trees.tree import Tree
from .opening import OpeningMove
from .tree_move import Pairs, TreeMove


class Upload(OpeningMove):
    """Moves a tree's arrays to a device, as one transfer.

    A `snapshot` is for a producer that goes on to reuse its arrays. It also copies those that are
    in place, and follows the streams that write them, since its `stream` is hostlink's own.
    """

    def __init__(
        self,
        stream: object,
        device: int | None,
        target: Framework | None,
        conversion: Conversion | None,
        *,
        snapshot: bool = False,
    ) -> None:
        super().__init__(stream, conversion, target, snapshot)
        self.pairs: Pairs | None = None
        self._device, self._snapshot = device, snapshot
        self._made: list[tuple[Framework, object]] = []
        self._entered: set[Framework] = set()
        self._contexts: contextlib.ExitStack | None = None

    def _pairs_for(self, target: Framework) -> Pairs:
        if self.pairs is None:
            self.pairs = Pairs(choose_order(target, (), self.stream, self._device))
            self.pairs.order.follows |= self._snapshot
        return self.pairs

    def destination(self, framework: Framework) -> int:
        return self._pairs_for(framework).order.stream.device

    def is_due(self, device: int) -> bool:
        return device == HOST or self._snapshot

    def adding(self) -> contextlib.AbstractContextManager[object]:
        return super().adding() if self.stream is None else self._in_callers_stream()

    @contextlib.contextmanager
    def _in_callers_stream(self) -> Iterator[None]:
        with contextlib.ExitStack() as self._contexts:
            yield

    def _enter(self, target: Framework) -> Pairs:
        pairs = self._pairs_for(target)
        if self._contexts is not None:
            self._contexts.enter_context(target.allocating_in(pairs.order.stream))
        elif target is not pairs.order.leader:
            target.current_device()  # Starts the framework, whose allocator is about to be used.
            pairs.order.follow(target, HOST)
        self._entered.add(target)
        return pairs

    def _follow_producers(self, tree: Tree) -> None:
        """A producer wrote its device arrays in the streams where `to_device` would read them."""
        places = set()
        for array, framework, _ in tree.arrays:
            with contextlib.suppress(TypeError, ValueError):  # `add` raises it, with the path.
                places.add((framework, framework.device_of(array)))
        for framework, device in places:
            if framework.writable and device != HOST:
                target = self.target or framework
                usual = choose_order(target, [(framework, device)], None, self._device)
                for each in (usual.stream, *usual.others):
                    _core.wait_stream(*self._pairs_for(target).order.stream, *each)

    def begin(self, tree: Tree) -> list[object]:
        if self._snapshot:
            self._follow_producers(tree)
        elif (
            tree.arrays
            and self.stream is None
            and not (self.pairs or self.target or self.conversion)
        ):
            # The general way meets a bad array again, and names its path.
            with contextlib.suppress(TypeError, ValueError):
                if results := self._begin_plainly(tree):
                    return results
        return super().begin(tree)

    def _begin_plainly(self, tree: Tree) -> list[object]:
        """`begin` with fewer calls an array, if all are one framework's plain host arrays."""
        own = tree.arrays[0][1]
        arrays = [array for array, framework, _ in tree.arrays if framework is own]
        if len(arrays) < len(tree.arrays) or set(map(own.plain_device_of, arrays)) != {HOST}:
            return []
        pairs = self._enter(own)
        sources = list(map(own.view, arrays, itertools.repeat(pairs.order)))
        results, pairs.dst = own.new_for_each(sources, arrays, pairs.order)
        pairs.src, pairs.paths = sources, [path for _, _, path in tree.arrays]
        return results

    def add(self, array: object, framework: Framework, path: TreePath) -> object:
        target = self.target or framework
        device = framework.device_of(array)
        pairs = self.pairs if self.pairs and target in self._entered else self._enter(target)
        if device != HOST or target is not framework:
            in_place = target is framework and device == pairs.order.stream.device
            in_place = in_place and not (self.copies and target.writable)
            if in_place and target.keeps_device_arrays and self.keeps_type(array):
                return array
            pairs.order.follow(framework, device)
        result = self.add_pair(pairs, array, framework, path, False)
        if pairs.order.explicit:
            self._made.append((target, result))
        return result

    def run(self) -> None:
        if self.pairs is not None:
            self.pairs.start(_core.copy)

    def before_method(self) -> None:
        if self.pairs is not None and self.pairs.order.explicit:
            _core.keep_until(None, *self.pairs.order.stream).wait()

    def for_method(self, conversion: Conversion | None, copies: bool) -> TreeMove:
        assert self.pairs is not None
        stream, device = self.stream if self._snapshot else None, self.pairs.order.stream.device
        inner = Upload(stream, device, None, conversion, snapshot=self._snapshot)
        inner.copies |= copies
        inner._made = self._made
        return inner

    def record_streams(self) -> None:
        """After an explicit stream, passes the new arrays to the current streams."""
        for framework, array in self._made:
            framework.record_stream(array)
