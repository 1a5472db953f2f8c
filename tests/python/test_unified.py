import gc
import tempfile
import weakref
from pathlib import Path

import numpy as np
import pytest
from support import (
    EMULATED,
    device_bytes,
    framework,
    needs_gpu,
    random_array,
    registered_bytes,
    registered_for_good,
    run_python,
)

import hostlink


def test_traits_describe_the_device():
    traits = hostlink.traits_of("cuda:0")
    assert traits == hostlink.traits_of()
    assert traits.copy_engines > 0
    assert (traits.name == "emulated device") == EMULATED
    with pytest.raises(ValueError, match="does not exist"):
        hostlink.traits_of(hostlink.device_count())


def test_one_program_is_right_on_every_kind_of_device():
    printed = run_python(
        """
        import numpy as np, hostlink
        x = np.arange(300_000)
        moved = x
        for device in range(hostlink.device_count()):
            m = hostlink.managed_empty(x.shape, x.dtype, device=device, recipe="keep_on_host")
            moved = hostlink.to_device(moved, device=device)
            hostlink.copy(m, moved)
            hostlink.prefetch_to(device, m)
            with hostlink.device_view(x, device=device) as view:
                assert view.array.device == moved.device == device
                assert (hostlink.to_host(view.array) == m).all()
                print(hostlink.traits_of(device).paradigm, view.atomics,
                      hostlink.advise(m, "accessed_by", device))
        """,
        HOSTLINK_DEVICE="emulated:wsl,pcie,hmm,grace",
    )
    assert printed.splitlines() == [
        "limited False False",
        "managed_only False True",
        "software_coherent True True",
        "hardware_coherent True True",
    ]


def test_managed_memory_keeps_its_values_under_every_hint():
    values = random_array((1000, 300), np.int32)
    m = hostlink.managed_empty(values.shape, "int32", recipe="host_writes_device_reads")
    m[...] = values
    taken = hostlink.traits_of().paradigm != "limited"
    for what in ("read_mostly", "preferred_location", "accessed_by"):
        for where in (None, 0, "host", " CPU"):
            assert hostlink.advise(m, what, where) == taken
            assert hostlink.remove_advice(m[5:], what, where) == taken
    assert hostlink.advise(m, "none") == taken
    hostlink.prefetch_to_async("cuda:0", m[:, ::2])
    assert device_bytes(hostlink.to_device(m)) == values.tobytes()
    hostlink.prefetch_to("host", m)
    assert np.array_equal(m, values)
    assert not hostlink.advise(m[:0], "read_mostly")


def test_bad_hints_are_refused():
    m = hostlink.managed_empty(4, np.uint8)
    with pytest.raises(ValueError, match=r"'read_only'.*read_mostly"):
        hostlink.advise(m, "read_only")
    with pytest.raises(ValueError, match="keep_on_host"):
        hostlink.managed_empty(4, np.uint8, recipe="host")
    with pytest.raises(ValueError, match="not the host"):
        hostlink.advise(m, "keep_on_host", "host")
    with pytest.raises(ValueError, match="device memory"):
        hostlink.prefetch_to("host", hostlink.to_device(m))
    with pytest.raises(ValueError, match="not a CUDA device"):
        hostlink.prefetch_to("disk", m)


def test_a_pipeline_takes_managed_arrays():
    values = random_array((5000, 100), np.int32)
    source, result = (hostlink.managed_empty(values.shape, values.dtype) for _ in range(2))
    source[...] = values
    report = hostlink.pipeline(
        lambda k, x, y: hostlink.copy(y, x, stream=k.stream), source, result, device_budget="1M"
    )
    assert report.chunks > 4
    assert np.array_equal(result, values)


def test_a_view_lasts_as_long_as_any_array_made_from_it():
    assert registered_for_good() == 0
    x = random_array(100_000, np.int32).copy()
    expected, alive = x.copy(), weakref.ref(x)
    with hostlink.device_view(x) as view:
        kept = view.array = view.array
        with pytest.raises(AttributeError, match="cannot be replaced"):
            view.array = x
    with pytest.raises(ValueError, match="closed"):
        _ = view.array
    del x
    gc.collect()
    assert np.array_equal(hostlink.to_host(kept), expected)
    assert alive() is not None
    del kept
    assert registered_bytes() == 0
    assert alive() is None


def test_a_view_of_a_read_only_file_cannot_be_written(tmp_path):
    values = random_array(10_000, np.int32)
    values.tofile(tmp_path / "data")
    with hostlink.device_view(np.memmap(tmp_path / "data", np.int32, "r")) as view:
        assert np.array_equal(hostlink.to_host(view.array), values)
        with pytest.raises(ValueError, match="read-only"):
            hostlink.copy(view.array, values)


def test_what_cannot_be_viewed_is_refused():
    x = np.zeros((4, 4))
    for bad in (x[:, ::2], x.T, x.astype(">f8")):
        with pytest.raises(ValueError, match="contiguous"):
            hostlink.device_view(bad)
    with pytest.raises(ValueError, match="device memory"):
        hostlink.device_view(hostlink.to_device(x))
    assert hostlink.device_view(x[:0]).array.shape == (0, 4)


@needs_gpu
@pytest.mark.parametrize("name", ["torch", "cupy"])
@pytest.mark.parametrize("make", [np.empty, hostlink.managed_empty, hostlink.shared_empty])
def test_a_frameworks_kernel_changes_host_memory_in_place(name, make):
    framework(name)
    x = make(1000, np.int32)
    x[...] = np.arange(1000)
    with hostlink.device_view(x, framework=name) as view:
        assert "cuda" in str(view.array.device).lower()
        view.array *= 3
    assert np.array_equal(x, 3 * np.arange(1000))


def test_gpudirect_storage_is_off_on_or_auto():
    with pytest.raises(ValueError, match="off, on or auto"):
        hostlink.configure(gpudirect_storage="always")
    with pytest.raises(TypeError, match="gpudirect_storage"):
        hostlink.configure(gpudirect_storage=1.5)
    if not EMULATED:
        framework("torch")  # It brings cuFile.
    values = random_array(3_000_001, np.uint8)
    try:
        with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
            hostlink.save_array(f"{folder}/x.npy", values)
            for mode in (False, "on"):
                hostlink.configure(gpudirect_storage=mode)
                assert device_bytes(hostlink.load_array(f"{folder}/x.npy")) == values.tobytes()
    except hostlink.Error as failure:
        if EMULATED or Path("/run/udev").exists() or "/run/udev" not in str(failure):
            raise
        pytest.skip("cuFile needs /run/udev, which most containers lack")
    finally:
        hostlink.configure(gpudirect_storage="auto")
