import numpy as np
import pytest
from support import EMULATED, device_bytes, framework, needs_gpu, random_array

import hostlink

torch = framework("torch")

TYPES = [name for name, _ in hostlink._core.dtypes if hasattr(torch, name)]
LONG = 1_000_000_000  # GPU cycles: about half a second.


def raw(tensor):
    return tensor.reshape(-1).view(torch.uint8).numpy().tobytes()


@pytest.mark.filterwarnings("ignore:ComplexHalf")
@pytest.mark.parametrize("name", TYPES)
def test_every_type_passes_through(name):
    source = torch.from_numpy(random_array((3, 32), bool if name == "bool" else np.uint8))
    source = source.view(getattr(torch, name))
    on_device = hostlink.to_device(source)
    assert (type(on_device), on_device.dtype) == (torch.Tensor, source.dtype)
    assert on_device.is_cuda != EMULATED
    assert device_bytes(on_device) == raw(source)
    back = hostlink.to_host(on_device)
    assert (back.is_cpu, back.dtype, raw(back)) == (True, source.dtype, raw(source))


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x.permute(0, 2, 3, 1),
        lambda x: x[:, ::2, 1:, 5],
        lambda x: x[:, :1].expand(-1, 5, -1, -1),
        lambda x: x[1, 1, 1, 1],
        lambda x: x[:0],
        lambda x: x.conj(),
        lambda x: x.conj().imag,
    ],
)
def test_views_have_their_values_at_either_end(view):
    whole = torch.randn(8, 4, 100, 100, dtype=torch.complex64)
    assert torch.equal(hostlink.to_device(view(whole)).cpu(), view(whole))
    assert torch.equal(hostlink.to_host(view(hostlink.to_device(whole))), view(whole))


def test_gradients_flow_through_both_moves():
    weight = torch.nn.Parameter(torch.tensor([1.0, 2.0]))
    hostlink.to_host(hostlink.to_device({"w": weight})["w"] ** 2).sum().backward()
    assert weight.grad.tolist() == [2, 4]
    with torch.no_grad():
        assert not hostlink.to_device(weight).requires_grad


def test_a_copy_in_place_never_breaks_autograd_silently():
    weight = torch.ones(2, requires_grad=True)
    with pytest.raises(ValueError, match="detach"):
        hostlink.copy(torch.zeros(2), weight)
    with pytest.raises(ValueError, match="no_grad"):
        hostlink.copy(weight, torch.zeros(2))
    loss = (weight * weight).sum()
    with torch.no_grad():
        hostlink.copy(weight, torch.zeros(2))
    with pytest.raises(RuntimeError, match="inplace"):
        loss.backward()


@pytest.mark.parametrize("call", ["load", "read_bytes", "pipeline", "copy"])
def test_autograd_hears_of_a_write_that_was_stopped_but_not_of_one_that_was_refused(tmp_path, call):
    def stop(done, total):
        if done == total:
            raise OverflowError

    def write(target):
        if call == "load":
            hostlink.load(tmp_path / "saved", into={"w": target}, progress=stop)
        elif call == "read_bytes":
            hostlink.read_bytes(target, tmp_path / "saved", progress=stop)
        elif call == "pipeline":
            hostlink.pipeline(lambda *_: None, torch.ones(2), target, progress=stop)
        else:
            hostlink.copy(target, torch.tensor([5, 2**40]), convert=True)

    hostlink.save(tmp_path / "saved", {"w": torch.tensor([5, 6], dtype=torch.int32)})
    fitting, too_long = torch.ones(2, dtype=torch.int32), torch.ones(1000, dtype=torch.int32)
    with pytest.raises((OverflowError, ValueError), match=r"does not fit|^$"):
        write(fitting)
    with pytest.raises(ValueError, match=r"shape|ends at|row counts"):
        write(too_long)
    assert (fitting._version > 0, too_long._version) == (True, 0)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_what_has_no_dense_memory_is_refused():
    rows = [torch.ones(2), torch.ones(3)]
    for tensor in (torch.eye(2).to_sparse(), torch.eye(2).to_sparse_csr()):
        with pytest.raises(TypeError, match="dense"):
            hostlink.copy(torch.zeros(2, 2), tensor)
    for tensor in (
        torch.nested.nested_tensor(rows),
        torch.nested.nested_tensor(rows, layout=torch.jagged),
    ):
        with pytest.raises(TypeError, match="dense"):
            hostlink.to_device(tensor)
    with pytest.raises(ValueError, match="meta"):
        hostlink.to_device(torch.empty(2, device="meta"))


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::RuntimeWarning")
def test_prefetch_wraps_a_data_loader_with_worker_processes():
    data = torch.utils.data.TensorDataset(torch.arange(4000.0).reshape(40, 100), torch.arange(40))
    loader = torch.utils.data.DataLoader(data, batch_size=8, num_workers=2)
    for _ in range(2):
        batches = list(hostlink.prefetch(loader))
        assert torch.equal(torch.cat([x for x, _ in batches]).cpu(), data.tensors[0])
        assert torch.cat([y for _, y in batches]).tolist() == list(range(40))


