"""Parking frees a model's GPU memory, refuses its use, and loses nothing."""

import copy
import gc
import pickle
import weakref

import pytest
from park_support import (
    batch,
    failing_once,
    is_vacated,
    new_model,
    refuses,
    tensors_of,
    train,
    trained,
    values_of,
)
from support import (
    EMULATED,
    each_interrupt,
    framework,
    is_on_device,
    needs_gpu,
    registered_bytes,
    trim_when_idle,
)

import hostlink

torch = framework("torch")
nn = torch.nn

from test_tensor_kinds import Quantized  # noqa: E402

from hostlink._arrays.torch_gpu import GPU  # noqa: E402
from hostlink.torch import park  # noqa: E402


@pytest.mark.parametrize("options", [{}, {"memory": "pinned"}, {"pack": False}])
def test_the_same_objects_come_back_with_their_ties_views_gradients_and_state(options):
    model, optimizer = trained()
    row = model[0].weight.detach()[5]
    extra = {"cache": [batch().T], "host": torch.ones(2)}
    before, values = tensors_of(model, optimizer), values_of(model, optimizer)
    kinds = [(type(each), each.requires_grad, each._version) for each in before]
    with park(model, optimizer, extra, None, **options) as parked:
        assert all(map(is_vacated, [*before, row, *extra["cache"]]))
        assert extra["host"].tolist() == [1, 1]
        assert parked.nbytes == sum(each.nbytes for each in [*before, *extra["cache"]])
        assert (parked.held_bytes < parked.nbytes) == options.get("pack", True)
    assert list(map(id, tensors_of(model, optimizer))) == list(map(id, before))
    assert [(type(each), each.requires_grad, each._version) for each in before] == kinds
    assert values_of(model, optimizer) == values
    assert all(map(is_on_device, before))
    assert torch.equal(extra["cache"][0], batch().T)
    assert model[3].weight is model[0].weight
    assert row.data_ptr() == model[0].weight[5].data_ptr()
    assert not any(each._forward_pre_hooks for each in model.modules())
    assert values_of(pickle.loads(pickle.dumps(model)))[:3] == values[:3]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_training_that_is_parked_at_every_step_gives_the_same_losses(dtype):
    def losses(parking):
        model = new_model(dtype)
        optimizer = torch.optim.AdamW(model.parameters(), 0.01)
        for seed in range(8):
            yield train(model, optimizer, seed)
            if parking:
                park(model, optimizer).resume()
                torch.full((1 << 18,), 7.0, device=model[0].weight.device)
        yield values_of(model, optimizer)

    assert list(losses(True)) == list(losses(False))


def test_a_park_may_come_between_forward_and_backward():
    gradients = []
    for parking in (False, True):
        model = new_model()
        loss = model(batch()).square().sum()
        if parking:
            park(model).resume()
        loss.backward()
        gradients.append(values_of(model))
    assert gradients[0] == gradients[1]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_all_work_on_a_parked_model_is_refused_and_changes_nothing():
    model, optimizer = trained()
    x, weight = batch(), model[0].weight
    scripted = getattr(torch.jit, "script", lambda plain: plain)(nn.Sequential(model[0]))
    compiled = torch.compile(model[0], backend="eager")
    compiled(x)
    saving, adding = (weight * weight).sum(), (weight + 1).sum()
    values = values_of(model, optimizer)
    parked = park(model, scripted)
    for action in [
        lambda: model(x),
        lambda: model[0].forward(x),
        lambda: scripted(x),
        lambda: compiled(x),
        lambda: weight + 1,
        lambda: weight[0],
        lambda: weight.grad,
        lambda: weight.data_ptr(),
        lambda: weight.detach().data_ptr(),
        lambda: torch.cat([x, weight]),
        lambda: weight.copy_(x[0]),
        model.cpu,
        optimizer.step,
        adding.backward,
    ]:
        assert refuses(action)
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        saving.backward()
    assert repr(weight) == "ParkedParameter(shape=(96, 96), dtype=torch.float32)"
    assert "in_features=96" in repr(model)
    parked.resume()
    assert values_of(model, optimizer) == values
    assert torch.equal(scripted(x), compiled(x))


def test_an_optimizer_is_parked_without_its_parameters():
    model, optimizer = trained()
    values = values_of(model, optimizer)
    with park(optimizer):
        assert values_of(model) == values[: len(values_of(model))]
        assert refuses(optimizer.step)
    assert values_of(model, optimizer) == values
    optimizer.step()


def test_parking_twice_resuming_twice_and_dropping_the_handle_lose_nothing():
    model = new_model()
    values = values_of(model)
    park(model)
    gc.collect()
    assert refuses(lambda: model(batch()))
    first, second = park(model), park(model)
    assert first.report().moved_bytes == second.report().moved_bytes == 0
    second.resume()
    assert values_of(model) == values
    model[0].weight.data.add_(1)
    changed = values_of(model)
    third = park(model)
    first.resume()
    second.resume()
    assert refuses(lambda: model(batch()))
    third.resume()
    third.resume()
    first.resume()
    assert values_of(model) == changed
    model(batch())


