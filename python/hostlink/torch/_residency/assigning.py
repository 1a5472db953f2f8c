"""What `weight.data = values` does to a streamed weight.

As for a resident weight, the views that were taken before keep the old values, and `values` and the
weight then have the same elements.
"""

import functools

import torch

from ..._arrays.torch_tensors import PLAIN
from .._compat import compiler, tensors
from .._compat.tensors import Step
from .layout import Layout, layout_of
from .record import Residency, StorageRecord
from .steps import run_at_once, setting
from .stored_tensor import StoredTensor
from .storing import store_tensors
from .strays import has_other_tensors
from .streamer import StoreOptions
from .swapping import to_other_record, to_plain, to_stand_in


def _succeeding(old: StorageRecord, new: StorageRecord) -> list[Step]:
    """Gives `new` the place of `old` in its streamer, which runs on if the two are alike."""
    if (streamer := old.streamer) is None or new.streamer is not None:
        return []
    forms = [(each.stored.form.dtype, each.stored.form.shape) for each in (old, new)]
    if forms[0] != forms[1]:
        new.stream_by(streamer, old.group, old.routing)
        old.stream_by(None)
        return []
    streamed, values = old.stored, new.stored.values()
    place = {"streamer": streamer, "group": old.group, "routing": old.routing}
    return [
        functools.partial(vars(old).update, stored=streamed.clone(), streamer=None),
        functools.partial(streamed.overwrite, values, *old.stream),
        functools.partial(vars(new).update, place, stored=streamed),
        functools.partial(streamer.note_overwrite, streamed),
    ]


def _pointing(weight: StoredTensor, record: StorageRecord, layout: Layout) -> list[Step]:
    steps = to_other_record(weight, record, layout)
    if record is not weight.record:
        steps += _succeeding(weight.record, record)
    return [*steps, setting(record, "was_written", True)]


def _new_record(weight: StoredTensor, values: torch.Tensor) -> tuple[StorageRecord, Layout]:
    old = weight.record
    options = old.streamer.options if old.streamer else StoreOptions()
    ((stored, layout),) = store_tensors([values.detach()], old.device, options)
    record = StorageRecord(stored, old.device, Residency.STREAMED, old.name)
    record.is_written_by_kernels = old.is_written_by_kernels
    return record, layout


def replace_values(weight: StoredTensor, values: torch.Tensor) -> None:
    """Has the weight stream a copy of `values`, which may have any shape and type."""
    run_at_once(_pointing(weight, *_new_record(weight, values)))


@compiler.never_traced
def assign(weight: StoredTensor, values: torch.Tensor) -> None:
    old = weight.record
    if isinstance(values, StoredTensor) and values.record.state is Residency.PARKED:
        values = values.read_to_device()
    if weight.requires_grad and not (values.is_floating_point() or values.is_complex()):
        raise RuntimeError(f"{old.name} requires grad, and cannot be given {values.dtype} values.")
    with tensors.inference_mode(False):
        tensors.set_grad_enabled(False)
        if isinstance(values, StoredTensor):
            run_at_once(_pointing(weight, values.record, layout_of(values)))
        elif old.streamer is not None and _can_follow(values, weight):
            record, layout = _new_record(weight, values)
            run_at_once([*_pointing(weight, record, layout), *to_stand_in(values, record, layout)])
        else:  # It is resident until the model's next plan.
            old.was_written = True
            run_at_once(to_plain(weight, values.detach()))
            if old.streamer is not None:
                old.streamer.added_bytes += values.nbytes
                old.stream_by(None)


def _can_follow(values: torch.Tensor, weight: StoredTensor) -> bool:
    """Whether `values` can become a stand-in too, with no tensor left on its old memory."""
    is_plain = type(values) in PLAIN and values.layout is torch.strided and values.numel() > 0
    is_own = is_plain and values.is_leaf and tensors.base_of(values) is None
    return is_own and values.device == weight.device and not has_other_tensors(values)


StoredTensor.assign = assign
