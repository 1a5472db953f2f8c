"""Names and paths in errors and warnings. A user's text is escaped and shortened."""

import contextlib
import sys
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

_LONGEST = 200

TreePath: TypeAlias = "tuple[TreePath, Any] | None"
"""Where a value is in a tree: its container's path, and its key there. The root's is None."""


class Step(str):
    """A key as a program writes it, such as `.weight`. An empty one is a step that none writes."""

    __slots__ = ()


class Whole(NamedTuple):
    """A key that is a whole path, for a value that is moved apart from its tree."""

    path: TreePath


def _escaped(text: str) -> str:
    shown = text[:_LONGEST]
    if not shown.isprintable():
        shown = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in shown)
    return shown + "..." * (len(text) > _LONGEST)


def quoted(text: str) -> str:
    return f'"{_escaped(text)}"'


def shown(value: object) -> str:
    return quoted(value) if isinstance(value, str) else _escaped(repr(value))


def path_text(path: TreePath) -> str:
    """Such as `["targets"][0].boxes`."""
    steps = []
    while path is not None:
        path, key = path
        if isinstance(key, Whole):
            path = key.path
        else:
            steps.append(_escaped(key) if isinstance(key, Step) else f"[{shown(key)}]")
    if len(steps) > 20:
        steps[10:-10] = ["..."]
    return "".join(reversed(steps))


def size_text(size: int) -> str:
    return f"{size / 2**30:.2f} GiB" if size >= 2**30 else f"{size / 2**20:.1f} MiB"


def some_of(paths: Sequence[str]) -> str:
    more = f" and {len(paths) - 3} more" if len(paths) > 3 else ""
    return ", ".join(paths[:3]) + more


def name_path(failure: Exception, path: TreePath) -> None:
    """Puts a path before an error's message, and keeps its type and traceback."""
    lead = f"For {path_text(path)}"
    message, *rest = failure.args or ("",)
    if lead == "For ":
        return
    if isinstance(failure, OSError) and failure.strerror:
        failure.strerror = f"{lead}: {failure.strerror}"
    elif isinstance(message, str) and not message.startswith(lead):
        with contextlib.suppress(AttributeError):  # A frozen dataclass may be an exception.
            failure.args = (f"{lead}: {message}", *rest)


@contextlib.contextmanager
def naming(path: TreePath) -> Iterator[None]:
    """Has a refusal name the path."""
    try:
        yield
    except (TypeError, ValueError) as failure:
        name_path(failure, path)
        raise


def warn(message: str) -> None:
    """Warns at the line that called hostlink."""
    level, frame = 1, sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("hostlink."):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, stacklevel=level)
