"""Tensors in stable memory keep their addresses through a park, which still frees the memory."""

import copy
import gc
import os
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from unittest.mock import Mock

import pytest
from park_support import (
    batch,
    failing_once,
    new_model,
    refuses,
    tensors_of,
    torch,
    train,
    trained,
    values_of,
)
from support import each_interrupt, needs_gpu

import hostlink
from hostlink import _core
from hostlink._arrays.torch_gpu import GPU
from hostlink.torch import park, stabilize, stable_memory

MIB = 1 << 20


def addresses_of(*things):
    return [each.data_ptr() for each in tensors_of(*things)]


def is_stable(tensor):
    return _core.is_stable(tensor.data_ptr())


def mapped_bytes():
    return sum(end - start for *_, runs in _core.stable_ranges(0) for start, end in runs)


def large(value, mib=40):
    return hostlink.to_device(torch.full((mib * MIB // 4,), float(value)))


@pytest.fixture(autouse=True)
def _no_earlier_tensors():
    gc.collect()
    torch.cuda.empty_cache()


def test_a_block_covers_every_thread_and_what_is_made_afterwards_is_ordinary():
    with stable_memory(), ThreadPoolExecutor(1) as pool:
        with stable_memory(device=0):
            nested = batch()
        made = [nested, batch(), pool.submit(batch).result()]
    with pytest.raises(ZeroDivisionError), stable_memory():
        _ = 1 / 0
    assert [*map(is_stable, [*made, batch()])] == [True, True, True, False]


def test_the_memory_goes_back_and_the_addresses_stay():
    before = mapped_bytes()
    with stable_memory():
        weights, cache = [large(1), large(2)], large(3)
    addresses = [each.data_ptr() for each in [*weights, cache]]
    with park(weights, discard=cache) as parked:
        assert mapped_bytes() == before
        assert (parked.report().freed_bytes, parked.report().stayed) == (120 * MIB, ())
        assert refuses(cache.sum)
        large(9, 120)
    assert [each.data_ptr() for each in [*weights, cache]] == addresses
    assert [each.unique().tolist() for each in [*weights, cache]] == [[1], [2], [0]]
    del weights, cache
    gc.collect()
    torch.cuda.empty_cache()
    assert mapped_bytes() == before


def test_stabilize_keeps_objects_ties_views_and_training():
    (model, optimizer), (twin, twins) = trained(), trained()
    row, objects = model[0].weight.detach()[5], [*map(id, tensors_of(model, optimizer))]
    loss = model[0](batch()).square().sum()
    stabilize(model, optimizer)
    addresses = addresses_of(model, optimizer)
    stabilize(model)
    park(model, optimizer).resume()
    assert all(map(is_stable, tensors_of(model, optimizer)))
    assert addresses_of(model, optimizer) == addresses
    assert [*map(id, tensors_of(model, optimizer))] == objects
    assert row.data_ptr() == model[3].weight[5].data_ptr()
    loss.backward()
    assert train(model, optimizer, 1) == train(twin, twins, 1)
    assert values_of(model, optimizer) == values_of(twin, twins)
    with park(model):
        assert refuses(lambda: stabilize(model))


@pytest.mark.parametrize("failure", [torch.cuda.OutOfMemoryError, KeyboardInterrupt])
def test_a_stabilize_that_fails_leaves_a_working_model(monkeypatch, failure):
    model = new_model()
    values = values_of(model)
    failing_once(
        monkeypatch, GPU, "reallocate", (3,) if failure is KeyboardInterrupt else (3, 4), failure
    )
    with pytest.raises(failure):
        stabilize(model)
    assert values_of(model) == values
    assert not is_stable(batch())


@pytest.mark.parametrize("failure", [torch.cuda.OutOfMemoryError, KeyboardInterrupt])
def test_a_stabilize_that_cannot_move_back_is_finished_by_the_next(monkeypatch, failure):
    model = new_model()
    values = values_of(model)
    for _ in range(2):
        with monkeypatch.context() as patch:
            patch.setattr(GPU, "reallocate", Mock(side_effect=failure("no room")))
            with pytest.raises(
                hostlink.Error if issubclass(failure, Exception) else failure
            ) as told:
                stabilize(model)
        assert refuses(lambda: model(batch()))
    assert failure is KeyboardInterrupt or told.match("no room.*parked. Call stabilize again")
    stabilize(model)
    assert values_of(model) == values
    assert all(map(is_stable, tensors_of(model)))
    model(batch())
    with park(model):
        assert refuses(lambda: stabilize(model))


def test_models_are_parked_and_resumed_in_any_order_even_inside_their_block():
    choices, parked = random.Random(0), {}
    with stable_memory():
        models = [new_model() for _ in range(3)]
        for seed, each in enumerate(models):
            each[0].bias.data.fill_(seed)
        expected = [(addresses_of(each), values_of(each)) for each in models]
        for _ in range(40):
            if (at := choices.randrange(3)) in parked:
                parked.pop(at).resume()
            else:
                parked[at] = park(models[at], unchanged=choices.random() < 0.5)
            assert is_stable(batch().neg_())
            for at in {0, 1, 2} - parked.keys():
                assert (addresses_of(models[at]), values_of(models[at])) == expected[at]


def test_a_park_on_another_thread_takes_nothing_from_a_resume(monkeypatch):
    with stable_memory():
        first, second = large(1), large(2)
    parked, map_stable, parks = park(first), _core.map_stable, []

    def map_and_let_a_park_in(*addresses):
        map_stable(*addresses)
        parks.append(pool.submit(park, second))
        wait(parks, timeout=0.5)

    with ThreadPoolExecutor(1) as pool, monkeypatch.context() as patch:
        patch.setattr(_core, "map_stable", map_and_let_a_park_in)
        parked.resume()
    parks[0].result().resume()
    assert [each.unique().tolist() for each in (first, second)] == [[1], [2]]


def test_a_parked_stable_model_is_copied_and_loaded():
    with stable_memory():
        model = new_model()
    other = new_model()
    other[0].bias.data.fill_(3)
    addresses, old = addresses_of(model), values_of(model)
    with park(model):
        twin = copy.deepcopy(model)
        model.load_state_dict(other.state_dict())
        state = model.state_dict()
    park(twin).resume()
    assert (addresses_of(model), values_of(model)) == (addresses, values_of(other))
    assert (state["0.bias"].data_ptr(), values_of(twin)) == (addresses[1], old)


def test_a_resume_that_finds_too_little_memory_fails_whole_and_can_be_tried_again(monkeypatch):
    with stable_memory():
        weights = [large(at) for at in range(5)]
    weights.append(large(5))
    parked = park(weights)
    before = mapped_bytes()
    full = hostlink.Error("The device is full.", "out_of_device_memory")
    failing_once(monkeypatch, _core, "map_stable", (5, 6), full)
    with pytest.raises(torch.cuda.OutOfMemoryError):
        parked.resume()
    assert mapped_bytes() == before
    assert all(refuses(each.sum) for each in weights)
    parked.resume()
    assert [each.unique().tolist() for each in weights] == [[at] for at in range(6)]


def test_an_interrupt_at_any_call_parks_or_resumes_all_or_nothing():
    with stable_memory():
        weights = [batch(1), batch(2)]
    addresses = [each.data_ptr() for each in weights]
    for _ in each_interrupt(lambda: park(weights, unchanged=True).resume()):
        assert type(weights[0]) is type(weights[1])
        park(weights).resume()
        assert [each.data_ptr() for each in weights] == addresses
        assert torch.equal(torch.stack(weights), torch.stack([batch(1), batch(2)]))
    with stable_memory():
        assert is_stable(batch())


def test_a_driver_without_virtual_memory_is_refused_and_parks_as_before():
    program = """
import pytest, torch, hostlink, hostlink.torch as hl
weights = hostlink.to_device(torch.ones(9))
for call in (hl.stable_memory().__enter__, lambda: hl.stabilize(weights)):
    with pytest.raises(hostlink.Error, match="virtual memory calls, which device 0 lacks"):
        call()
hl.park(weights).resume()
assert weights.sum() == 9
"""
    variables = os.environ | {"HOSTLINK_WITHOUT": "virtual_memory"}
    subprocess.run([sys.executable, "-c", program], env=variables, check=True, timeout=120)


@needs_gpu
def test_a_tensor_that_stays_keeps_only_its_piece_of_a_large_segment():
    with stable_memory():
        torch.empty(512 * MIB, dtype=torch.uint8, device="cuda")  # As Transformers' loader does.
        first, stranger, last = large(1, 200), large(2, 4), large(3, 200)
    with park(first, last) as parked:
        assert stranger.unique().tolist() == [2]
        assert parked.report().stayed_bytes == 28 * MIB
        assert "other tensors" in repr(parked.report())
    assert [each.unique().tolist() for each in (first, last)] == [[1], [3]]
