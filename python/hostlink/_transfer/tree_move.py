"""What moving a tree to a device and to the host share: their transfers and warnings."""

import contextlib
from collections.abc import Callable
from typing import TypeVar

from .. import _core
from .._arrays.conversion import Conversion
from .._arrays.framework import Framework
from .._arrays.streams import Order
from .._base import dtypes
from .._base.messages import TreePath, name_path, path_text, some_of, warn
from .._trees.tree import Parts, Tree
from . import columns

_Started = TypeVar("_Started")


class Pairs:
    """The destinations and sources of one transfer, and the path of each."""

    def __init__(self, order: Order) -> None:
        self.order = order
        self.dst: list[_core.View] = []
        self.src: list[_core.View] = []
        self.paths: list[TreePath] = []

    def start(self, call: Callable[..., _Started]) -> _Started:
        """Makes the transfer by `_core.copy` or `_core.copy_async`, which then holds the arrays."""
        dst, src, paths = self.dst, self.src, self.paths
        self.dst, self.src, self.paths = [], [], []
        stream = self.order.ready()
        try:
            return call(dst, src, *stream)
        except (TypeError, ValueError) as failure:
            if len(paths) == 1:
                name_path(failure, paths[0])
                raise
            of_all = failure
        for one, other, path in zip(dst, src, paths, strict=True):  # Finds the pair at fault.
            try:
                _core.copy([one], [other], *stream)
            except (TypeError, ValueError) as failure:
                name_path(failure, path)
                raise
        raise of_all


class TreeMove:
    """One call that moves a tree.

    Attributes:
        stream: The caller's, or None.
        target: The framework of the results, if the caller chose one.
        copies: Whether an array that is already in place is copied too.
        in_method: Whether an object's own `to` asked for this move.
    """

    def __init__(
        self, stream: object, conversion: Conversion | None, target: Framework | None, copies: bool
    ) -> None:
        self.stream, self.conversion, self.target, self.copies = stream, conversion, target, copies
        self.in_method = False
        self.warned: set[str] = set()
        self._left: list[str] = []
        self._rounded: list[str] = []

    def destination(self, framework: Framework) -> int:
        """The device that a framework's arrays go to, or HOST."""
        raise NotImplementedError

    def add(self, array: object, framework: Framework, path: TreePath) -> object:
        """Returns an array's result, which `run` will fill."""
        raise NotImplementedError

    def run(self) -> None:
        """Fills the results that have been added, and waits for that."""
        raise NotImplementedError

    def for_method(self, conversion: Conversion | None, copies: bool) -> "TreeMove":
        """A move to the same place, for tensors that an object's own `to` asks for."""
        raise NotImplementedError

    def before_method(self) -> None:
        """Waits for the caller's stream, since an object's own `to` runs in the current one."""
        raise NotImplementedError

    def is_due(self, device: int) -> bool:
        """Whether an array on a device, or on the HOST, is of those that the call is there for."""
        raise NotImplementedError

    def open(self, value: object, path: TreePath) -> Framework | Parts | None:
        """The `Opener` of the trees that it moves."""
        raise NotImplementedError

    def adding(self) -> contextlib.AbstractContextManager[object]:
        return contextlib.nullcontext()

    def begin(self, tree: Tree) -> list[object]:
        """Returns the results of a tree's arrays, none of which is filled yet."""
        results, add = [], self.add
        with self.adding():
            try:
                for array, framework, path in tree.arrays:
                    results.append(add(array, framework, path))
            except Exception as failure:
                name_path(failure, tree.arrays[len(results)][2])
                results.clear()  # A traceback that the caller keeps must not keep them.
                raise
        if self._left or self._rounded:
            self._warn()
        return results

    def finish(self, tree: Tree) -> object:
        results = self.begin(tree)
        self.run()
        return tree.rebuild(results)

    def keeps_type(self, array: object) -> bool:
        if self.conversion is None:
            return True
        stored = dtypes.from_argument(getattr(array, "dtype", None))
        return self.conversion.type_for(stored) == stored

    def add_pair(
        self,
        pairs: Pairs,
        array: object,
        framework: Framework,
        path: TreePath,
        on_host: bool,
    ) -> object:
        """Makes an array's result, and enters the two in a transfer."""
        order, target = pairs.order, self.target or framework
        like = source = framework.view(array, order)
        model = array if target is framework else None
        if self.conversion and (dtype := self.conversion.type_for(source.dtype)) != source.dtype:
            if self.conversion.rounds_integers(source.dtype) and (where := path_text(path)):
                self._rounded.append(where)
            like = _core.view_of_address((), 0, dtype, source.shape, (), False, True)
            model = target.template(like, model)
        if on_host:
            result, view = target.new_on_host(like, model)
        else:
            result, view = target.new_on_device(like, model, order)
        if isinstance(array, columns.Chunks):
            dst, src = columns.CHUNKED.split(array, view, order)
            pairs.dst += dst
            pairs.src += src
            pairs.paths += [path] * len(dst)
            return result
        pairs.dst.append(view)
        pairs.src.append(source)
        pairs.paths.append(path)
        if not framework.tracks_gradient(array):
            return result
        if target is not framework:
            raise ValueError(
                "The tensor requires grad, which another framework cannot carry. Give "
                "tensor.detach()."
            )
        return framework.with_gradient(result, array)

    def _warn(self) -> None:
        messages = []
        if self._left:
            messages.append(
                f"hostlink did not move the arrays inside {some_of(self._left)}. Put them in a "
                "dict, list or dataclass, or give the class a method to(device)."
            )
        if self._rounded:
            messages.append(
                f"dtype= also converts the integers of {some_of(self._rounded)}, and rounds the "
                "large ones. To convert only floats, give float_dtype= instead."
            )
        self._left, self._rounded = [], []
        for message in messages:
            if message not in self.warned:
                self.warned.add(message)
                warn(message)
