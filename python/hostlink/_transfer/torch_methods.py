"""Modules, and other objects with a `to` of their own.

The method itself runs, so the object ends up as it would have. Only the copies that the method asks
of PyTorch are made by hostlink.
"""

import copy
import inspect
from collections import UserDict
from collections.abc import Callable, Iterator
from typing import Any, cast

import torch

from .. import _core
from .._arrays.conversion import Conversion
from .._arrays.registry import of_own_class
from .._arrays.streams import HOST
from .._arrays.torch import FRAMEWORK
from .._arrays.torch_freeing import free_in_background
from .._arrays.torch_gpu import GPU
from .._arrays.torch_tensors import PLAIN, can_move
from .._base.messages import Step, TreePath, Whole
from .._trees import containers
from .._trees.tree import Parts, Tree
from ..torch._compat.tensors import parse_to, run_under, version_of
from .tree_move import TreeMove

_DEVICE_GETTER = inspect.getattr_static(torch.Tensor, "device").__get__
_Placed = tuple[torch.Tensor, TreePath]


def _tensors_of(module: torch.nn.Module, path: TreePath, seen: set[int]) -> Iterator[_Placed]:
    """In the order in which `Module.to` asks for them."""
    seen.add(id(module))
    for name, child in module.named_children():
        if id(child) not in seen:
            yield from _tensors_of(child, (path, Step(f".{name}")), seen)
    for name, parameter in module.named_parameters(recurse=False):
        yield parameter, (path, Step(f".{name}"))
        if parameter.grad is not None:
            yield parameter.grad, (path, Step(f".{name}.grad"))
    for name, buffer in module.named_buffers(recurse=False):
        yield buffer, (path, Step(f".{name}"))


def _state_of(tensor: torch.Tensor) -> tuple[object, ...]:
    return tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride(), version_of(tensor)


class _Copies(torch.overrides.TorchFunctionMode):
    """While it is active, hostlink makes every copy to one place.

    When a module asks for one of its tensors, those that it will ask for next move with it. Each
    has arrived before the module sees it, so a failure leaves no parameter without its values.
    """

    def __init__(self, move: TreeMove, owner: object, path: TreePath, device: torch.device) -> None:
        super().__init__()
        self._move, self._path, self._device = move, path, device
        self._conversion: Conversion | None = move.conversion
        self._expected: list[_Placed] = []
        self._buffers: set[int] = set()
        if isinstance(owner, torch.nn.Module):
            self._conversion = move.conversion and move.conversion.for_module()
            self._expected = list(
                {id(t): (t, at) for t, at in _tensors_of(owner, path, set())}.values()
            )
            self._buffers = set(map(id, owner.buffers()))
        self._positions = {id(each): at for at, (each, _) in enumerate(self._expected)}
        self._replaced: list[
            torch.Tensor
        ] = []  # Keeps the host's memory of the tensors that have moved.
        self._next = 0  # The first position that no batch has reached.
        self._arrived: dict[
            int, tuple[object, torch.Tensor]
        ] = {}  # By id: its state then, and its result.

    def __torch_function__(
        self,
        function: Callable[..., object],
        types: object,
        args: Any = (),
        kwargs: dict[str, Any] | None = None,
    ) -> object:
        kwargs = kwargs or {}
        if function == _DEVICE_GETTER:
            return GPU.shown_device(args[0])
        request = _request_of(function, args[1:], kwargs)
        if request is None or not self._is_ours(request[0]) or not can_move(args[0]):
            return function(*args, **kwargs)
        tensor, (_, dtype, memory_format) = args[0], request
        if dtype is not None or memory_format not in (None, torch.preserve_format):
            memory_format = memory_format or torch.preserve_format
            tensor = torch.Tensor.to(tensor, dtype=dtype, memory_format=memory_format)
        position = self._positions.get(id(tensor))
        if position is not None and self._suits_a_batch(tensor) and not kwargs.get("copy"):
            return self._from_batch(tensor, position)
        path = self._path if position is None else self._expected[position][1]
        return self._moved([(tensor, path)], bool(kwargs.get("copy")))[0]

    def release_replaced(self) -> None:
        replaced, self._replaced = self._replaced, []
        free_in_background(replaced)

    def _is_ours(self, device: torch.device | None) -> bool:
        own = self._device
        return device is not None and device.type == own.type and device.index in (None, own.index)

    def _suits_a_batch(self, tensor: torch.Tensor) -> bool:
        whole = type(tensor) in PLAIN and FRAMEWORK.is_whole(tensor) and not tensor.is_meta
        tracked = tensor.requires_grad and id(tensor) in self._buffers
        return whole and not tracked and not tensor.is_quantized and not tensor.is_nested

    def _from_batch(self, tensor: torch.Tensor, position: int) -> torch.Tensor:
        if self._arrived.get(id(tensor), (None,))[0] != _state_of(tensor):
            batch = [self._expected[position]]
            if position >= self._next:  # Otherwise it is tied to one that has moved.
                self._next, room = position + 1, _core.module_batch_bytes - tensor.nbytes
                for each, path in self._expected[self._next :]:
                    if self._suits_a_batch(each):
                        if (room := room - each.nbytes) < 0:
                            break
                        batch.append((each, path))
                    self._next += 1
            if self._device.type != "cpu":
                self._replaced += [each.detach() for each, _ in batch if each.is_cpu]
            with torch.no_grad():
                results = self._moved(batch, False)
            for (each, _), result in zip(batch, results, strict=True):
                self._arrived[id(each)] = _state_of(each), result
        return self._arrived[id(tensor)][1]

    def _moved(self, tensors: list[_Placed], copies: bool) -> list[torch.Tensor]:
        inner = self._move.for_method(self._conversion, copies)
        inner.in_method, inner.warned = True, self._move.warned
        keys = [Whole(path) for _, path in tensors]
        parts = Parts(keys, [each for each, _ in tensors], list, rebuilt=True)
        return cast(list[torch.Tensor], inner.finish(Tree(None, parts, inner.open)))


