"""Stands in for functions of another package, in one thread for one call, or for good."""

import contextlib
import functools
import inspect
import threading
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from types import ModuleType
from typing import Any

Function = Callable[..., Any]
Hooks = dict[tuple[ModuleType, str], Function]
"""By a module and a name in it, what is called in its place with the original and the arguments."""


@dataclass
class _Patch:
    original: Function
    relay: Function
    users: int = 0


_lock = threading.Lock()
_patches: dict[tuple[ModuleType, str], _Patch] = {}
_hooks: ContextVar[Hooks | None] = ContextVar("hostlink_hooks", default=None)
_lasting: dict[int, tuple[Function, ...]] = {}
"""By the id of each wrapper that stays: itself, and the calls that it and those within it make."""


def has_parameters(place: tuple[ModuleType, str], *names: str) -> bool:
    """Whether the module has that function, and the function has parameters of those names."""
    return hasattr(*place) and set(names) <= inspect.signature(getattr(*place)).parameters.keys()


def _install(place: tuple[ModuleType, str]) -> _Patch:
    original = getattr(*place)

    @functools.wraps(original, updated=())
    def relay(*args: object, **kwargs: object) -> object:
        hook = current_hooks().get(place)
        return hook(original, *args, **kwargs) if hook else original(*args, **kwargs)

    setattr(*place, relay)
    return _Patch(original, relay)


@contextlib.contextmanager
def _relaying(place: tuple[ModuleType, str]) -> Iterator[None]:
    with _lock:
        patch = _patches[place] = _patches.get(place) or _install(place)
        patch.users += 1
    try:
        yield
    finally:
        with _lock:
            patch.users -= 1
            if not patch.users and getattr(*place) is _patches.pop(place).relay:
                setattr(*place, patch.original)


@contextlib.contextmanager
def hooked(hooks: Hooks) -> Iterator[None]:
    """Other threads go on getting the originals, which are put back at the end."""
    with contextlib.ExitStack() as undo:
        for place in hooks:
            undo.enter_context(_relaying(place))
        undo.callback(_hooks.reset, _hooks.set(hooks))
        yield


def current_hooks() -> Hooks:
    return _hooks.get() or {}


def wrap_for_good(owner: object, name: str, call: Function) -> None:
    """Has a function of a class's or a module's own run `call(original, ...)`, if it has one."""
    original = vars(owner).get(name)
    within = _lasting.get(id(original), ())
    if not callable(original) or call in within:
        return

    @functools.wraps(original)
    def wrapper(*args: object, **kwargs: object) -> object:
        return call(original, *args, **kwargs)

    _lasting[id(wrapper)] = wrapper, call, *within
    setattr(owner, name, wrapper)
