"""Offloading a model, what it costs, and getting the model back."""

import gc
import pickle
import weakref
from unittest.mock import Mock

import pytest
from offload_support import layers, least_budget, random_input, same_bits, size_of, torch, twins
from support import (
    is_on_device,
    needs_gpu,
    new_stream,
    occupy,
    registered_bytes,
    registered_for_good,
    run_python,
    scripted,
    trim_when_idle,
)

import hostlink
from hostlink import _core
from hostlink._arrays.torch_gpu import GPU
from hostlink.torch import offload, offload_of, park
from hostlink.torch._offload import moves

nn = torch.nn
LAYER = (128 * 128 + 128) * 4


def is_ordinary(model, on_device=False):
    return all(
        type(each) in (nn.Parameter, torch.Tensor) and is_on_device(each) == on_device
        for each in [*model.parameters(), *model.buffers()]
    )


@pytest.mark.parametrize("memory", ["pageable", "pinned"])
@pytest.mark.parametrize("start", ["host", "device"])
@pytest.mark.parametrize("room", [1, 2, 3, 6, 8])
def test_the_results_are_the_resident_models_at_any_budget(room, start, memory):
    resident = hostlink.to_device(layers())
    model = layers() if start == "host" else hostlink.to_device(layers())
    handle = offload(model, device_budget=room * LAYER, memory=memory)
    for seed in range(3):
        assert same_bits(
            model(random_input(4, 128, seed=seed)), resident(random_input(4, 128, seed=seed))
        )
    report = handle.report()
    assert report.resident_bytes + report.buffer_bytes == room * LAYER
    assert report.resident_bytes + report.streamed_bytes == 8 * LAYER
    assert sorted(report.resident + report.streamed) == sorted(model.state_dict())
    assert all(is_on_device(model.get_parameter(name)) for name in report.resident)
    assert report.pinned_bytes == report.held_bytes * (memory == "pinned")


def test_weights_are_sent_ahead_and_the_report_says_what_limits_them():
    model = layers(width=512, dtype=torch.bfloat16)
    handle = offload(model, device_budget="2MiB")
    assert handle.report().limit is None
    for _ in range(3):
        model(random_input(4, 512, dtype=torch.bfloat16)).sum().item()
    report = handle.report()
    assert (report.late_fetches, report.limit in ("link", "compute")) == (0, True)
    assert 3 <= report.moved_bytes / report.streamed_bytes < 3.5
    assert report.held_bytes < 0.72 * report.streamed_bytes
    assert "through a buffer of 2.0 MiB.\nLimit: " in str(report)
    assert offload(layers(), device_budget=LAYER, pack=False).report().held_bytes >= 8 * LAYER


def test_the_default_budget_leaves_room_for_activations(monkeypatch):
    assert offload(layers()).report().streamed == ()
    monkeypatch.setattr(GPU, "free_bytes", lambda device: 10 * LAYER)
    report = offload(layers()).report()
    assert report.resident_bytes + report.buffer_bytes == 7 * LAYER
    with pytest.raises(hostlink.Error, match=r"room for 0\.6 MiB") as refusal:
        offload(layers(20), device_budget=11 * LAYER)
    assert refusal.value.code == "out_of_device_memory"


def test_a_budget_that_is_too_small_names_the_least():
    model = nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 512), nn.BatchNorm1d(512)).eval()
    least = least_budget(model)
    with pytest.raises(ValueError, match=rf'{least} bytes.*"1\.weight".*"2\.running_mean"'):
        offload(model, device_budget=least - 1)
    assert is_ordinary(model)
    offload(model, device_budget=least)
    assert model(random_input(2, 8)).shape == (2, 512)


@pytest.mark.parametrize("start", ["host", "device"])
def test_the_old_memory_goes_while_the_weights_are_packed(start, monkeypatch):
    model = layers(12) if start == "host" else hostlink.to_device(layers(12))
    old = [weakref.ref(each.weight.untyped_storage()) for each in model]
    alive, stash = [], _core.store
    monkeypatch.setattr(
        _core, "store", lambda *given: alive.append(sum(bool(at()) for at in old)) or stash(*given)
    )
    offload(model, device_budget=3 * LAYER)
    assert alive == [12, 9, 6, 3]
    assert not any(at() for at in old)