def test_a_handle_resumes_what_it_was_given_and_no_more():
    a, b = new_model(), new_model()
    b[0] = a[0]
    values = values_of(a), values_of(b)
    parked_a, parked_b = park(a), park(b)
    parked_b.resume()
    assert values_of(b) == values[1]
    assert refuses(lambda: a(batch()))
    b[0].bias.data.zero_()
    parked_a.resume()
    assert not a[0].bias.any()
    assert values_of(a)[2:] == values[0][2:]


def test_the_hosts_copy_ends_with_a_resume_or_with_the_model():
    def registered():
        gc.collect()
        return registered_bytes()

    model, before = new_model(), registered()
    with park(model, memory="pinned") as parked:
        assert registered() == before + parked.held_bytes
    assert registered() == before
    alive = weakref.ref(model[0].weight)
    park(model, memory="pinned")
    del model
    assert (registered(), alive()) == (before, None)


@pytest.mark.parametrize("told", ["park", "resume"])
def test_an_unchanged_model_is_copied_once(told):
    model, moved = new_model().eval(), []
    values = values_of(model)
    for _ in range(3):
        parked = park(model, unchanged=told == "park")
        assert is_vacated(model[0].weight)
        parked.resume(unchanged=True) if told == "resume" else parked.resume()
        assert values_of(model) == values
        moved.append(parked.report().moved_bytes)
        model(batch())
    for _ in range(2):
        with park(model) as parked:
            moved.append(parked.report().moved_bytes)
    assert moved == [parked.nbytes, 0, 0, 0, parked.nbytes]


@pytest.mark.parametrize(
    "change",
    [
        lambda weight: weight[3, 3].add_(1),
        lambda weight: weight.copy_(weight.flip(0)),
        lambda weight: weight.view(torch.int64).copy_(weight.view(torch.int64).roll(1, 1)),
        lambda weight: weight.view(torch.uint8)[-1, -1].bitwise_xor_(128),
    ],
    ids=["one element", "rows permuted", "words permuted", "the last bit"],
)
def test_a_change_that_no_version_shows_is_kept_and_moves_alone_into_the_same_memory(change):
    model = new_model()
    park(model, unchanged=True, memory="pinned").resume()
    registered = registered_bytes()
    change(model[0].weight.data)
    values = values_of(model)
    with park(model, unchanged=True, memory="pinned") as parked:
        assert registered_bytes() == registered
    assert values_of(model) == values
    assert parked.report().moved_bytes == model[0].weight.nbytes


def test_a_kept_copy_follows_values_that_grow_are_loaded_or_are_shared():
    weights = hostlink.to_device(torch.zeros(1 << 16))
    noise = torch.randn(3, 1 << 16)
    park(weights, unchanged=True).resume()
    weights.copy_(noise[0])
    with park(weights, unchanged=True):
        twin = copy.deepcopy(weights)
    weights.copy_(noise[1])
    with park(weights, unchanged=True):
        assert torch.equal(weights.detach().cpu(), noise[1])
        weights.copy_(noise[2])
    assert torch.equal(weights.cpu(), noise[2])
    weights.copy_(noise[1])
    park(weights, twin).resume()
    assert torch.equal(torch.stack([twin, weights]).cpu(), noise[:2])


@pytest.mark.parametrize("failure", [torch.cuda.OutOfMemoryError, KeyboardInterrupt])
def test_a_resume_that_fails_leaves_all_parked_and_can_be_tried_again(monkeypatch, failure):
    model, optimizer = trained()
    tensors, values = tensors_of(model, optimizer), values_of(model, optimizer)
    parked = park(model, optimizer)
    failing_once(
        monkeypatch,
        GPU,
        "reallocate",
        (9,) if failure is KeyboardInterrupt else (9, 10),
        failure,
    )
    with pytest.raises(failure):
        parked.resume()
    assert all(map(is_vacated, tensors))
    assert refuses(optimizer.step)
    parked.resume()
    assert values_of(model, optimizer) == values


def test_an_interrupt_at_any_call_parks_or_resumes_all_or_nothing():
    model, optimizer = trained()
    tensors, values = tensors_of(model, optimizer), values_of(model, optimizer)
    for _ in each_interrupt(lambda: park(model, optimizer, unchanged=True).resume()):
        assert len(set(map(is_vacated, tensors))) == 1
        assert not is_vacated(tensors[0]) or refuses(lambda: model(batch()))
        park(model, optimizer).resume()
        assert values_of(model, optimizer) == values
    train(model, optimizer, 1)


def test_a_backward_from_before_a_park_notices_weights_that_were_loaded_meanwhile():
    model = new_model()
    loss = model(batch()).square().sum()
    with park(model):
        model.load_state_dict(new_model().state_dict())
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        loss.backward()


