"""Every call that takes a model or its tensors, in every state that the model can be in."""

import copy
import io
import pickle
from multiprocessing.reduction import ForkingPickler
from unittest.mock import Mock

import pytest
from offload_support import torch
from residency_support import (
    STATES,
    computes_as,
    half_budget,
    has_values,
    logits_of,
    placement_of,
    small_model,
)
from safetensors.torch import load_file

import hostlink
import hostlink.torch
from hostlink.torch._residency.record import record_of
from hostlink.torch._residency.streamer import WeightStreamer

dcp = pytest.importorskip("torch.distributed.checkpoint")
pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is disabled")


def blank_like(state):
    return {key: torch.zeros(each.shape, dtype=each.dtype) for key, each in state.items()}


def by_save(model, folder, **options):
    hostlink.save(folder / "saved", model.state_dict(), **options)
    return hostlink.load(folder / "saved", device="cpu", framework="torch")


def by_save_async(model, folder):
    hostlink.save_async(folder / "saved", model.state_dict()).wait()
    return load_file(folder / "saved")


def by_checkpoint(model, folder, save=hostlink.save_checkpoint, **options):
    saving = save(folder / "saved", model.state_dict(**options))
    if saving is not None:
        saving.wait()
    state = hostlink.load_checkpoint(folder / "saved", device="cpu")
    assert state["lm_head.weight"].data_ptr() == state["model.embed_tokens.weight"].data_ptr()
    return state


def by_copy(model, folder, call=hostlink.copy):
    state = model.state_dict()
    into = blank_like(state)
    if (transfer := call([*into.values()], [*state.values()])) is not None:
        transfer.wait()
    return into


def by_gather(model, folder):
    return {
        key: hostlink.gather(each, range(len(each))) for key, each in model.state_dict().items()
    }


def by_write_bytes(model, folder):
    into = blank_like(model.state_dict())
    for key, each in model.state_dict().items():
        hostlink.write_bytes(folder / key, each)
        hostlink.read_bytes(into[key], folder / key)
    return into


def by_torch_save(value, **options):
    saved = io.BytesIO()
    torch.save(value, saved, **options)
    is_plain = isinstance(value, dict) and not options  # PyTorch 2.16 trusts only zip files.
    return torch.load(io.BytesIO(saved.getvalue()), weights_only=is_plain)


def by_torch_save_of_state(model, folder, **options):
    state = by_torch_save(model.state_dict(), **options)
    assert state["lm_head.weight"].data_ptr() == state["model.embed_tokens.weight"].data_ptr()
    return state


def by_torch_save_of_model(model, folder):
    assert b"hostlink.torch" not in pickle.dumps(model)
    loaded = by_torch_save(model)
    assert computes_as(hostlink.to_device(loaded), small_model())
    return loaded.state_dict()


def by_multiprocessing(model, folder):
    """CUDA does not let a process open memory that it has shared itself."""
    state = model.state_dict()
    state = {
        key: each.cpu().clone() if type(each) is torch.Tensor else each
        for key, each in state.items()
    }
    return pickle.loads(ForkingPickler.dumps(state))


def by_deepcopy(model, folder):
    twin = copy.deepcopy(model)
    assert computes_as(twin, small_model())
    state = copy.deepcopy(twin.state_dict())
    twin.load_state_dict(small_model(5).state_dict())
    return state


def by_save_pretrained(model, folder):
    model.save_pretrained(folder / "saved", max_shard_size="30kB")
    return type(model).from_pretrained(folder / "saved").state_dict() | {
        "model.steps": hostlink.load(folder / "saved", device="cpu", framework="torch")[
            "model.steps"
        ]
    }


def by_distributed(model, folder, save=dcp.save):
    saving = save(
        model.state_dict(), storage_writer=hostlink.torch.CheckpointWriter(folder / "saved")
    )
    getattr(saving, "result", int)()
    into = blank_like(model.state_dict())
    dcp.load(into, checkpoint_id=folder / "saved")
    return into


def by_loading_another(model, folder):
    other = hostlink.to_device(small_model(5))
    other.load_state_dict(model.state_dict())
    return other.state_dict()


