"""What moving a tree to a device and to the host share: which values move, and how."""

import contextlib
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from .. import _core
from .._arrays import registry
from .._arrays.builtin import NUMPY
from .._arrays.conversion import Conversion
from .._arrays.framework import Framework
from .._arrays.streams import HOST, Order
from .._base import dtypes
from .._base.messages import TreePath, name_path, path_text, some_of, warn
from .._trees import containers
from .._trees.tree import Parts, Tree
from . import columns


class Pairs:
    """The destinations and sources of one transfer, and the path of each."""

    def __init__(self, order: Order) -> None:
        self.order = order
        self.dst: list[_core.View] = []
        self.src: list[_core.View] = []
        self.paths: list[TreePath] = []

    def start(self, call: Callable[..., Any]) -> Any:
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


def held_arrays(value: Any) -> Iterator[tuple[Any, Framework]]:
    """The arrays that a value visibly holds, as far as a short search finds them."""
    for each in containers.stored_in(value):
        framework = registry.of_own_class(each)
        if framework is not None and not (framework is NUMPY and each.dtype.kind in "OSUT"):
            yield each, framework


class TreeMove:
    """One call that moves a tree.

    Attributes:
        stream: The caller's, or None.
        target: The framework of the results, if the caller chose one.
        copies: Whether an array that is already in place is copied too.
        in_method: Whether an object's own `to` asked for this move.
    """

    def __init__(
        self, stream: Any, conversion: Conversion | None, target: Framework | None, copies: bool
    ) -> None:
        self.stream, self.conversion, self.target, self.copies = stream, conversion, target, copies
        self.in_method = False
        self.warned: set[str] = set()
        self._left: list[str] = []
        self._rounded: list[str] = []

    def destination(self, framework: Framework) -> int:
        """The device that a framework's arrays go to, or HOST."""
        raise NotImplementedError

    def add(self, array: Any, framework: Framework, path: TreePath) -> Any:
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

    def adding(self) -> contextlib.AbstractContextManager[Any]:
        return contextlib.nullcontext()

    def begin(self, tree: Tree) -> list[Any]:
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

    def finish(self, tree: Tree) -> Any:
        results = self.begin(tree)
        self.run()
        return tree.rebuild(results)

    def apply(self, value: Any) -> Any:
        """Moves a call's argument, which must be an array or something that may hold arrays."""
        found = self.open(value, None)
        is_column = hasattr(type(value), "__array__") and not isinstance(value, np.generic)
        if found is None and not is_column and not containers.is_collection(value):
            found = registry.of(value)  # Bytes and scalars are arrays here, but not in a tree.
        return self.finish(Tree(value, found, self.open))

    def open(self, value: Any, path: TreePath) -> Framework | Parts | None:
        kind: type = type(value)
        framework = registry.of_known_type(kind)
        if framework is None:
            if kind is dict or kind is list:
                return containers.by_builtin(value)
            if kind is columns.Chunks:
                return columns.CHUNKED
            is_column = columns.counts_nulls(kind) and getattr(value, "is_cpu", True)
            is_column = is_column and self.is_due(HOST)
            if not (is_column or isinstance(value, (*containers.BUILT_IN, Mapping))):
                framework = registry.of_leaf(value)
            if framework is None:
                return self._open_object(value, path)
        if framework is NUMPY and value.dtype.kind in "OSUT" and path and columns.is_text(value):
            return Parts((), (), lambda _: value.copy(), is_data=True) if self.copies else None
        if framework.is_whole(value) or self.target not in (None, framework):
            return framework
        return framework.parts_of(value, self, path)

    def _has_method(self, value: Any) -> bool:
        return callable(getattr(type(value), "to", None)) and "torch" in sys.modules

    def _open_object(self, value: Any, path: TreePath) -> Parts | None:
        kind: type = type(value)
        if isinstance(value, np.generic | type):
            return None
        if self._has_method(value):
            from . import torch_methods

            if parts := torch_methods.by_own_method(value, self, path):
                return parts
        if parts := containers.parts_of(value):
            return parts
        if hasattr(kind, "__array__") and not isinstance(value, Mapping):
            if not (self.is_due(HOST) or self.conversion):
                return None
            if columns.is_table(kind):
                return columns.parts_of_table(value)
            if not hasattr(kind, "to") and (parts := columns.parts_of_column(value)):
                return parts  # A `to` that is left here converts units, which would be lost.
            if path is None:
                raise TypeError(f"This {kind.__name__} does not hold plain numbers of one type.")
        if self._holds_due_array(value):
            self._left.append(f"{path_text(path) or 'the argument'} ({kind.__name__})")
        return None

    def _holds_due_array(self, value: Any) -> bool:
        if hasattr(type(value), "__array__") and not hasattr(type(value), "to"):
            return columns.holds_numbers(value)
        for array, framework in held_arrays(value):
            with contextlib.suppress(TypeError, ValueError):  # It is in no memory at all.
                if self.is_due(framework.device_of(array)):
                    return True
        return False

    def keeps_type(self, array: Any) -> bool:
        if self.conversion is None:
            return True
        stored = dtypes.from_argument(array.dtype)
        return self.conversion.type_for(stored) == stored

    def add_pair(
        self,
        pairs: Pairs,
        array: Any,
        framework: Framework,
        path: TreePath,
        on_host: bool,
    ) -> Any:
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
        if framework is columns.CHUNKED:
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
