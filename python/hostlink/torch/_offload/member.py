"""What each module of an offloaded model carries.

The module's call is a scope, in which streamed weights have addresses.
"""

import copy
import weakref
from typing import Any, Protocol

import torch
from torch import nn

from ... import _core
from .._compat import compiler, modules
from .._residency import addresses
from .._residency.reading import Args, Kwargs
from .._residency.streamer import WeightStreamer

_KEY = "_hostlink_offload"


class Owner(Protocol):
    """The offload that a module is in."""

    streamer: WeightStreamer
    departed: weakref.WeakSet[nn.Module]
    members: weakref.WeakKeyDictionary[nn.Module, None]

    def before_outermost_call(self) -> None: ...
    def adopt_part(self, name: str, model: nn.Module) -> None: ...


class Member:
    """A module's place in an offload. Where weights stream within the module, it is called in the
    module's place.

    It refers to modules weakly, so that a dropped model frees its memory with no collection.
    """

    def __init__(
        self, module: nn.Module, parent: nn.Module | None, part: str, owner: Owner
    ) -> None:
        self.module, self.owner, self._part = weakref.ref(module), owner, part
        self.parent = None if parent is None else weakref.ref(parent)

    def join(self, has_streamed_weights: bool) -> None:
        attributes = vars(self._live())
        attributes[_KEY], self.owner.members[self._live()] = self, None
        if isinstance(attributes.get(modules.CALL), Member | None):  # `compile()` sets it too.
            attributes.pop(modules.CALL, None)
            attributes.update({modules.CALL: self} if has_streamed_weights else {})

    @compiler.never_traced
    def _live(self) -> nn.Module:
        module = self.module()
        assert module is not None
        return module

    def __deepcopy__(self, memo: dict[int, Any]) -> "Member | None":
        """Python notes a module's copy in `memo` before it copies the module's attributes."""
        if (twin := memo.get(id(self.module()))) is None:
            return None
        parent = memo.get(id(self.parent())) if self.parent else None
        owner = copy.deepcopy(self.owner, memo)
        if parent is None:
            owner.adopt_part(self._part, twin)
        own = type(self)(twin, parent, self._part, owner)
        own.join(vars(self._live()).get(modules.CALL) is self)
        return own

    def __bool__(self) -> bool:
        """peft takes a module for a compiled one if the attribute that holds this is true."""
        return False

    def __reduce__(self) -> tuple[type[None], tuple[()]]:
        """A pickled module has its values, and is in no offload."""
        return type(None), ()

    @compiler.passed_through
    def __call__(self, /, *args: object, **kwargs: object) -> object:
        if torch.compiler.is_compiling():
            return modules.call_with_hooks(self._live())(*args, **kwargs)
        # Code that copies a module's attributes to another module copies this one too.
        module = modules.module_being_called()
        module = self._live() if module is None else module
        if _core.innermost_scope() is None:
            self.owner.before_outermost_call()
        with _core.CallScope() as scope:
            return self._run(module, scope, args, kwargs)

    @compiler.passed_through
    def _run(self, module: nn.Module, scope: _core.CallScope, args: Args, kwargs: Kwargs) -> object:
        try:
            return modules.call_with_hooks(module)(*args, **kwargs)
        finally:
            if scope.exposed:
                addresses.settle(scope)


def member_of(module: nn.Module) -> Member | None:
    """A shallow copy of a module has the original's attribute, and is no member."""
    found = vars(module).get(_KEY)
    return found if isinstance(found, Member) and found.module() is module else None


def dismiss(model: nn.Module) -> None:
    for each in model.modules():
        for key in (modules.CALL, _KEY):
            if isinstance(vars(each).get(key), Member):
                del vars(each)[key]
