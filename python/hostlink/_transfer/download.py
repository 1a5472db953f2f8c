from .. import _core
from .._arrays.builtin import OWN
from .._arrays.conversion import Conversion
from .._arrays.framework import Framework
from .._arrays.order import choose_order
from .._arrays.streams import HOST
from .._base.messages import TreePath
from .opening import OpeningMove
from .tree_move import Pairs, TreeMove


class Download(OpeningMove):
    """Moves a tree's arrays to the host: a transfer for each device, or one in a chosen stream."""

    def __init__(self, stream: object, conversion: Conversion | None, copies: bool) -> None:
        super().__init__(stream, conversion, None, copies)
        self._by_device: dict[int | None, Pairs] = {}

    def destination(self, framework: Framework) -> int:
        return HOST

    def is_due(self, device: int) -> bool:
        return device != HOST or self.copies

    def add(self, array: object, framework: Framework, path: TreePath) -> object:
        if not self.copies and framework.is_host_result(array) and self.keeps_type(array):
            return array
        device = framework.device_of(array)
        key = device if self.stream is None else None
        pairs = self._by_device.get(key)
        if pairs is None:
            leader = OWN if device == HOST else framework
            order = choose_order(leader, [(framework, device)], self.stream)
            pairs = self._by_device[key] = Pairs(order)
        pairs.order.follow(framework, device)
        return self.add_pair(pairs, array, framework, path, True)

    def run(self) -> None:
        # Several devices copy at once, where nothing can fail on its data.
        at_once = len(self._by_device) > 1 and self.conversion is None
        started = [
            pairs.start(_core.copy_async if at_once and key != HOST else _core.copy)
            for key, pairs in self._by_device.items()
        ]
        for each in filter(None, started):
            each.wait()

    def before_method(self) -> None:
        if self.stream is not None:
            _core.keep_until(None, *choose_order(OWN, (), self.stream).stream).wait()

    def for_method(self, conversion: Conversion | None, copies: bool) -> TreeMove:
        return Download(None, conversion, self.copies or copies)
