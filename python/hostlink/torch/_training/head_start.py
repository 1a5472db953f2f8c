"""Sends the first of a step's state to the device while backward still runs."""

import functools
import itertools
import weakref
from collections.abc import Iterable, Sequence

import torch

from ..._arrays.torch import FRAMEWORK
from .._compat import compiler
from .._residency.record import StorageRecord
from .._residency.spiller import MOST_AHEAD, Spiller


class HeadStart:
    """A step's downloads begin only when its first piece has arrived, which this hides.

    The upload begins halfway through the last backward of a step. Half of the activations are gone
    by then, so the peak of memory seldom rises. The last step tells how many passes one has.
    """

    def __init__(self, parameters: Sequence[torch.Tensor], spiller: Spiller) -> None:
        self._spiller = spiller
        self._first: list[weakref.ref[StorageRecord]] = []
        self._passes = self._passes_in_step = 0
        if trained := [each for each in parameters if each.requires_grad and each.is_leaf]:
            hook = functools.partial(_after_gradient, weakref.ref(self))
            handle = trained[len(trained) // 2].register_post_accumulate_grad_hook(hook)
            weakref.finalize(self, handle.remove)

    def note_step(self, records: Iterable[StorageRecord]) -> None:
        """`records` are those that the step has changed, in its order."""
        self._first = list(map(weakref.ref, itertools.islice(records, MOST_AHEAD)))
        self._passes_in_step, self._passes = self._passes, 0

    def note_pass(self) -> None:
        self._passes += 1
        if self._passes == self._passes_in_step:
            self._spiller.fetch([], [own.stored for each in self._first if (own := each())])
        elif self._passes == self._passes_in_step + 1:  # This step has more passes.
            self._spiller.drop_ahead()


@compiler.never_traced
def _after_gradient(reference: "weakref.ref[HeadStart]", _: torch.Tensor) -> None:
    if (head_start := reference()) is not None and not FRAMEWORK.is_capturing():
        head_start.note_pass()