def test_a_state_dict_from_while_it_was_parked_is_the_models_own_afterwards():
    model = new_model()
    with park(model):
        state = model.state_dict()
    assert {type(each) for each in state.values()} == {torch.Tensor}
    assert state["0.bias"].data_ptr() == model[0].bias.data_ptr()
    version = model[0].bias._version
    state["0.bias"].zero_()
    assert (model[0].bias.any().item(), model[0].bias._version) == (False, version + 1)


def test_a_model_of_wrappers_is_read_copied_and_pickled_while_it_is_parked():
    codes, scale = torch.arange(6, dtype=torch.int8), torch.tensor([0.5, 2])
    model = nn.Module()
    model.register_buffer("w", Quantized(*hostlink.to_device([codes, scale])))
    with park(model):
        twin, loaded = copy.deepcopy(model), pickle.loads(pickle.dumps(model))
        assert model.state_dict()["w"].codes.tolist() == codes.tolist()
    assert refuses(twin.w.sum)
    park(twin).resume()
    for each in (twin, loaded):
        assert (type(each.w), each.w.scale.tolist()) == (Quantized, [0.5, 2])


@pytest.mark.skipif(not EMULATED, reason="a stale pointer would kill a GPU's context")
def test_the_emulated_device_gets_parked_memory_back_and_a_stale_pointer_finds_nothing():
    weights = hostlink.to_device(torch.ones(1 << 20))
    trim_when_idle()
    address, free = weights.data_ptr(), hostlink._core.free_bytes(0)
    with park(weights):
        assert hostlink._core.free_bytes(0) == free + weights.nbytes
        assert hostlink._core.device_at(address) == -1
    assert weights.eq(1).all()


def test_wrappers_sparse_and_inference_tensors_are_parked_by_their_memory():
    codes, scale = torch.arange(6, dtype=torch.int8), torch.tensor([0.5, 2])
    wrapper = Quantized(*hostlink.to_device([codes, scale]))
    sparse = hostlink.to_device(torch.eye(3).to_sparse())
    with torch.inference_mode():
        inferred = batch()
    lazy = nn.LazyLinear(3)
    with park([wrapper, sparse, inferred, lazy], unchanged=True):
        assert all(map(is_vacated, [wrapper.codes, wrapper.scale, inferred]))
        assert all(refuses(each.sum) for each in (wrapper, sparse, inferred))
    assert (type(wrapper), wrapper.codes.tolist(), wrapper.scale.tolist()) == (
        Quantized,
        codes.tolist(),
        [0.5, 2],
    )
    assert torch.equal(sparse.to_dense().cpu(), torch.eye(3))
    assert torch.equal(inferred, batch())


def test_what_cannot_be_parked_is_named():
    class Holder:
        def __init__(self):
            self.inside, self.model = batch(), nn.ReLU()

    for bad in ("model", Holder()):
        with pytest.raises(TypeError, match=f"{type(bad).__name__} cannot be parked"):
            park(bad)
    foreign = hostlink.to_device(torch.ones(3).numpy())
    with pytest.warns(UserWarning, match=r'dict\["a"\] \(Holder\), dict\["b"\] \(Array\)'):
        parked = park({"a": Holder(), "b": foreign})
    assert [parked.nbytes, *(each.nbytes for each in parked.report().stayed)] == [0, 3072, 12]


def test_memory_that_is_not_pytorchs_stays_with_a_warning():
    borrowed = torch.from_dlpack(hostlink.to_device(torch.ones(3).numpy()))
    with pytest.warns(UserWarning, match=r"did not park list\[0\]"), park([borrowed, batch()]):
        assert borrowed.sum().item() == 3


@needs_gpu
def test_the_memory_goes_back_to_the_device_after_the_work_of_every_stream():
    weights = [torch.zeros(64 << 20, dtype=torch.bfloat16, device="cuda") for _ in range(4)]
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    reserved = torch.cuda.memory_reserved()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)
        weights[0].fill_(2)
    with park(weights):
        assert torch.cuda.memory_reserved() == reserved - (512 << 20)
    assert [each.float().mean().item() for each in weights] == [2, 0, 0, 0]


@needs_gpu
def test_a_resume_that_does_not_fit_gives_its_memory_back():
    weights = [torch.full((64 << 20,), float(at), device="cuda") for at in range(4)]
    parked = park(weights)
    reserved, total = torch.cuda.memory_reserved(), torch.cuda.mem_get_info()[1]
    torch.cuda.set_per_process_memory_fraction((reserved + (600 << 20)) / total)
    try:
        with pytest.raises(torch.cuda.OutOfMemoryError):
            parked.resume()
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert torch.cuda.memory_reserved() == reserved
    parked.resume()
    assert [(each.min().item(), each.max().item()) for each in weights] == [
        (at, at) for at in range(4)
    ]


@needs_gpu
def test_parking_is_refused_during_a_capture_which_goes_on():
    model, x, graph = new_model(), batch(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        with pytest.raises(hostlink.Error, match="captured"):
            park(model)
        doubled = x * 2
    graph.replay()
    assert torch.equal(doubled, x * 2)
