"""Modules, and other objects with a `to` of their own, end up as that would leave them."""

import collections
import copy
import mmap
import threading

import numpy as np
import pytest
from support import framework, is_on_device, needs_gpu, new_stream, occupy

import hostlink
from hostlink import _core

torch = framework("torch")
nn = torch.nn
StorageWeakRef = framework("torch.multiprocessing.reductions").StorageWeakRef


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.norm = nn.Embedding(9, 4), nn.BatchNorm1d(4)
        self.rnn, self.head = nn.GRU(4, 4), nn.Linear(4, 9, bias=False)
        self.head.weight = self.embed.weight
        self.register_buffer("mask", torch.ones(4), persistent=False)
        self.norm.register_buffer("same_mask", self.mask)
        self.loose = torch.ones(1)

    def forward(self, ids):
        return self.head(self.rnn(self.norm(self.embed(ids)) * self.mask)[0]).square().mean()


def tensors_of(model):
    parameters = list(model.parameters())
    return [*parameters, *(each.grad for each in parameters), *model.buffers()]


@pytest.fixture
def model():
    torch.manual_seed(0)
    made = Model()
    made(torch.arange(9)).backward()
    return made


@pytest.fixture
def transfers(monkeypatch):
    """The number of arrays in each transfer."""
    counts, real = [], _core.copy
    monkeypatch.setattr(_core, "copy", lambda *a: (a[0] and counts.append(len(a[0])), real(*a))[1])
    return counts


def test_a_module_moves_in_place_with_gradients_buffers_and_ties(model, transfers):
    expected = [each.detach().clone() for each in tensors_of(model)]
    parameters = list(model.parameters())
    for move, on_device in [(hostlink.to_device, True), (hostlink.to_host, False)]:
        assert move(model) is model
        assert all(a is b for a, b in zip(model.parameters(), parameters, strict=True))
        assert model.head.weight is model.embed.weight
        assert model.norm.same_mask is model.mask
        assert not is_on_device(model.loose)
        for each, values in zip(tensors_of(model), expected, strict=True):
            assert is_on_device(each) == on_device
            assert torch.equal(each.cpu(), values)
    assert transfers == [len(expected)] * 2


def test_a_large_module_moves_in_a_few_transfers(model, transfers, monkeypatch):
    monkeypatch.setattr(_core, "module_batch_bytes", 600)
    hostlink.to_device({"model": model})
    assert all(map(is_on_device, tensors_of(model)))
    assert sum(transfers) == len(tensors_of(model)) > 4 * len(transfers) > 4


@pytest.mark.parametrize("in_background", [False, True])
def test_a_module_gives_its_host_memory_back(model, monkeypatch, in_background):
    if in_background:
        monkeypatch.setattr(_core, "background_free_bytes", 1)
    old = [StorageWeakRef(each.untyped_storage()) for each in tensors_of(model)]
    hostlink.to_device(model)
    for each in threading.enumerate():
        if each.name == "hostlink-free":
            each.join()
    assert all(each.expired() for each in old)


def test_only_memory_that_nothing_else_holds_loses_its_pages(monkeypatch):
    count, discarded, discard = 50_000, [], _core.discard_pages
    array = np.ones(count, np.float32)
    values = [*(torch.ones(count) for _ in range(5)), torch.from_numpy(array)]
    model = nn.ParameterList([*values, values[4][10:]])
    held = [values[0][5:], values[1].untyped_storage(), values[2].numpy()]
    alone = sorted(each.data_ptr() for each in values[3:5])
    del values
    monkeypatch.setattr(_core, "background_free_bytes", 1)
    monkeypatch.setattr(
        _core, "discard_pages", lambda at, size: discarded.append(at) or discard(at, size)
    )
    hostlink.to_device(model)
    for each in threading.enumerate():
        if each.name == "hostlink-free":
            each.join()
    assert sorted(discarded) == alone
    held[1] = torch.empty(0).set_(held[1])
    assert all((each == 1).all() for each in [*held, array, *model])


def test_discarding_spares_the_neighbours_and_pinned_memory():
    page = mmap.PAGESIZE
    pageable = np.frombuffer(mmap.mmap(-1, 4 * page, flags=mmap.MAP_PRIVATE), np.uint8)
    pinned = hostlink.pinned_empty(4 * page, "uint8")
    for each in (pageable, pinned):
        each.fill(1)
        _core.discard_pages(each.ctypes.data + 1, 4 * page - 2)
    assert pageable.reshape(4, page).sum(1).tolist() == [page, 0, 0, page]
    assert pinned.all()


def test_a_moved_module_trains_with_the_optimizer_that_it_had(model):
    plain = copy.deepcopy(model)
    optimizers = [torch.optim.SGD(each.parameters(), 0.1) for each in (model, plain)]
    hostlink.to_device(model)
    ids = hostlink.to_device(torch.arange(9))
    plain.to(ids.device)
    for _ in range(3):
        losses = [each(ids) for each in (model, plain)]
        assert losses[0].item() == losses[1].item()
        for loss, optimizer in zip(losses, optimizers, strict=True):
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()