READS = {
    "state_dict": lambda model, _: model.state_dict(),
    "to_host": lambda model, _: hostlink.to_host(model.state_dict()),
    "to_device": lambda model, _: hostlink.to_device(model.state_dict()),
    "prefetch": lambda model, _: next(hostlink.prefetch([model.state_dict()])),
    "stash": lambda model, _: hostlink.stash(model.state_dict()).restore(),
    "copy": by_copy,
    "copy_async": lambda *given: by_copy(*given, call=hostlink.copy_async),
    "gather": by_gather,
    "write_bytes": by_write_bytes,
    "save": by_save,
    "save in shards": lambda *given: by_save(*given, shard_size="30kB"),
    "save_async": by_save_async,
    "save_checkpoint": by_checkpoint,
    "save_checkpoint of parameters": lambda *given: by_checkpoint(*given, keep_vars=True),
    "save_checkpoint_async": lambda *given: by_checkpoint(*given, hostlink.save_checkpoint_async),
    "dcp.save": by_distributed,
    "dcp.async_save": lambda *given: by_distributed(*given, dcp.async_save),
    "torch.save": by_torch_save_of_state,
    "torch.save with no zip": lambda *given: by_torch_save_of_state(
        *given, _use_new_zipfile_serialization=False
    ),
    "torch.save of the model": by_torch_save_of_model,
    "multiprocessing": by_multiprocessing,
    "deepcopy": by_deepcopy,
    "save_pretrained": by_save_pretrained,
    "load_state_dict of another": by_loading_another,
}


def saved(new, folder):
    hostlink.save(folder / "new", new.state_dict())
    return folder / "new"


def distinct(model):
    return [each.detach() for each in (*model.parameters(), model.model.steps)]


def load_checkpoint(model, new, folder):
    hostlink.save_checkpoint(folder / "new", new.state_dict())
    hostlink.load_checkpoint(folder / "new", into=model.state_dict())


def load_distributed(model, new, folder):
    dcp.save(new.state_dict(), storage_writer=hostlink.torch.CheckpointWriter(folder / "new"))
    dcp.load(model.state_dict(), storage_reader=hostlink.torch.CheckpointReader(folder / "new"))


def load_when_pytorch_swaps(model, new, folder):
    torch.__future__.set_swap_module_params_on_conversion(True)
    try:
        model.load_state_dict(new.state_dict())
    finally:
        torch.__future__.set_swap_module_params_on_conversion(False)


def copy_by_rows(model, new, folder):
    for into, values in zip(distinct(model), distinct(new), strict=True):
        for first in (0, 1):
            rows = range(first, len(values), 2)
            hostlink.copy_rows(into, values, dst_index=rows, src_index=rows)


def load_from(state):
    def load(model, new, folder):
        (folder / "other").mkdir()
        model.load_state_dict(STATES[state](copy.deepcopy(new), folder / "other").state_dict())

    return load


WRITES = {
    **{f"load_state_dict from {state}": load_from(state) for state in STATES},
    "load_state_dict that converts": lambda model, new, _: model.load_state_dict(
        copy.deepcopy(new).float().state_dict()
    ),
    "load_state_dict when PyTorch swaps": load_when_pytorch_swaps,
    "load_model": lambda model, new, folder: hostlink.torch.load_model(model, saved(new, folder)),
    "load": lambda model, new, folder: hostlink.load(saved(new, folder), into=model.state_dict()),
    "load_checkpoint": load_checkpoint,
    "dcp.load": load_distributed,
    "restore": lambda model, new, _: hostlink.stash(new.state_dict()).restore(
        into=model.state_dict()
    ),
    "restore_async": lambda model, new, _: (
        hostlink.stash(new.state_dict()).restore_async(into=model.state_dict()).wait()
    ),
    "copy": lambda model, new, _: hostlink.copy(distinct(model), distinct(new)),
    "copy_async": lambda model, new, _: hostlink.copy_async(distinct(model), distinct(new)).wait(),
    "copy_rows": copy_by_rows,
}

OFF_THE_GPU = {"parked", "offloaded", "offloaded from files"}
OTHERS = {
    "forward": (logits_of, {"parked"}),
    "to its own device": (lambda model: model.to(model.device), {"parked"}),
    "float": (lambda model: model.float().bfloat16(), {"parked"}),
    "float of a part": (lambda model: model.model.layers.float().bfloat16(), {"parked"}),
    "to_host": (hostlink.to_host, {"parked"}),
    "to_device": (hostlink.to_device, {"parked"}),
    "park": (hostlink.torch.park, set()),
    "offload": (
        lambda model: hostlink.torch.offload(model, device_budget=half_budget(model)),
        OFF_THE_GPU,
    ),
}
"""The calls that neither read nor replace the weights, each with the states that refuse it."""