def test_results_keep_channels_last():
    source = torch.randn(4, 16, 128, 128).contiguous(memory_format=torch.channels_last)
    on_device = hostlink.to_device(source)
    assert on_device.stride() == hostlink.to_host(on_device).stride() == source.stride()


@needs_gpu
def test_results_come_from_torchs_allocator_and_keep_channels_last():
    source = torch.randn(4, 16, 128, 128).contiguous(memory_format=torch.channels_last)
    before = torch.cuda.memory_allocated()
    on_device = hostlink.to_device(source, device=torch.device("cuda"))
    assert torch.cuda.memory_allocated() - before >= source.nbytes
    assert on_device.stride() == hostlink.to_host(on_device).stride() == source.stride()
    assert hostlink.to_device(on_device) is on_device


@needs_gpu
def test_a_copy_follows_the_current_stream():
    values, result = torch.zeros(1 << 20, device="cuda"), np.zeros(1 << 20, np.float32)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(LONG // 5)
        values.fill_(1)
        assert hostlink.to_host(values).eq(1).all()
        torch.cuda._sleep(LONG // 5)
        values.fill_(2)
        hostlink.copy_async(result, values)
        hostlink.copy_async(values, np.full_like(result, 3))
        assert values.sum().item() == 3 << 20
    assert (result == 2).all()


@needs_gpu
def test_an_explicit_stream_does_not_wait_for_the_current_one():
    source, side, kernel_end = torch.randn(1 << 20), torch.cuda.Stream(), torch.cuda.Event()
    destination = hostlink.to_device(source, stream=side)
    hostlink.to_device(source, stream=side)
    torch.cuda._sleep(LONG)
    kernel_end.record()
    hostlink.copy_async(destination, source, stream=side).wait()
    back = hostlink.to_host(hostlink.to_device(source, stream=side), stream=side)
    assert len(list(hostlink.prefetch([source] * 4))) == 4
    assert not kernel_end.query()
    assert torch.equal(back, source)


@needs_gpu
def test_a_dropped_batch_is_not_overwritten_under_the_kernel_that_reads_it():
    sums = []
    for batch in hostlink.prefetch(torch.full((1 << 20,), float(n)) for n in range(12)):
        torch.cuda._sleep(LONG // 50)
        sums.append(batch.mean())
    assert [each.item() for each in sums] == list(range(12))


@needs_gpu
def test_dropping_a_large_array_leaves_a_capture_valid_and_gives_the_memory_back():
    def large():
        return hostlink.Array._empty((2 << 30,), hostlink._base.dtypes.named("uint8"), 0)

    values, graph, held = torch.zeros(4, device="cuda"), torch.cuda.CUDAGraph(), [large(), large()]
    with torch.cuda.graph(graph):
        values += 1
        held.pop()
    graph.replay()
    assert values.tolist() == [1] * 4
    large()  # The driver takes 2 MiB for good when the first stream frees memory.
    before = torch.cuda.mem_get_info()[0]
    held.pop()
    assert torch.cuda.mem_get_info()[0] - before >= 2 << 30


@needs_gpu
@pytest.mark.skipif(not hasattr(torch, "accelerator"), reason="needs torch.accelerator")
def test_a_stream_of_torch_accelerator_is_a_stream():
    values = torch.zeros(1 << 20, device="cuda")
    assert hostlink.to_host(values, stream=torch.accelerator.current_stream()).eq(0).all()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(LONG // 5)
        values.fill_(1)
        writing = torch.accelerator.current_stream()
    assert hostlink.to_host(values, stream=writing).eq(1).all()
