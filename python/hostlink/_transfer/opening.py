"""Which of a tree's values move, and how each is taken apart."""

import contextlib
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from .._arrays import registry
from .._arrays.builtin import NUMPY
from .._arrays.framework import Framework
from .._arrays.streams import HOST
from .._base.messages import TreePath, path_text
from .._trees import containers
from .._trees.tree import Parts, Tree
from . import columns
from .tree_move import TreeMove


class OpeningMove(TreeMove):
    """A move of whatever a caller gives: arrays, containers, tables, modules and other objects."""

    def apply(self, value: object) -> object:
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
        return self._open_tensor(value, path)

    def _open_tensor(self, tensor: Any, path: TreePath) -> Parts:
        """Only PyTorch has arrays that are more than their elements."""
        from . import torch_parts

        return torch_parts.parts_of(tensor, self, path)

    def _has_method(self, value: object) -> bool:
        return callable(getattr(type(value), "to", None)) and "torch" in sys.modules

    def _open_object(self, value: object, path: TreePath) -> Parts | None:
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

    def _holds_due_array(self, value: object) -> bool:
        if hasattr(type(value), "__array__") and not hasattr(type(value), "to"):
            return columns.holds_numbers(value)
        for array, framework in containers.held_arrays(value):
            with contextlib.suppress(TypeError, ValueError):  # It is in no memory at all.
                if self.is_due(framework.device_of(array)):
                    return True
        return False
