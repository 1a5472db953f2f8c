"""Undoes a call that fails, and says what is left if the undoing fails too."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

from .error import Error

_Result = TypeVar("_Result")


class Unfinished(NamedTuple):
    """What a user is told when both a call and its undoing have failed.

    Attributes:
        call: The name that the user knows it by.
        outcome: A sentence on the state of the weights.
        code: The error's, unless the device has faulted.
    """

    call: str
    outcome: str = "Every weight has its values."
    code: str = "offloaded"


def undoing(action: Callable[[], _Result], undo: Callable[[], None], told: Unfinished) -> _Result:
    """Runs `action`, and `undo` if that fails."""
    try:
        return action()
    except BaseException as failure:
        try:
            undo()
        except Exception as second:
            raise Error(
                f"{told.call} failed with {failure!r}, and then putting the weights back failed "
                f"with {second!r}. {told.outcome} Call {told.call} again to finish.",
                second.code if isinstance(second, Error) and second.sticky else told.code,
            ) from second
        raise
