import itertools

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
from file_support import by_hand, described, loaded
from support import device_bytes, framework, random_array, run_python

import hostlink

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
FLOATS = np.random.default_rng(0).standard_normal((300, 1001), np.float32)


def both_ways(values, dtype):
    """The result of converting on the way up, and on the way down."""
    yield hostlink.to_host(hostlink.to_device(values, dtype=dtype))
    yield hostlink.to_host(hostlink.to_device(values), dtype=dtype)


# Each of these casts rounds once in NumPy and ml_dtypes, which their casts from float64 do not all.
@pytest.mark.parametrize(
    ("source", "result"),
    [*itertools.permutations(["f2", BFLOAT16, "f4"], 2), ("f8", "f4"), ("f4", "f8"), ("i8", "f4")],
    ids=str,
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_random_bits_convert_as_in_numpy(source, result):
    values = random_array((1 << 19,), source)
    expected = values.astype(result)
    numbers = ~np.isnan(expected)
    for converted in both_ways(values, result):
        assert np.array_equal(np.isnan(converted), ~numbers)
        assert converted[numbers].tobytes() == expected[numbers].tobytes()


def test_float64_is_rounded_once():
    just_above_a_tie = np.array([1 + 2.0**-8 + 2.0**-40])
    for converted in both_ways(just_above_a_tie, BFLOAT16):
        assert converted.astype("f8").tolist() == [1 + 2.0**-7]


def test_nothing_converts_unless_asked_and_offered():
    device = hostlink.to_device(np.zeros(2, "f2"))
    with pytest.raises(TypeError, match=r"float16 and the source is float32. Give convert=True"):
        hostlink.copy(device, np.ones(2, "f4"))
    hostlink.copy_async(device, np.array([1.5, 2], ">f8"), convert=True).wait()
    assert hostlink.to_host(device).tolist() == [1.5, 2]
    for source, result in [("f4", "i4"), ("?", "f4"), ("i1", "?"), ("c8", "c16")]:
        with pytest.raises(TypeError, match="no conversion"):
            hostlink.to_device(np.zeros(1, source), dtype=result)


def test_an_integer_that_does_not_fit_is_an_error():
    values = np.array([1, -2, 2**31], np.int64)
    for move in (hostlink.to_device, hostlink.to_host):
        assert hostlink.to_host(move(values[:2], dtype="i1")).tolist() == [1, -2]
        for source in (values, hostlink.to_device(values)):
            with pytest.raises(ValueError, match="2147483648 does not fit in int32"):
                move(source, dtype="i4")
    with pytest.raises(ValueError, match="no asynchronous form"):
        hostlink.copy_async(np.zeros(3, "i4"), values, convert=True)


def test_files_convert_as_they_load(tmp_path):
    tensors = {
        "odd": ("U8", [3], b"abc"),
        "w": ("F32", FLOATS.shape, FLOATS.tobytes()),
        "h": ("F16", FLOATS.shape, FLOATS.astype("f2").tobytes()),
    }
    (tmp_path / "unaligned").write_bytes(by_hand(tensors))
    arrays = safetensors.numpy.load_file(tmp_path / "unaligned")
    safetensors.numpy.save_file(arrays, tmp_path / "aligned")
    for name, dtype in itertools.product(["unaligned", "aligned"], [BFLOAT16, "f8"]):
        expected = {**arrays, "w": arrays["w"].astype(dtype), "h": arrays["h"].astype(dtype)}
        assert loaded(tmp_path / name, dtype=dtype) == described(expected)
    into = {"w": hostlink.to_device(np.zeros_like(FLOATS, "f2"))}
    hostlink.load(tmp_path / "aligned", into=into, names=["w"], convert=True)
    assert device_bytes(into["w"]) == arrays["h"].tobytes()
    np.save(tmp_path / "a.npy", np.asfortranarray(FLOATS.astype(">f8")))
    assert device_bytes(hostlink.load_array(tmp_path / "a.npy", dtype="f4")) == FLOATS.tobytes()


def test_pytorch_keeps_its_order_and_its_gradient():
    torch = framework("torch")
    images = torch.randn(2, 3, 8, 8).to(memory_format=torch.channels_last).requires_grad_()
    moved = hostlink.to_device(images, dtype=torch.bfloat16)
    back = hostlink.to_host(moved, dtype=torch.float64)
    assert torch.equal(back, images.bfloat16().double())
    assert back.stride() == moved.stride()
    back.sum().backward()
    assert torch.equal(images.grad, torch.ones_like(images))


def test_with_kernels_off_the_host_converts():
    run_python(
        """
        import numpy as np, pytest, hostlink
        hostlink.configure(kernels=False)
        device = hostlink.to_device(np.uint8([1, 200]), dtype="f4")
        assert hostlink.to_host(device, dtype="f2").tolist() == [1, 200]
        assert hostlink.to_host(hostlink.to_device(device, dtype="f2")).tolist() == [1, 200]
        with pytest.raises(ValueError, match="200 does not fit"):
            hostlink.to_device(hostlink.to_device(np.int32([1, 200])), dtype="i1")
        """
    )
