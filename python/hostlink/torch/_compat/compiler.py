"""PyTorch's private names for keeping `torch.compile` out of a function.

`torch.compiler.disable` takes seconds to import the compiler, and a microsecond for each call.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import torch

_Function = TypeVar("_Function", bound=Callable[..., object])
_frames: Any = torch._C._dynamo.eval_frame


def _skip(function: _Function, with_callees: bool) -> _Function:
    if not hasattr(_frames, "set_code_exec_strategy"):  # Before PyTorch 2.7.
        _frames.skip_code(function.__code__)
        return function
    skip, usual = _frames._FrameAction.SKIP, _frames._FrameAction.DEFAULT
    strategy = _frames._FrameExecStrategy(skip, skip if with_callees else usual)
    _frames.set_code_exec_strategy(function.__code__, strategy)
    return function


def never_traced(function: _Function) -> _Function:
    """Where eager code calls the function, the compiler starts neither on it nor on its callees."""
    return _skip(function, with_callees=True)


def passed_through(function: _Function) -> _Function:
    """As `never_traced`, but its callees are compiled as ever."""
    return _skip(function, with_callees=False)


UNSAFE_IN_GRAPHS: dict[str, Any] = (
    {"tags": (torch.Tag.cudagraph_unsafe,)} if hasattr(torch.Tag, "cudagraph_unsafe") else {}
)
"""The options that keep a custom operator out of the compiler's CUDA graphs, from 2.8 on."""
