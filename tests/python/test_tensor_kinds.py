"""Tensors are treated as `.to()` treats them, and no pointer is used beyond its storage."""

import pytest
from support import EMULATED, framework, is_on_device, run_python, trim_when_idle

import hostlink

torch = framework("torch")
forward_ad = framework("torch.autograd.forward_ad")

SIZES = [4, 1 << 20]


class Tagged(torch.Tensor):
    pass


class Wrapper(torch.Tensor):
    """Has no memory of its own, and does not say what is inside it."""

    def __new__(cls, codes, scale):
        return torch.Tensor._make_wrapper_subclass(cls, codes.shape, device=codes.device)

    def __init__(self, codes, scale):
        self.codes, self.scale = codes, scale

    __torch_function__ = torch._C._disabled_torch_function_impl

    @classmethod
    def __torch_dispatch__(cls, function, types, args, kwargs=None):
        if function is torch.ops.aten.detach.default:
            return cls(args[0].codes, args[0].scale)
        raise NotImplementedError(function)


class Quantized(Wrapper):
    def __tensor_flatten__(self):
        return ["codes", "scale"], None

    @staticmethod
    def __tensor_unflatten__(inner, context, shape, strides):
        return Quantized(inner["codes"], inner["scale"])


def quantized():
    return Quantized(torch.arange(6, dtype=torch.int8), torch.tensor(0.5))


@pytest.mark.parametrize("size", SIZES)
def test_a_subclass_keeps_its_class_and_attributes(size):
    source = torch.arange(float(size)).as_subclass(Tagged)
    source.unit = "m"
    on_device = hostlink.to_device(source)
    results = [on_device, next(hostlink.prefetch([source])), hostlink.to_host(on_device)]
    assert [(type(each), each.unit) for each in results] == [(Tagged, "m")] * 3
    assert [is_on_device(each) for each in results] == [True, True, False]
    assert all(torch.equal(each.cpu(), source) for each in results)
    assert hostlink.to_device(on_device) is on_device
    assert type(hostlink.to_device(torch.nn.Parameter(torch.ones(size)))) is torch.Tensor


@pytest.mark.parametrize("size", SIZES)
def test_torchvisions_boxes_stay_boxes(size):
    kinds = framework("torchvision.tv_tensors")
    boxes = kinds.BoundingBoxes(torch.rand(size, 4), format="XYWH", canvas_size=(3, 5))
    on_device = hostlink.to_device({"boxes": boxes}, float_dtype=torch.float64)["boxes"]
    assert is_on_device(on_device)
    for each in (on_device, hostlink.to_host(on_device)):
        assert (type(each), each.format, each.canvas_size) == (type(boxes), boxes.format, (3, 5))
        assert torch.equal(each.cpu(), boxes.double())


def test_gradients_flow_through_a_subclass():
    weight = torch.ones(2, requires_grad=True)
    (hostlink.to_device(weight.as_subclass(Tagged)) * 3).sum().backward()
    assert weight.grad.tolist() == [3, 3]


def test_a_subclass_with_a_to_of_its_own_ends_up_as_that_leaves_it():
    class Scaled(torch.Tensor):
        def to(self, *args, **kwargs):
            moved = super().to(*args, **kwargs)
            moved.scale = self.scale.to(*args, **kwargs)
            return moved

    source = torch.arange(3.0).as_subclass(Scaled)
    source.scale = torch.tensor([2.0])
    moved = hostlink.to_device([source])[0]
    assert (type(moved), is_on_device(moved), is_on_device(moved.scale)) == (Scaled, True, True)
    assert (moved.tolist(), moved.scale.tolist()) == ([0, 1, 2], [2])


def test_a_wrapper_moves_by_its_inner_tensors_or_is_refused_by_its_class():
    moved = hostlink.to_device(quantized())
    assert (type(moved), is_on_device(moved.codes), is_on_device(moved.scale)) == (Quantized, 1, 1)
    back = hostlink.to_host(moved)
    assert (back.codes.tolist(), back.scale.item(), back.codes.is_cpu) == ([*range(6)], 0.5, True)
    with pytest.raises(TypeError, match=r"For \[0\]: A Quantized cannot be converted"):
        hostlink.to_device([quantized()], float_dtype="float16")
    with pytest.raises(TypeError, match=r'For \["w"\]: A Wrapper has no memory .* own to\(\)'):
        hostlink.to_device({"w": Wrapper(torch.ones(2), 1)})
    with pytest.raises(TypeError, match="A Quantized has no memory"):
        hostlink.copy(torch.zeros(6), quantized())