@pytest.mark.parametrize("option", ["dtype", "float_dtype"])
def test_only_a_modules_floats_are_converted(model, option):
    hostlink.to_device(model, **{option: torch.float64})
    assert {each.dtype for each in tensors_of(model)} == {torch.float64, torch.int64}
    assert model.norm.num_batches_tracked.dtype == torch.int64


def test_a_module_that_cannot_move_says_why_and_loses_no_value(model):
    with pytest.raises(ValueError, match="Leave framework out"):
        hostlink.to_device(model, framework=framework("jax").__name__)
    with pytest.raises(TypeError, match="module's dtype is int8"):
        hostlink.to_device(model, dtype=torch.int8)
    expected = copy.deepcopy(model.state_dict())
    model.head.extra = nn.Parameter(torch.empty(1, device="meta"))
    with pytest.raises(ValueError, match=r'^For \["model"\]\.head\.extra: The tensor is on meta'):
        hostlink.to_device({"model": model})
    del model.head.extra
    assert all(torch.equal(each.cpu(), expected[name]) for name, each in model.state_dict().items())


def test_a_modules_own_to_decides_what_moves_and_may_change_tensors_first():
    class Partial(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.table, self.last = nn.Linear(2, 2), nn.Linear(2, 2), nn.Linear(2, 2)

        def to(self, device):
            self.first.to(device)
            with torch.no_grad():
                self.last.weight.fill_(7)
            self.last.to(device)
            return self

    model = hostlink.to_device(Partial())
    assert [is_on_device(each.weight) for each in model.children()] == [True, False, True]
    assert model.last.weight.eq(7).all()


def test_a_packed_sequence_keeps_its_batch_sizes_on_the_host():
    packed = nn.utils.rnn.pack_sequence([torch.ones(2, 3), torch.ones(4, 3)], enforce_sorted=False)
    for moved in (hostlink.to_device([packed])[0], next(hostlink.prefetch([packed]))):
        assert [is_on_device(each) for each in moved] == [True, False, True, True]
        assert hostlink.to_device(nn.GRU(3, 2))(moved)[1].shape == (1, 2, 2)
    back = hostlink.to_host(moved)
    assert all(torch.equal(a, b) and not is_on_device(a) for a, b in zip(back, packed, strict=True))


class InPlace:
    def __init__(self, values):
        self.fields, self.kept = {"values": values}, torch.ones(1)

    def to(self, device):
        self.fields["values"] = self.fields["values"].to(device, non_blocking=True)
        return self


def test_an_object_ends_up_as_its_method_leaves_it():
    given = InPlace(torch.arange(3.0))
    assert hostlink.to_device({"a": [given]}, float_dtype="float16")["a"][0] is given
    assert (is_on_device(given.fields["values"]), is_on_device(given.kept)) == (True, False)
    values = hostlink.to_host(given).fields["values"]
    assert (is_on_device(values), values.dtype, values.tolist()) == (False, torch.half, [0, 1, 2])


@pytest.mark.parametrize("on_device", [False, True])
def test_a_producer_may_reuse_an_object_whose_method_works_in_place(on_device):
    def produce():
        buffer = hostlink.to_device(torch.zeros(3)) if on_device else torch.zeros(3)
        batch = InPlace(buffer)
        for number in range(6):
            batch.fields["values"].fill_(number)
            yield batch
            assert batch.fields["values"] is buffer

    kept = [batch.fields["values"] for batch in list(hostlink.prefetch(produce()))]
    assert [each.tolist() for each in kept] == [[number] * 3 for number in range(6)]
    assert all(map(is_on_device, kept))


def test_a_method_runs_after_the_work_in_an_explicit_stream():
    values, stream = hostlink.to_device(torch.zeros(3)), new_stream()
    hostlink.copy_async(values, torch.zeros(3), stream=stream).wait()
    occupy(stream, 0.2)
    hostlink.copy_async(values, torch.ones(3), stream=stream)
    assert hostlink.to_host(InPlace(values), stream=stream).fields["values"].tolist() == [1] * 3


def test_a_dict_with_a_method_is_left_as_it_was_and_its_numpy_arrays_move():
    class Encoding(collections.UserDict):
        def to(self, device):
            self.data["ids"] = self.data["ids"].to(device)
            return self

    given = Encoding(ids=torch.arange(3), lengths=torch.ones(1))
    moved = hostlink.to_device(given)
    assert [is_on_device(each) for each in [*moved.values(), given["ids"]]] == [True, False, False]
    assert isinstance(hostlink.to_device(Encoding(ids=np.arange(3)))["ids"], hostlink.Array)


def test_a_to_that_is_for_something_else_is_not_called():
    class Moment:
        def to(self, zone):
            raise AssertionError(zone)

    class Failing:
        def to(self, device):
            raise LookupError("planted")

    moment = Moment()
    assert hostlink.to_device([moment])[0] is moment
    with pytest.raises(LookupError, match=r"^For \[1\]: planted"):
        hostlink.to_device([moment, Failing()])


@needs_gpu
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_tensor_that_hostlink_does_not_move_is_left_to_pytorch_inside_a_method():
    rows = torch.nested.nested_tensor([torch.ones(2), torch.ones(3)])
    assert hostlink.to_device(InPlace(rows)).fields["values"].is_cuda
