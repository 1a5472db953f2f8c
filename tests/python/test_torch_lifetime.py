"""A tensor's bytes outlast a copy on them, whatever becomes of the tensor."""

from multiprocessing.reduction import ForkingPickler

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import LEGACY, copy_in_stream, framework, new_stream, occupy, trim_when_idle

import hostlink

torch = framework("torch")
StorageWeakRef = framework("torch.multiprocessing.reductions").StorageWeakRef

SIZE = 1 << 20


@pytest.mark.parametrize("parameter_is", ["source", "destination"])
@pytest.mark.parametrize("parameter_on", ["host", "device"])
def test_a_parameter_may_be_given_new_data_under_a_copy(parameter_is, parameter_on):
    on_host, on_device = torch.full((SIZE,), 7.0), hostlink.to_device(torch.full((SIZE,), 7.0))
    first, other = (on_host, on_device) if parameter_on == "host" else (on_device, on_host)
    parameter = torch.nn.Parameter(first, requires_grad=False)
    old_bytes = StorageWeakRef(first.untyped_storage())
    del on_host, on_device, first
    stream = new_stream()
    hostlink.copy(other, torch.zeros(SIZE))
    occupy(stream, 0.3)
    ends = (other, parameter) if parameter_is == "source" else (parameter, other)
    transfer = hostlink.copy_async(*ends, stream=stream)
    parameter.data = other
    assert not old_bytes.expired()
    transfer.wait()
    assert old_bytes.expired()
    assert parameter.eq(7 if parameter_is == "source" else 0).all()


def test_a_pin_keeps_the_bytes_that_it_pinned():
    parameter = torch.nn.Parameter(torch.ones(SIZE))
    old_bytes = StorageWeakRef(parameter.untyped_storage())
    with hostlink.pin(parameter):
        parameter.data = torch.zeros(1)
        assert not old_bytes.expired()
    assert old_bytes.expired()


@pytest.mark.parametrize("view", [torch.conj, lambda x: x.conj().imag])
@pytest.mark.parametrize("explicit", [False, True])
def test_a_conjugated_or_negated_source_is_read_in_stream_order(view, explicit):
    values = torch.full((1000,), 1 + 2j)
    on_device, on_host = hostlink.to_device(values), torch.zeros_like(values)
    stream = new_stream() if explicit else None
    hostlink.copy_async(torch.zeros_like(values), on_device, stream=stream).wait()
    occupy(stream or LEGACY, 0.2)
    hostlink.copy_async(on_host, on_device, stream=stream)
    assert torch.equal(hostlink.to_device(view(on_host), stream=stream).cpu(), view(values))


slots = st.integers(0, 3)
actions = st.sampled_from(["copy", "copy", "drop", "swap", "replace data", "trim"])


@pytest.fixture(scope="module")
def streams():
    return new_stream(), new_stream()


@settings(max_examples=60)
@given(st.lists(st.tuples(actions, slots, slots), min_size=10, max_size=30))
def test_random_programs_may_drop_swap_and_trim_both_ends_in_flight(streams, steps):
    copying, filling = streams
    size, numbers = 600_000, iter(range(100))

    def new(kind):
        """A tensor in one of four kinds of memory, filled at once, and its value."""
        value = next(numbers)
        tensor = torch.full((size,), value, dtype=torch.int32)
        if kind == 1:
            tensor = torch.from_numpy(hostlink.pinned_empty(size, "int32")).fill_(value)
        if kind >= 2:
            tensor = hostlink.to_device(tensor, stream=filling)
        return hostlink.to_host(tensor, stream=filling) if kind == 3 else tensor, value

    tensors, values = map(list, zip(*map(new, range(4)), strict=True))
    witnesses = []
    for action, a, b in steps:
        if action == "copy" and a != b:
            occupy(copying, 0.005)
            hostlink.copy_async(tensors[a], tensors[b], stream=copying)
            values[a] = values[b]
            witnesses.append((torch.empty(size, dtype=torch.int32), values[a]))
            hostlink.copy_async(witnesses[-1][0], tensors[a], stream=copying)
        elif action == "drop":
            tensors[a] = None
            tensors[a], values[a] = new(b)
        elif action == "swap":
            tensors[a].data, tensors[b].data = tensors[b].data, tensors[a].data
            values[a], values[b] = values[b], values[a]
        elif action == "replace data":
            tensors[a].data = torch.empty(0, dtype=torch.int32)
            tensors[a].data, values[a] = new(b)
        elif action == "trim":
            hostlink.trim()
    hostlink.copy(torch.zeros(1), torch.ones(1), stream=copying)
    for tensor, value in [*witnesses, *zip(tensors, values, strict=True)]:
        assert tensor.eq(value).all()


def test_a_dropped_pinned_array_is_not_reused_under_a_frameworks_own_copy():
    trim_when_idle()
    target = hostlink.to_device(torch.zeros(1 << 20))
    source = torch.from_numpy(hostlink.pinned_empty(1 << 20, "float32")).fill_(1)
    occupy(LEGACY, 0.3)
    copy_in_stream(target, source, LEGACY)
    del source
    hostlink.pinned_empty(1 << 20, "float32").fill(2)
    assert hostlink.to_host(target).unique().tolist() == [1]
    for _ in range(9):
        hostlink._core.synchronize(0)
        hostlink.pinned_empty(1 << 20, "float32")
    assert sum(hostlink.pool_stats()[each] for each in ("cached", "deferred")) <= 12 << 20


@pytest.mark.parametrize("hold", [hostlink.pin, hostlink.device_view])
def test_a_pinned_tensors_memory_cannot_be_freed_under_the_pin(hold):
    tensor = torch.ones(1 << 16)
    address = tensor.data_ptr()
    with hold(tensor):
        for _ in range(2):
            for freeing in (
                lambda: tensor.view(-1).resize_(1 << 20),
                lambda: tensor.untyped_storage().resize_(0),
                tensor.share_memory_,
                lambda: ForkingPickler.dumps(tensor),
            ):
                with pytest.raises(RuntimeError, match=r"not resizable|cannot be replaced"):
                    freeing()
            hostlink.copy_async(hostlink.to_device(tensor), tensor).wait()
        assert tensor.data_ptr() == address
    with hold(torch.ones(9).share_memory_()):
        pass
