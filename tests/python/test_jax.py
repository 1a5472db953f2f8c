import numpy as np
import pytest
from support import EMULATED, device_bytes, framework, needs_gpu, random_array

import hostlink

jax = framework("jax")
jnp = jax.numpy


@pytest.mark.parametrize("shape", [(), (0, 2), (3, 5), (1000, 1000)])
@pytest.mark.parametrize("name", ["bool", "int8", "float32", "bfloat16", "float8_e4m3fn"])
def test_values_arrive_in_a_jax_array(name, shape):
    sources = [random_array(shape, jnp.dtype(name), seed) for seed in (1, 2)]
    first = hostlink.to_device(sources[0], framework="jax")
    second = hostlink.to_device(jax.device_put(sources[1], jax.devices("cpu")[0]))
    for on_device, source in zip((first, second), sources, strict=True):
        assert isinstance(on_device, jax.Array)
        assert on_device.device.platform == ("cpu" if EMULATED else "gpu")
        assert (on_device.shape, on_device.dtype) == (shape, source.dtype)
        assert device_bytes(on_device) == np.asarray(on_device).tobytes() == source.tobytes()
        assert hostlink.to_host(on_device).tobytes() == source.tobytes()
    assert not np.asarray(jnp.zeros(shape, name)).astype(bool).any()


def test_what_jax_cannot_do_is_refused():
    on_device = hostlink.to_device(np.ones(3, np.float32), framework="jax")
    with pytest.raises(ValueError, match="read-only"):
        hostlink.copy(on_device, np.zeros(3, np.float32))
    with pytest.raises(TypeError, match="jax_enable_x64"):
        hostlink.to_device(np.ones(3, np.float64), framework="jax")
    with pytest.raises(TypeError, match="outside jit"):
        jax.jit(hostlink.to_host)(on_device)
    assert on_device.tolist() == [1, 1, 1]


@needs_gpu
def test_a_copy_waits_for_the_computation_that_makes_its_source():
    @jax.jit
    def slow(x):
        for _ in range(30):
            x = x @ x / len(x)
        return x + 1

    ones = jnp.ones((4096, 4096))
    slow(ones * 0).block_until_ready()
    assert (hostlink.to_host(slow(ones)) == 2).all()


def test_prefetched_batches_are_ready_for_jax():
    batches = (np.full(1 << 20, n, np.float32) for n in range(8))
    means = [batch.mean() for batch in hostlink.prefetch(batches, framework="jax")]
    assert [float(each) for each in means] == list(range(8))


def test_an_array_that_is_offloaded_to_pinned_host_memory_moves_back():
    values = np.arange(1000, dtype=np.float32)
    place = jnp.zeros(1).sharding.with_memory_kind("pinned_host")
    offloaded = jax.device_put(values, place)
    moved = hostlink.to_device(offloaded)
    assert moved.sharding.memory_kind != "pinned_host"
    assert device_bytes(moved) == hostlink.to_host(offloaded).tobytes() == values.tobytes()
