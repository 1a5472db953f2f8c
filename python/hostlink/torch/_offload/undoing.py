from collections.abc import Callable
from typing import TypeVar

from ..._base.error import Error

_Result = TypeVar("_Result")


def undoing(action: Callable[[], _Result], undo: Callable[[], None], call: str) -> _Result:
    """Runs `action`, and `undo` if that fails. `call` is the name that the user knows it by."""
    try:
        return action()
    except BaseException as failure:
        try:
            undo()
        except Exception as second:
            raise Error(
                f"{call} failed with {failure!r}, and then putting the weights back failed with "
                f"{second!r}. Every weight has its values. Call {call} again to finish.",
                second.code if isinstance(second, Error) and second.sticky else "offloaded",
            ) from second
        raise