def _request_of(
    function: object, args: Any, kwargs: dict[str, Any]
) -> tuple[torch.device | None, torch.dtype | None, torch.memory_format | None] | None:
    """The device, type and memory format that a call of `to`, `cuda` or `cpu` asks for."""
    if function is torch.Tensor.to:
        return parse_to(args, kwargs)
    if function is torch.Tensor.cuda:
        device = args[0] if args else kwargs.get("device")
        device = (
            "cuda" if device is None else f"cuda:{device}" if isinstance(device, int) else device
        )
        return torch.device(device), None, kwargs.get("memory_format")
    if function is torch.Tensor.cpu:
        return torch.device("cpu"), None, kwargs.get("memory_format")
    return None


def _open_to_copy(value: object, path: TreePath) -> Parts | None:
    if isinstance(value, torch.nn.Module) or of_own_class(value) is not None:
        return None
    has_method = hasattr(type(value), "to")
    if has_method and hasattr(type(value), "__copy__") and not isinstance(value, UserDict):
        return Parts((), (), lambda _: copy.copy(value), rebuilt=True)
    parts = containers.by_state(value) if has_method else containers.parts_of(value)
    return parts and parts._replace(rebuilt=True)


def by_calling(value: object, move: TreeMove, path: TreePath, on_copy: bool = False) -> Parts:
    """`on_copy` spares the value itself, in case its method works in place."""

    def build(_: list[object]) -> object:
        number = move.destination(FRAMEWORK)
        device = torch.device("cpu") if number == HOST else torch.device("cuda", number)
        owner: Any = value
        if on_copy:
            owner = Tree(value, _open_to_copy(value, path), _open_to_copy, path).rebuild([])
        move.before_method()
        copies = _Copies(move, owner, path, device)
        result = run_under(copies, lambda: owner.to(device))
        copies.release_replaced()
        return owner if result is None else result

    return Parts((), (), build, is_data=True, runs_code=True)


def _takes_a_device(method: Callable[..., object]) -> bool:
    try:
        first = next(iter(inspect.signature(method).parameters.values()), None)
    except ValueError:
        return False
    return first is not None and (first.kind is first.VAR_POSITIONAL or "dev" in first.name)


def by_own_method(value: Any, move: TreeMove, path: TreePath) -> Parts | None:
    """None if the value's `to` cannot make the move, or is for something else, such as units."""
    is_module = isinstance(value, torch.nn.Module)
    if move.target not in (None, FRAMEWORK):
        if is_module:
            raise ValueError("A module holds PyTorch's tensors. Leave framework out.")
        return None
    if is_module:
        return by_calling(value, move, path)
    held = {framework for _, framework in containers.held_arrays(value)}
    if isinstance(value, containers.BUILT_IN):
        # Like any such container it is left as it was, and its other arrays move too.
        return by_calling(value, move, path, True) if held == {FRAMEWORK} else None
    if FRAMEWORK in held or _takes_a_device(value.to):
        return by_calling(value, move, path, move.copies)
    return None
