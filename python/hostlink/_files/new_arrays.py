"""Loads into new arrays, on a GPU or on the host."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .. import _core
from .._arrays import registry
from .._arrays.builtin import NUMPY, OWN
from .._arrays.framework import Framework
from .._arrays.order import choose_order
from .._arrays.streams import HOST, LEGACY, names_host, parse_device
from .._base.arguments import Progress
from .results import HostResults, Results

if TYPE_CHECKING:
    from .group import GroupLoad


def _by_name(
    call: Callable[[dict[str, object]], object], arrays: list[object], names: list[str]
) -> object:
    return call(dict(zip(names, arrays, strict=True)))


class NewArrays:
    """Where a load's arrays go, and which framework makes them."""

    def __init__(
        self,
        device: object,
        framework: str | None,
        stream: object = None,
        made: Callable[[int], object] | None = None,
        meanwhile: Callable[[dict[str, Any]], object] | None = None,
    ) -> None:
        """`made` is as for `Results`. `meanwhile` may get the arrays while a GPU receives them."""
        self._made, self._meanwhile = made, meanwhile
        self._on_host = names_host(device)
        if self._on_host and framework == "cupy":
            raise ValueError("CuPy has no arrays on the host. Leave framework out to get NumPy's.")
        if not self._on_host:
            _core.enter()
        plain: Framework = NUMPY if self._on_host else OWN
        self._target = plain if framework is None else registry.named(framework)
        self._device, self._stream = None if self._on_host else parse_device(device), stream

    def _load(
        self,
        source: _core.TensorFile | _core.View,
        names: list[str] | None,
        dtype: int | None,
        progress: Progress,
        together: "GroupLoad | None",
    ) -> tuple[list[str], list[Any]]:
        read = None
        if together or not self._on_host:
            order = choose_order(self._target, (), self._stream, self._device)
            read = functools.partial(together.run, order.stream, progress) if together else None
        results = (
            HostResults(self._target) if self._on_host else Results(self._target, order, self._made)
        )
        stream = (HOST, LEGACY) if self._on_host else order.stream
        with results.filling() as arrays:
            early = self._meanwhile and functools.partial(_by_name, self._meanwhile, arrays)
            loaded = _core.load_new(source, names, dtype, *stream, progress, results, read, early)
        return loaded, list(map(self._target.of_host, arrays)) if self._on_host else arrays

    def tensors(
        self,
        file: _core.TensorFile,
        names: list[str] | None = None,
        dtype: int | None = None,
        progress: Progress = None,
        together: "GroupLoad | None" = None,
    ) -> dict[str, Any]:
        """The arrays by name, in the file's order."""
        arrays = dict(zip(*self._load(file, names, dtype, progress, together), strict=True))
        return {name: arrays[name] for name in file.names() if name in arrays}

    def array(self, entry: _core.View, dtype: int | None = None, progress: Progress = None) -> Any:
        return self._load(entry, None, dtype, progress, None)[1][0]
