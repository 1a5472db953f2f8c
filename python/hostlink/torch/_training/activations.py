"""Stores what autograd saves for backward, and fetches it ahead in the opposite order."""

import functools
import itertools
import weakref
from contextlib import AbstractContextManager

import torch
from torch import nn

from ... import _core
from ..._arrays.torch import FRAMEWORK
from ..._arrays.torch_gpu import GPU
from ..._arrays.torch_tensors import describe, is_just_its_bytes
from ..._base.arguments import parse_bytes
from .._compat import compiler, tensors
from .._residency.layout import layout_of, reach_of, strided_view
from .._residency.spiller import MOST_AHEAD, Spiller

_ALIGNMENT = 512
"""That of PyTorch's allocator. Kernels are chosen by their addresses' alignment."""
_WHOLE_SHARE = 4
"""A view of one part in so many of its storage takes all of it, since other views may follow."""
_SPAN = "hostlink_saved"
"""The attribute in which a storage refers weakly to its latest span."""

_numbers = itertools.count()
_spans: "weakref.WeakValueDictionary[int, _Span]" = weakref.WeakValueDictionary()
_spiller_on = functools.cache(Spiller)


class _Span:
    """Bytes of a storage, for the saved tensors that lie in them.

    Attributes:
        memory: The bytes on the device: before they are stored, and while backward uses them.
        unread: The saved tensors that backward has yet to ask for.
    """

    def __init__(self, tensor: torch.Tensor, start: int, end: int, device: int) -> None:
        self.start, self.end, self.origin = start, end, _origin_of(tensor)
        self.memory: torch.Tensor | None = tensor.new_empty(0, dtype=torch.uint8).set_(
            tensor.untyped_storage(), start, (end - start,), (1,)
        )
        self.stored: _core.StoredArray | None = None
        self.users, self.unread = 0, set[int]()
        self._spiller = _spiller_on(device)
        self._stream, self._number = self._spiller.stream, next(_numbers)
        _spans[self._number] = self

    def __del__(self) -> None:
        if stored := vars(self).get("stored"):
            self._spiller.native.forget(stored)

    def store(self) -> None:
        """A storage that has been resized, as FSDP's are, will have its values again by itself."""
        memory = self.memory
        if memory is not None and not self.stored and memory.untyped_storage().nbytes() >= self.end:
            self.stored = self._spiller.native.spill(describe(memory), *self._stream)
            self.memory = None

    def _earlier(self) -> dict["_Span", _core.StoredArray]:
        """The keys keep the spans alive during a fetch, so that each is forgotten after it."""
        found = map(_spans.get, range(self._number - 1, self._number - MOST_AHEAD, -1))
        return {
            each: each.stored
            for each in found
            if each and each.stored and each.memory is None and each._spiller is self._spiller
        }

    def read_by(self, user: int) -> torch.Tensor:
        memory = self.memory
        if memory is None or not self.unread:
            self.unread = self.unread or set(range(self.users))
            own = [self.stored] if memory is None and self.stored else []
            earlier = self._earlier()
            memory = next(iter(self._spiller.fetch(own, list(earlier.values()))), memory)
        assert memory is not None
        GPU.record_stream(memory)
        self.unread.discard(user)
        self.memory = memory if self.unread or self.stored is None else None
        return memory


def _origin_of(tensor: torch.Tensor) -> tuple[int, int | None]:
    """The same for the views of one tensor, until any of them is written."""
    base = tensors.base_of(tensor)
    return tensors.identity_of(tensor if base is None else base), tensors.version_of(tensor)


class _Saved:
    """Under hooks, PyTorch no longer checks that a saved tensor is unchanged. So this does."""

    def __init__(self, tensor: torch.Tensor, span: _Span | None) -> None:
        self._alias, self._version, self._span = tensor.detach(), tensors.version_of(tensor), span
        if span is not None:
            layout = layout_of(tensor)
            self._layout = layout._replace(offset=layout.offset - span.start // tensor.itemsize)
            self._user, span.users = span.users, span.users + 1
            self._alias.data = tensor.new_empty(0)  # It goes on sharing the version.

    @compiler.never_traced
    def unpack(self) -> torch.Tensor:
        if (version := tensors.version_of(self._alias)) != self._version:
            shape = list(self._alias.shape if self._span is None else self._layout.shape)
            raise RuntimeError(
                "One of the variables needed for gradient computation has been modified by an "
                f"inplace operation: a tensor of {self._alias.dtype} with the shape {shape} is at "
                f"version {version}, and was saved at version {self._version}."
            )
        if self._span is None:
            return self._alias
        return strided_view(self._span.read_by(self._user), self._layout).data


def _is_activation(tensor: torch.Tensor) -> bool:
    if type(tensor) is not torch.Tensor or isinstance(tensors.base_of(tensor), nn.Parameter):
        return False
    return is_just_its_bytes(tensor)


class _Saver:
    """A span is stored when a later operation saves one. Its own operation may yet write it, as
    `rrelu` does its noise. The last spans, which backward needs first, stay.
    """

    def __init__(self, least_bytes: int) -> None:
        self._least_bytes = max(least_bytes, 1)
        self._waiting = weakref.WeakKeyDictionary[_Span, int]()  # With the operation that saved it.

    def _span_for(self, tensor: torch.Tensor) -> _Span | None:
        if not _is_activation(tensor) or (device := GPU.computing_device(tensor)) is None:
            return None
        storage, layout = tensor.untyped_storage(), layout_of(tensor)
        start, end = layout.offset * tensor.itemsize, reach_of(layout)
        known: _Span | None = vars(storage)[_SPAN]() if _SPAN in vars(storage) else None
        is_same = known is not None and known.origin == _origin_of(tensor) and not known.unread
        if known and is_same and known.start <= start < end <= known.end:
            return known
        if end - start < self._least_bytes or end > storage.nbytes():
            return None
        if (end - start) * _WHOLE_SHARE >= storage.nbytes():
            start, end = 0, storage.nbytes()
        node = tensors.node_number()
        for each in [each for each, own in self._waiting.items() if own != node]:
            each.store()
            del self._waiting[each]
        span = _Span(tensor, start - start % _ALIGNMENT, end, device)
        vars(storage)[_SPAN], self._waiting[span] = weakref.ref(span), node
        return span

    @compiler.never_traced
    def pack(self, tensor: torch.Tensor) -> _Saved:
        """What a checkpoint computes again in backward is needed at once."""
        stays = tensors.in_backward() or FRAMEWORK.is_capturing()
        return _Saved(tensor, None if stays else self._span_for(tensor))


def offload_activations(*, least_bytes: int | str = "1MiB") -> AbstractContextManager[None]:
    """A context in which what autograd saves goes to the host. The gradients are the same.

    It is downloaded beside the forward pass, and uploaded ahead of backward, which may run inside
    the context or after it. Weights stay where they are. The host memory is kept for the next pass,
    until `hostlink.trim()`.

    Args:
        least_bytes: Smaller tensors stay on the GPU.
    """
    _core.enter()
    saver = _Saver(parse_bytes(least_bytes, "least_bytes"))
    return torch.autograd.graph.saved_tensors_hooks(saver.pack, _Saved.unpack)