def test_remove_leaves_the_same_parameters_on_the_host():
    def build():
        model = layers(6)
        model[4].weight = model[0].weight
        model[1].requires_grad_(False)
        model.append(nn.Conv2d(4, 4, 3).to(memory_format=torch.channels_last))
        return model.append(nn.BatchNorm2d(4))

    model, expected, seen = build(), build(), []
    parameters = list(model.parameters())
    model[0].weight.note = "mine"
    model[0].weight.register_hook(seen.append)
    handle = offload(model, device_budget=least_budget(model))
    model.requires_grad_(True)[1].requires_grad_(False)
    assert model[0].weight is model[4].weight is parameters[0]
    assert (model[0].weight.note, isinstance(model[0].weight, nn.Parameter)) == ("mine", True)
    for _ in range(2):
        handle.remove()
    assert is_ordinary(model)
    assert vars(model[0].weight) == {"note": "mine"}
    for each, before, right in zip(
        model.parameters(), parameters, expected.parameters(), strict=True
    ):
        assert each is before
        assert (each.stride(), each.requires_grad) == (right.stride(), right.requires_grad)
    assert same_bits([*model.state_dict().values()], [*expected.state_dict().values()])
    model[:6](torch.ones(128)).sum().backward()
    assert len(seen) == 1
    assert "0.weight" in handle.report().streamed


@pytest.mark.parametrize("memory", ["auto", "pageable", "pinned"])
def test_remove_gives_back_the_buffer_and_the_stashes(memory):
    before, model = registered_for_good(), layers()
    handle = offload(model, device_budget=3 * LAYER, memory=memory)
    running = model.get_parameter(handle.report().streamed[0]).record.streamer.running
    buffer = weakref.ref(running.buffer.untyped_storage())
    model(random_input(4, 128))
    assert (registered_bytes() > before) == (memory != "pageable")
    busy = new_stream()
    occupy(busy, 0.3)
    with _core.Leases() as leases:
        leases.acquire(running.streamer, 0, 0, 0, busy)
    del running
    handle.remove()
    assert buffer() is None
    assert registered_bytes() == before


def test_a_parameter_that_has_views_stays_the_same_object():
    model = layers(4)
    model[3].weight = model[0].weight
    weight = model[0].weight
    view = weight[1:]
    handle = offload(model, device_budget=LAYER)
    assert model[3].weight is model[0].weight is weight
    assert "0.weight" in handle.report().streamed
    assert same_bits(model[3].weight[1:], view.to(model[3].weight.device))


@pytest.mark.parametrize("start", ["host", "device"])
@pytest.mark.parametrize("step", ["stash", "buffer"])
def test_a_failure_leaves_the_model_as_it_was(step, start, monkeypatch):
    model = layers() if start == "host" else hostlink.to_device(layers())
    owner, name = (_core, "store") if step == "stash" else (_core, "Streamer")
    real, calls = getattr(owner, name), []

    def failing(*given):
        calls.append(None)
        if len(calls) == 2 or step == "buffer":
            raise KeyboardInterrupt
        return real(*given)

    with monkeypatch.context() as patch:
        patch.setattr(owner, name, failing)
        with pytest.raises(KeyboardInterrupt):
            offload(model, device_budget=5 * LAYER)
    assert is_ordinary(model, start == "device")
    assert same_bits([*model.parameters()], [*layers().parameters()])
    offload(model, device_budget=5 * LAYER)


@pytest.mark.parametrize("again", [MemoryError, KeyboardInterrupt])
def test_a_failure_while_a_failure_is_undone_strands_no_weight(again, monkeypatch):
    model = layers()
    with monkeypatch.context() as patch:
        patch.setattr(_core, "Streamer", Mock(side_effect=MemoryError("no buffer")))
        patch.setattr(moves, "to_host", Mock(side_effect=again))
        with pytest.raises(hostlink.Error if again is MemoryError else again) as failure:
            offload(model, device_budget=5 * LAYER)
    assert again is KeyboardInterrupt or failure.match("no buffer.*Call offload again")
    offload(model, device_budget=5 * LAYER).remove()
    assert is_ordinary(model)
    assert same_bits([*model.parameters()], [*layers().parameters()])


def test_a_remove_that_fails_leaves_the_model_running_and_can_be_made_again(monkeypatch):
    resident, model, handle = twins(layers())
    results = iter([hostlink.to_host] * 3)
    with monkeypatch.context() as patch:
        patch.setattr(moves, "to_host", lambda values: next(results)(values))
        with pytest.raises(StopIteration):
            handle.remove()
    assert same_bits(model(random_input(4, 128)), resident(random_input(4, 128)))
    handle.remove()
    assert is_ordinary(model)
    assert same_bits([*model.parameters()], [*resident.parameters()])