@pytest.fixture(params=STATES)
def state(request):
    return request.param


@pytest.fixture
def model(state, tmp_path):
    return STATES[state](small_model(), tmp_path)


@pytest.mark.parametrize("read", READS.values(), ids=READS)
def test_reading_gives_the_values_and_changes_nothing(model, read, tmp_path):
    before, expected = placement_of(model), small_model().state_dict()
    assert has_values(read(model, tmp_path), expected)
    assert placement_of(model) == before
    assert has_values(model.state_dict(), expected)
    assert computes_as(model, small_model())


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_replacing_gives_every_weight_its_new_values(model, state, write, tmp_path):
    before, new = placement_of(model), small_model(1)
    if state != "parked":
        logits_of(model)  # The streamer's buffer now has old weights.
    write(model, new, tmp_path)
    assert placement_of(model) == before
    assert has_values(model.state_dict(), new.state_dict())
    assert computes_as(model, new)


@pytest.mark.parametrize("name", OTHERS)
def test_any_other_call_works_or_is_refused_and_changes_nothing(model, state, name):
    (call, refusing), before = OTHERS[name], placement_of(model)
    if state in refusing:
        with pytest.raises(hostlink.Error, match=r"resume\(\)|remove\(\)"):
            call(model)
        assert placement_of(model) == before
    else:
        call(model)
    assert has_values(model.state_dict(), small_model().state_dict())
    assert computes_as(model, small_model())


@pytest.mark.parametrize("state", sorted(OFF_THE_GPU))
@pytest.mark.parametrize("assign", [False, True])
@pytest.mark.parametrize("fault", ["shape", "missing"])
def test_a_load_that_fails_on_its_last_weight_replaces_none(model, fault, assign):
    before, new = placement_of(model), small_model(1).state_dict()
    new["model.norm.weight"] = torch.ones(3)
    if fault == "missing":
        del new["model.norm.weight"]
    with pytest.raises(RuntimeError, match=r"model\.norm\.weight"):
        model.load_state_dict(new, assign=assign)
    assert placement_of(model) == before
    assert has_values(model.state_dict(), small_model().state_dict())
    assert computes_as(model, small_model())


@pytest.mark.parametrize("state", ["offloaded"])
def test_a_host_with_no_room_for_both_loads_anyway_and_says_so_if_that_fails(model, monkeypatch):
    monkeypatch.setattr(hostlink._core, "available_memory", lambda: 0)
    new = small_model(1).state_dict()
    model.load_state_dict(new)
    assert has_values(model.state_dict(), new)
    with pytest.raises(RuntimeError, match="Unexpected"), pytest.warns(match="may be replaced"):
        model.load_state_dict(new | {"other": torch.ones(1)})


@pytest.mark.parametrize("state", ["offloaded"])
def test_a_load_that_cannot_be_undone_says_that_the_weights_are_mixed(model, monkeypatch):
    new = small_model(1).state_dict()
    with monkeypatch.context() as patch:
        patch.setattr(hostlink._core, "copy", Mock(side_effect=hostlink.Error("refused")))
        with pytest.raises(hostlink.Error, match=r"Unexpected.*refused.*Some weights may be new"):
            model.load_state_dict(new | {"other": torch.ones(1)})
    model.load_state_dict(new)
    assert computes_as(model, small_model(1))


@pytest.mark.parametrize("state", ["offloaded"])
def test_a_failed_write_puts_every_weight_back_though_each_raises_again(model, monkeypatch):
    streamed = [each for each in distinct(model) if record_of(each)]
    written = []

    def note_overwrite(streamer, stored):
        written.append(stored)
        if len(written) >= len(streamed):
            raise hostlink.Error("refused")

    monkeypatch.setattr(WeightStreamer, "note_overwrite", note_overwrite)
    with pytest.raises(hostlink.Error, match="refused"):
        torch._foreach_neg_(streamed)
    assert has_values(model.state_dict(), small_model().state_dict())
