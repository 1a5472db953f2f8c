"""A load that the ranks of a `torch.distributed` group share: each reads a part of it once."""

import contextlib
import hashlib
from collections.abc import Iterator, Sequence
from types import TracebackType
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from .. import _core
from .._arrays.streams import Stream, parse_device
from .._base.arguments import Progress
from .._base.error import Error

_ALIGNMENT = 256


class _Piece(NamedTuple):
    dst: _core.View
    src: _core.View


_Round = list[tuple[int, _core.View]]
"""What one rank sends in one exchange: destinations, each with its offset in the rank's share."""


def _cut(whole: _Piece, most: int) -> Iterator[_Piece]:
    """Pieces of at most `most` bytes, which is no less than an element."""
    dst, src = whole
    if dst.nbytes <= most:
        yield from [whole] if dst.nbytes else []
        return
    rows = dst.shape[0]
    step = most // (dst.nbytes // rows)
    for row in range(0, rows, step or 1):
        if step:
            end = min(row + step, rows)
            yield _Piece(dst.slice(0, row, end, 1), src.slice(0, row, end, 1))
        else:
            yield from _cut(_Piece(dst.select(0, row), src.select(0, row)), most)


def _deal(tensors: list[_Piece], ranks: int, share: int) -> list[list[_Piece]]:
    """Gives each rank a run of the file, of about the same size."""
    total = sum(each.dst.nbytes for each in tensors)
    most = max(_ALIGNMENT, min(share, total // ranks) // 8)
    hands: list[list[_Piece]] = [[] for _ in range(ranks)]
    dealt = 0
    for tensor in tensors:
        for piece in _cut(tensor, most):
            hands[dealt * ranks // total].append(piece)
            dealt += piece.dst.nbytes
    return hands


def _end_of(sent: _Round) -> int:
    return -(-(sent[-1][0] + sent[-1][1].nbytes) // _ALIGNMENT) * _ALIGNMENT if sent else 0


def _rounds(hand: list[_Piece], share: int) -> list[_Round]:
    rounds: list[_Round] = []
    for piece in hand:
        if not rounds or _end_of(rounds[-1]) + piece.dst.nbytes > share:
            rounds.append([])
        rounds[-1].append((_end_of(rounds[-1]), piece.dst))
    return rounds


def _portable(failure: BaseException, rank: int) -> Exception:
    """The same kind of error for the other ranks, so that all take the same branch."""
    lead = f"Rank {rank} failed: "
    if isinstance(failure, OSError) and failure.errno is not None:
        return OSError(failure.errno, f"{lead}{failure.strerror}", failure.filename)
    if isinstance(failure, Error):
        return Error(f"{lead}{failure}", "rank_failed" if failure.sticky else failure.code)
    for kind in (ValueError, TypeError):
        if isinstance(failure, kind):
            return kind(f"{lead}{failure}")
    return Error(f"{lead}{failure!r}", "rank_failed")


class GroupLoad:
    """Reads a load's tensors together with the other ranks. A context manager around the load.

    Each stage ends with all ranks telling one another how it went. A rank that fails, wherever in
    the load, still does that once, so that all raise and none waits.
    """

    def __init__(self, group: object, device: object) -> None:
        if not dist.is_available() or not isinstance(group, dist.ProcessGroup):
            raise TypeError(
                f"group is {group!r}, but must be a process group that this rank is in, such as "
                "torch.distributed.group.WORLD after init_process_group."
            )
        self._group = group
        self._rank: int = dist.get_rank(group)
        self._ranks: int = dist.get_world_size(group)
        self._on_gpu = "cuda:nccl" in str(dist.get_backend_config(group))
        self._device: int | None = None
        with contextlib.suppress(Exception):  # The load will raise it, where the others can hear.
            self._device = parse_device(device)
        self._expected = True
        """Whether the other ranks are going to wait for this one."""

    def __enter__(self) -> "GroupLoad":
        return self

    def __exit__(
        self, kind: object, failure: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if failure is not None and self._expected:
            self._tell(_portable(failure, self._rank))

    def _selecting_device(self) -> contextlib.AbstractContextManager[object]:
        return torch.cuda.device(self._device) if self._on_gpu else contextlib.nullcontext()

    def _tell(self, news: object) -> list[object]:
        self._expected = False
        heard: list[object] = [None] * self._ranks
        with self._selecting_device():
            dist.all_gather_object(heard, news, self._group)
        return heard

    def _agree(self, plan: str = "") -> None:
        heard = self._tell(plan)
        for news in heard:
            if isinstance(news, Exception):
                raise news
        for rank, news in enumerate(heard):
            if news != heard[0]:
                raise ValueError(
                    f"Ranks 0 and {rank} differ in the names, shapes or types that they load."
                )
        self._expected = True

    def run(
        self,
        stream: Stream,
        progress: Progress,
        dst: list[_core.View],
        src: list[_core.View],
        names: Sequence[str],
    ) -> None:
        self._device = stream.device
        tensors = [_Piece(*each) for each in zip(dst, src, strict=True)]
        share = max(_ALIGNMENT, _core.exchange_bytes // self._ranks // _ALIGNMENT * _ALIGNMENT)
        hands = _deal(tensors, self._ranks, share)
        rounds = [_rounds(hand, share) for hand in hands]
        widest = max((_end_of(sent) for own in rounds for sent in own), default=0)
        window = torch.empty(
            self._ranks * widest,
            dtype=torch.uint8,
            device=torch.device("cuda", self._device) if self._on_gpu else "cpu",
        )
        plan = [names, [(each.dst.shape, each.dst.dtype, each.src.dtype) for each in tensors]]
        self._agree(hashlib.sha256(ascii(plan).encode()).hexdigest())

        own = hands[self._rank]
        _core.copy(
            [each.dst for each in own], [each.src for each in own], *stream, progress=progress
        )
        self._agree()

        failures: list[BaseException] = []
        self._expected = False  # If an exchange itself fails, the group is past telling.
        for index in range(max(len(each) for each in rounds)):
            sent = [each[index] if index < len(each) else [] for each in rounds]
            self._exchange(sent, window, stream, failures)
        self._expected = True
        if failures:
            raise failures[0]
        self._agree()
        self._expected = False

    def _exchange(
        self, sent: list[_Round], window: Any, stream: Stream, failures: list[BaseException]
    ) -> None:
        width = max(_end_of(each) for each in sent)
        shares = window[: self._ranks * width].view(self._ranks, width)

        def copy(ranks: list[int], packing: bool) -> None:
            arrays = [view for rank in ranks for _, view in sent[rank]]
            packed = [
                _core.view_like(window, window.data_ptr() + rank * width + offset, view)
                for rank in ranks
                for offset, view in sent[rank]
            ]
            dst, src = (packed, arrays) if packing else (arrays, packed)
            try:
                _core.copy(dst, src, *stream)
            except BaseException as failure:  # The others still need this rank in each exchange.
                failures.append(failure)

        copy([self._rank], True)
        with self._selecting_device():
            if self._on_gpu:
                dist.all_gather_into_tensor(shares.view(-1), shares[self._rank], self._group)
                torch.cuda.current_stream().synchronize()
            else:
                dist.all_gather(list(shares), shares[self._rank].clone(), self._group)
        copy([rank for rank in range(self._ranks) if rank != self._rank], False)