def test_the_model_works_on_without_its_handle_and_can_be_moved_to_where_it_is():
    resident, model, handle = twins(layers(), 0.5)
    with pytest.raises(TypeError, match="this process"):
        pickle.dumps(handle)
    del handle
    gc.collect()
    assert hostlink.to_device(model).to(next(resident.parameters()).device) is model
    with park(model):
        pass
    assert same_bits(model(random_input(4, 128)), resident(random_input(4, 128)))


def test_offload_of_gives_the_handle_for_as_long_as_the_model_is_offloaded():
    for budget in (LAYER, None):
        model = layers()
        handle = offload(model, device_budget=budget)
        assert offload_of(model) is handle
        report = handle.report()
        del handle
        assert offload_of(model).report().streamed == report.streamed
        offload_of(model).remove()
        assert is_ordinary(model)
        with pytest.raises(ValueError, match="not offloaded"):
            offload_of(model)


def test_a_dropped_model_frees_its_memory_with_no_collection():
    before, model = registered_for_good(), layers()
    gc.disable()
    try:
        offload(model, device_budget=LAYER)
        model(random_input(4, 128))
        del model
        trim_when_idle()
        assert registered_bytes() == before
    finally:
        gc.enable()


def test_parameters_that_share_memory_go_on_sharing_it():
    model = hostlink.to_device(layers(4))
    model[1].weight.data = model[0].weight.data
    model[3].bias.data = model[2].weight.data[5]
    handle = offload(model, device_budget=3 * LAYER // 2 + LAYER)
    with torch.no_grad():
        model[0].weight.fill_(2)
        model[2].weight.fill_(3)
    assert {"0.weight", "1.weight"} <= set(handle.report().streamed)
    assert (model[1].weight.sum().item(), model[3].bias.sum().item()) == (2 * 128 * 128, 3 * 128)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_scripted_model_is_offloaded_and_made_ordinary():
    model, resident = scripted(layers(3)), hostlink.to_device(layers(3))
    handle = offload(model, device_budget=LAYER)
    with torch.no_grad():
        assert same_bits(model(random_input(4, 128)), resident(random_input(4, 128)))
        handle.remove()
        assert same_bits(model(torch.ones(4, 128)), layers(3)(torch.ones(4, 128)))


def test_what_cannot_be_offloaded_is_refused_by_name():
    trained = layers(2)
    trained(torch.ones(128)).sum().backward()
    for model, kind, cause in [
        ({"w": torch.ones(2)}, TypeError, "not a dict"),
        (layers(2).to("meta"), ValueError, '"0.weight".*meta device.*weights'),
        (nn.Sequential(nn.LazyLinear(4)), ValueError, '"0.weight".*Run it once'),
        (trained, ValueError, '"0.weight".*zero_grad'),
        (twins(layers(2))[1], hostlink.Error, "already.*remove"),
    ]:
        with pytest.raises(kind, match=cause):
            offload(model)
    for options, kind in [
        ({"device_budget": 0.5}, TypeError),
        ({"device_budget": True}, TypeError),
        ({"device_budget": "lots"}, ValueError),
        ({"device_budget": -1}, ValueError),
        ({"memory": "shared"}, ValueError),
        ({"device": 99}, ValueError),
    ]:
        with pytest.raises(kind, match=f"(?i){next(iter(options))}"):
            offload(layers(2), **options)
    assert offload(nn.ReLU(), device_budget=2**70).report().resident == ()


def test_a_pytorch_that_cannot_guard_a_storage_is_refused(monkeypatch):
    monkeypatch.delattr(torch._C, "_set_storage_data_ptr_access_error_msg")
    with pytest.raises(hostlink.Error, match="Upgrade"):
        offload(layers(2))


def test_a_process_may_exit_while_it_streams():
    run_python(
        """
        from offload_support import layers, random_input, twins

        _, model, handle = twins(layers(width=1024), 0.3, memory="pageable")
        model(random_input(4, 1024))
        """
    )


@needs_gpu
def test_the_gpu_holds_no_more_than_the_budget():
    model = layers(16, 2048, torch.bfloat16).requires_grad_(False)
    x = random_input(1, 2048, dtype=torch.bfloat16)
    nn.functional.linear(x, x, x[0, :1])  # cuBLAS takes its workspace.
    x @ x.t()
    gc.collect()
    torch.cuda.reset_peak_memory_stats()
    before, budget = torch.cuda.memory_allocated(), size_of(model) // 3
    offload(model, device_budget=budget)
    model(x)
    assert torch.cuda.max_memory_allocated() - before <= budget + (4 << 20)
