"""Loads with device="cpu"."""

import os

import numpy as np
import pytest
from file_support import described
from support import framework, native_bytes, random_array, run_python

import hostlink


@pytest.fixture(scope="module")
def arrays():
    return {
        "odd": random_array(3, np.uint8),
        "large": np.random.default_rng(1).normal(size=(3001, 3001)).astype(np.float32),
        "empty": np.zeros((0, 2), np.int32),
        "scalar": np.array(1000, np.int32),
    }


@pytest.fixture(scope="module")
def path(tmp_path_factory, arrays):
    path = tmp_path_factory.mktemp("host") / "weights"
    hostlink.save(path, arrays)
    return path


def test_arrays_arrive_as_numpys_with_progress(path, arrays):
    heard, total = [], sum(each.nbytes for each in arrays.values())
    loaded = hostlink.load(path, device="cpu", progress=lambda *both: heard.append(both))
    assert all(type(each) is np.ndarray and each.flags.writeable for each in loaded.values())
    assert described(loaded) == described(arrays)
    assert heard == sorted(heard)
    assert [each for each in heard if each[0] == total] == [heard[-1]] == [(total, total)]
    assert hostlink.load(path, device="cpu", names=[]) == {}


@pytest.mark.parametrize("name", ["torch", "jax"])
def test_a_framework_gets_its_own_arrays(path, arrays, name):
    module = framework(name)
    own = module.device("cpu") if name == "torch" else module.devices("cpu")[0]
    for device in ("cpu", own):
        loaded = hostlink.load(path, device=device, framework=name)
        assert all(each.device == own for each in loaded.values())
        assert described({k: np.asarray(v) for k, v in loaded.items()}) == described(arrays)
    with pytest.raises(ValueError, match="CuPy has no arrays on the host"):
        hostlink.load(path, device="cpu", framework="cupy")


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_floats_convert(path, arrays, dtype):
    expected = arrays | {"large": arrays["large"].astype(dtype)}
    assert described(hostlink.load(path, device="cpu", dtype=dtype)) == described(expected)


def test_a_failure_on_any_thread_is_raised(tmp_path):
    values = np.zeros(20 << 20, np.int32)
    values[-9] = 1000
    np.save(tmp_path / "a.npy", values)
    with pytest.raises(ValueError, match="1000 does not fit"):
        hostlink.load_array(tmp_path / "a.npy", device="cpu", dtype="int8")
    with pytest.raises(ValueError, match="shrank"):
        hostlink.load_array(
            tmp_path / "a.npy",
            device="cpu",
            progress=lambda *_: os.truncate(tmp_path / "a.npy", 99),
        )


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["<f8", ">f8", ">i2", "u1"])
def test_an_npy_file_of_any_order_arrives_row_major(tmp_path, order, dtype):
    array = random_array((37, 501, 67), dtype).copy(order)
    np.save(tmp_path / "a.npy", array)
    loaded = hostlink.load_array(tmp_path / "a.npy", device="cpu")
    assert loaded.flags.c_contiguous
    assert loaded.tobytes() == native_bytes(array)


def test_it_needs_no_gpu(path):
    code = f"import hostlink; print(hostlink.load({str(path)!r}, device='cpu')['large'].shape)"
    assert run_python(code, HOSTLINK_DEVICE="cuda", CUDA_VISIBLE_DEVICES="") == "(3001, 3001)\n"