def test_a_slice_of_a_dtensor_moves_and_is_never_read_through_its_pointer(tmp_path):
    framework("torch.distributed._tensor")
    run_python(
        f"""
        import pytest, torch, torch.distributed as dist, hostlink, support
        from torch.distributed._tensor import DTensor, Replicate, init_device_mesh

        dist.init_process_group("gloo", "file://{tmp_path}/store", rank=0, world_size=1)
        whole = DTensor.from_local(torch.arange(8.0), init_device_mesh("cpu", (1,)), [Replicate()])
        moved = hostlink.to_device(whole[2:])
        assert type(moved) is DTensor and support.is_on_device(moved._local_tensor)
        assert hostlink.to_host(moved).to_local().tolist() == [2, 3, 4, 5, 6, 7]
        for call in (lambda t: hostlink.copy(torch.zeros(6), t), hostlink.pin):
            with pytest.raises(TypeError, match="DTensor has no memory .* to_local"):
                call(whole[2:])
        dist.destroy_process_group()
        """,
        PYTHONWARNINGS="ignore",
        TORCH_CPP_LOG_LEVEL="ERROR",
    )


@pytest.mark.parametrize("left", [0, 36])
@pytest.mark.parametrize("view", [lambda x: x[2:], lambda x: x[1::2], lambda x: x.view(2, 5).t()])
def test_a_tensor_whose_storage_has_shrunk_is_refused(left, view):
    whole = torch.arange(10.0)
    tensor = view(whole)
    assert hostlink.to_device(tensor).tolist() == tensor.tolist()
    shape = tensor.shape
    whole.untyped_storage().resize_(left)
    for call in (
        hostlink.to_device,
        lambda t: hostlink.to_device([t]),
        lambda t: hostlink.copy(t, torch.zeros(shape)),
        hostlink.pin,
    ):
        with pytest.raises(ValueError, match=f"storage has {left} bytes"):
            call(tensor)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("layout", ["coo", "csr", "csc", "bsr", "bsc"])
def test_a_sparse_tensor_moves_by_its_parts(layout):
    dense = torch.eye(4) * 3
    blocks = {"blocksize": (2, 2)} if layout.startswith("b") else {}
    source = dense.to_sparse(layout=getattr(torch, f"sparse_{layout}"), **blocks)
    moved = hostlink.to_device({"edges": source}, float_dtype=torch.float64)["edges"]
    assert (moved.layout, moved.is_cuda) == (source.layout, not EMULATED)
    assert is_on_device(moved.values())
    back = hostlink.to_host(moved)
    assert not is_on_device(back.values())
    assert torch.equal(back.to_dense(), dense.double())
    with pytest.raises(TypeError, match=r'For \["edges"\]: .* indices'):
        hostlink.to_device({"edges": source}, dtype=torch.float16)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")
def test_a_forward_mode_tangent_moves_with_its_tensor():
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(torch.ones(2), torch.tensor([2.0, 3.0]))
        back = hostlink.to_host(hostlink.to_device(dual) * 2)
        assert forward_ad.unpack_dual(back).tangent.tolist() == [4, 6]
        with pytest.raises(ValueError, match="no gradient"):
            hostlink.copy(torch.zeros(2), dual)


@pytest.mark.parametrize("size", SIZES)
def test_a_host_result_can_be_resized(size):
    source = torch.arange(size)
    on_device = hostlink.to_device(source)
    hostlink.to_host(on_device).numpy()  # That fixes a storage's size for good.
    for _ in range(3):
        result = hostlink.to_host(on_device)
        assert result.untyped_storage().nbytes() == source.nbytes
        assert torch.equal(result.resize_(2 * size)[:size], source)


@pytest.mark.parametrize(
    "keep", [lambda t: t, lambda t: t[5:], lambda t: t.untyped_storage(), lambda t: t.numpy()]
)
def test_a_host_results_memory_is_used_again_only_once_nothing_holds_it(keep):
    trim_when_idle()
    on_device = hostlink.to_device(torch.ones(1 << 20))
    first = hostlink.to_host(on_device)
    address, kept = first.data_ptr(), keep(first)
    del first
    assert hostlink.pool_stats()["recycled_host"] == 0
    second = hostlink.to_host(on_device)
    assert second.data_ptr() != address
    del kept, second
    assert hostlink.pool_stats()["recycled_host"] == 2 * on_device.nbytes
    third = hostlink.to_host(on_device)
    assert hostlink.pool_stats()["recycled_host"] <= on_device.nbytes
    del third
    assert hostlink.trim() >= on_device.nbytes
    assert hostlink.pool_stats()["recycled_host"] == 0
