"""Works on many stored tensors a piece at a time.

One piece is uploaded while another is in use and a third is downloaded.
"""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

import torch

from ... import _core
from ..._arrays.torch import FRAMEWORK
from .._compat import operators
from .._compat.operators import Operator
from .leasing import ConvertedRecord
from .reading import Args, Kwargs, read
from .record import StorageRecord, exposure_of, fetched
from .spiller import MOST_AHEAD, Spiller
from .stored_tensor import StoredTensor, StreamedTensor
from .writing import targets_of, write

_Item = TypeVar("_Item")
Memories = dict[StorageRecord, torch.Tensor]
"""Records' bytes on the device."""


def pieces_of(
    items: Iterable[_Item], size_of: Callable[[_Item], int], most_bytes: int
) -> list[list[_Item]]:
    """The items in order, in runs of at most that size unless one item is larger."""
    pieces: list[list[_Item]] = [[]]
    room = most_bytes
    for item in items:
        if (size := size_of(item)) > room and pieces[-1]:
            pieces.append([])
            room = most_bytes
        pieces[-1].append(item)
        room -= size
    return pieces


def run_pieces(
    spiller: Spiller,
    pieces: Sequence[Iterable[StorageRecord]],
    work: Callable[[int, Memories], Iterable[StorageRecord]],
) -> None:
    """`work` gets each piece's number and bytes, and returns the records that it has changed."""
    distinct = [list(dict.fromkeys(each)) for each in pieces]
    try:
        for number, records in enumerate(distinct):
            later = itertools.chain.from_iterable(itertools.islice(distinct, number + 1, None))
            ahead = [each.deferred.stored for each in itertools.islice(later, MOST_AHEAD)]
            memories: Memories = dict(zip(records, fetched(spiller, records, ahead), strict=True))
            for record in dict.fromkeys(work(number, memories)):
                record.spill(memories[record], spiller)
            memories.clear()
    except BaseException:
        spiller.drop_ahead()
        raise


def is_eager() -> bool:
    return not (FRAMEWORK.is_capturing() or operators.is_recorded())


def _can_spill(tensor: StoredTensor, device: int) -> bool:
    record = tensor._record if isinstance(tensor, StreamedTensor) else None
    is_own = record is not None and not isinstance(record, ConvertedRecord)
    return is_own and tensor.record.device == device and exposure_of(tensor.record) is None


def _spiller_for(stand_ins: list[StoredTensor]) -> Spiller | None:
    """None unless some of them are being trained, and all are in the store and nowhere else."""
    spillers = (each.record.spiller for each in stand_ins if each._record is not None)
    spiller = next(filter(None, spillers), None)
    if spiller is None or not is_eager():
        return None
    return spiller if all(_can_spill(each, spiller.device) for each in stand_ins) else None


def over_lists(operator: Operator, types: Sequence[type], args: Args, kwargs: Kwargs) -> object:
    """For an operator that treats each place in its lists by itself, as optimizers' and the
    clipping of gradients do. It would otherwise need all of its tensors on the device at once.
    """
    given = operators.named_arguments(operator, args, kwargs)
    lists = {
        name: each
        for name, each in given.items()
        if (isinstance(each, list | tuple) and each) or name == "scalars"
    }
    places = zip(*(each for name, each in lists.items() if name != "scalars"), strict=False)
    stand_ins = [[each for each in place if isinstance(each, StoredTensor)] for place in places]
    spiller = _spiller_for([each for place in stand_ins for each in place])
    if spiller is None or any(len(each) != len(stand_ins) for each in lists.values()):
        return write(operator, types, args, kwargs)
    pieces = pieces_of(
        range(len(stand_ins)),
        lambda at: sum(each.record.nbytes for each in stand_ins[at]),
        _core.piece_bytes,
    )
    results: list[list[torch.Tensor]] = []

    def work(number: int, memories: Memories) -> list[StorageRecord]:
        span = slice(pieces[number][0], pieces[number][-1] + 1)
        own = given | {name: each[span] for name, each in lists.items()}
        if isinstance(result := read(operator, types, (), own, memories), list):
            results.append(result)
        return [each.record for each in targets_of(operator, (), own)]

    records = [[each.record for at in piece for each in stand_ins[at]] for piece in pieces]
    run_pieces(spiller, records, work)
    return [each for piece in results for each in piece] if results else None
