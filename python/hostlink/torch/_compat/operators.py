"""PyTorch's private names for the dispatcher and its operators."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import TypeAlias, TypeVar, cast

import torch

Operator: TypeAlias = "torch._ops.OpOverload[..., object]"
_Value = TypeVar("_Value")

no_torch_function = torch._C._disabled_torch_function_impl
"""As a class's `__torch_function__`, it leaves every operation to `__torch_dispatch__`."""

reentrant_dispatch = cast(
    Callable[[], AbstractContextManager[object]],
    torch._C._RestorePythonTLSSnapshot,  # type: ignore[attr-defined]
)
"""`torch.overrides.enable_reentrant_dispatch` with no Python code, which Ctrl-C cannot split."""

to_copy = torch.ops.aten._to_copy
reshape_alias = torch.ops.aten._reshape_alias
norm_each = torch.ops.aten._foreach_norm.Scalar
multiply_each = torch.ops.aten._foreach_mul_.Tensor
GROUPED_PRODUCTS = ("aten::_grouped_mm", "transformers::grouped_mm_fallback")
"""The names of the operators that multiply each run of a matrix's rows by another expert."""

_COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd


def written_arguments(operator: Operator) -> list[tuple[int, str]]:
    """The position and the name of each argument that an operator changes."""
    arguments = enumerate(operator._schema.arguments)
    return [
        (at, each.name) for at, each in arguments if each.alias_info and each.alias_info.is_write
    ]


def named_arguments(
    operator: Operator, args: Sequence[_Value], kwargs: Mapping[str, _Value]
) -> dict[str, _Value]:
    names = (each.name for each in operator._schema.arguments)
    return {**dict(zip(names, args, strict=False)), **kwargs}


def is_over_lists(operator: Operator) -> bool:
    """Whether it treats each place in its lists by itself, and returns one list or nothing."""
    name = operator._schema.name.removeprefix("aten::")
    steps = ("_fused_adam_", "_fused_adamw_", "_fused_sgd_", "_fused_adagrad_")
    unscaling = "_amp_foreach_non_finite_check_and_unscale_"
    return name.startswith("_foreach_") or name in (*steps, unscaling)


def is_recorded() -> bool:
    """Whether `make_fx` is recording this thread's operators in a graph."""
    proxy = torch._C._TorchDispatchModeKey.PROXY
    return bool(torch._C._len_torch_dispatch_stack() and torch._C._get_dispatch_mode(proxy))


def is_composite(operator: Operator) -> bool:
    """Whether PyTorch defines it by other operators."""
    return operator.has_kernel_for_dispatch_key(_COMPOSITE)


def run_composite(operator: Operator, *args: object, **kwargs: object) -> object:
    return operator._op_dk(_COMPOSITE, *args, **kwargs)
