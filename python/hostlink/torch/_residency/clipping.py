"""Clips stored gradients by their norm, and moves none of them for it.

`clip_grad_norm_` reads every gradient, and then reads and writes each again. Here a gradient's norm
is taken on its way to the store, and a factor is applied when the gradient next comes back.
PyTorch's own kernels do both, so the bits are the same.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import torch

from ... import _core
from ..._arrays.streams import Stream
from ..._arrays.torch_gpu import GPU
from ..._arrays.torch_tensors import has_no_gaps
from .._compat import operators
from .._compat.operators import Operator
from .layout import Layout, layout_of, strided_view
from .pieces import is_eager, over_lists
from .reading import Args, Kwargs
from .record import Deferred, Residency, StorageRecord, exposure_of, fetched
from .spiller import Spiller
from .steps import run_at_once
from .stored_tensor import StreamedTensor

_USUAL_TYPES = (torch.bfloat16, torch.float16, torch.float32, torch.float64)


class _Number(NamedTuple):
    """A tensor of one element, and the stream that computes it."""

    tensor: torch.Tensor
    stream: Stream

    def for_stream(self, stream: Stream) -> torch.Tensor:
        if stream != self.stream:
            _core.wait_stream(*stream, *self.stream)
            GPU.record_stream(self.tensor)
            GPU.before_kernels(stream)
        return self.tensor


def _multiply(factor: _Number, layout: Layout, stream: Stream, memory: torch.Tensor) -> None:
    operators.multiply_each([strided_view(memory, layout)], factor.for_stream(stream))


class GradientRecord(StorageRecord):
    """A stored gradient. Asking for `stored` applies the factor that is waiting, if any."""

    spiller: Spiller

    def __init__(
        self, stored: _core.StoredArray, layout: Layout, spiller: Spiller, name: str
    ) -> None:
        self._scaled: Deferred | None = None
        super().__init__(stored, spiller.device, Residency.STREAMED, name)
        self.layout, self.spiller = layout, spiller
        self._norm: tuple[int, _Number] | None = None  # With the count of writes before it.

    @property
    def deferred(self) -> Deferred:
        scaled, stored = self._scaled, vars(self).get("stored")
        return scaled if scaled and stored is None else Deferred(self.stored)

    @functools.cached_property
    def stored(self) -> _core.StoredArray:  # type: ignore[override]
        return self._store_anew(fetched(self.spiller, [self], [])[0], self.spiller)

    def _store_anew(self, memory: torch.Tensor, spiller: Spiller) -> _core.StoredArray:
        """The old array keeps its values, so an interrupt cannot have the factor applied twice."""
        stored = self.stored = spiller.native.spill(self.view_of(memory), *self.stream)
        self._scaled = None
        return stored

    def spill(self, memory: torch.Tensor, spiller: Spiller) -> None:
        if self.deferred.finish is None:
            super().spill(memory, spiller)
        else:
            self.writes += 1
            self._store_anew(memory, spiller)
        self.note_norm(strided_view(memory, self.layout))

    def note_norm(self, values: torch.Tensor) -> None:
        if values.dtype in _USUAL_TYPES:
            self._norm = self.writes, _Number(operators.norm_each([values], 2)[0], self.stream)

    def norm(self) -> torch.Tensor | None:
        """None if the values have changed in a way that did not pass the device."""
        if self._norm is None or self._norm[0] != self.writes:
            return None
        return self._norm[1].for_stream(self.stream).clone()

    def scaling(self, factor: _Number) -> list[functools.partial[None]]:
        """The steps after which the values are that many times as large."""
        scaled = Deferred(self.stored, functools.partial(_multiply, factor, self.layout))
        changes = {"_scaled": scaled, "writes": self.writes + 1, "was_written": True}
        own = vars(self)
        return [
            functools.partial(own.update, changes),
            functools.partial(own.__delitem__, "stored"),
        ]


def _gradient_under(tensor: torch.Tensor) -> GradientRecord | None:
    """None unless the tensor is all of a stored gradient, whose values are nowhere else."""
    record = tensor._record if type(tensor) is StreamedTensor else None
    if not isinstance(record, GradientRecord) or layout_of(tensor) != record.layout:
        return None
    is_elsewhere = record.streamer is not None or exposure_of(record) is not None
    return None if is_elsewhere or record.layout.dtype not in _USUAL_TYPES else record


def norms(operator: Operator, types: Sequence[type], args: Args, kwargs: Kwargs) -> object:
    options = operators.named_arguments(operator, args, kwargs)
    given: list[torch.Tensor] = options.pop("self")
    kinds = {(each.dtype, each.device) for each in given}
    if len(kinds) > 1 or not all(map(has_no_gaps, given)):
        # PyTorch then takes another kernel for the whole list, which adds in another order.
        return [torch.linalg.vector_norm(each, **options) for each in given]
    if options.get("ord", 2) != 2 or options.get("dtype") or not is_eager():
        return over_lists(operator, types, args, kwargs)
    known = [record and record.norm() for record in map(_gradient_under, given)]
    rest = [each for each, norm in zip(given, known, strict=True) if norm is None]
    others = over_lists(operator, types, (rest,), options) if rest else []
    assert isinstance(others, list)
    computed = iter(others)
    return [next(computed) if each is None else each for each in known]


def scale(operator: Operator, types: Sequence[type], args: Args, kwargs: Kwargs) -> object:
    given, factor = args
    is_number = type(factor) is torch.Tensor and factor.dim() == 0 and factor.dtype in _USUAL_TYPES
    if not (is_number and is_eager() and all(each.device == factor.device for each in given)):
        return over_lists(operator, types, args, kwargs)
    waiting: dict[GradientRecord, None] = {}
    rest: list[torch.Tensor] = []
    for each in given:
        record = _gradient_under(each)
        if record is None or record in waiting or record.deferred.finish is not None:
            rest.append(each)
        else:
            waiting[record] = None
    own = factor.detach().clone()
    if rest:
        over_lists(operator, types, (rest, factor), kwargs)
    run_at_once([step for at in waiting for step in at.scaling(_Number(own, at.stream))])
    return None
