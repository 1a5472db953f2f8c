import numpy as np
import pytest
from support import (
    device_bytes,
    random_array,
    registered_bytes,
    registered_for_good,
    run_python,
    trim_when_idle,
)

import hostlink

MIB = 1 << 20


def test_a_kept_result_is_never_reused_and_a_dropped_one_is():
    trim_when_idle()
    ones, twos = hostlink.to_device([np.full(4 * MIB, value, np.uint8) for value in (1, 2)])
    first = hostlink.to_host(ones)
    address, part = first.ctypes.data, first[10:20]
    del first
    second = hostlink.to_host(twos)
    assert second.ctypes.data != address
    assert part.tolist() == [1] * 10
    assert second.flags.writeable
    del part
    assert hostlink.pool_stats()["recycled_host"] == 4 * MIB
    assert hostlink.to_host(twos).ctypes.data == address
    assert hostlink.trim() == 4 * MIB


def test_pinned_empty_comes_from_the_pool_and_returns_to_it():
    before = hostlink.pool_stats()["in_use"]
    array = hostlink.pinned_empty((MIB, 2), "float16")
    assert (array.shape, array.dtype, array.flags.writeable) == ((MIB, 2), np.float16, True)
    assert hostlink.pool_stats()["in_use"] == before + 4 * MIB
    del array
    assert hostlink.pool_stats()["in_use"] == before
    assert hostlink.pinned_empty((), float).shape == ()
    assert hostlink.pinned_empty((2, 0), np.int8).shape == (2, 0)
    assert hostlink.pinned_empty(3, ">i4").dtype == ">i4"
    assert hostlink.pinned_empty(3, "bfloat16").itemsize == 2
    with pytest.raises(ValueError, match="negative"):
        hostlink.pinned_empty((-1, -1), "f4")
    with pytest.raises(TypeError, match="object"):
        hostlink.pinned_empty(3, object)


def test_pin_lasts_until_it_is_closed_or_dropped():
    assert registered_for_good() == 0
    array = random_array(MIB)
    with hostlink.pin(array):
        assert registered_bytes() == array.nbytes
        assert device_bytes(hostlink.to_device(array)) == array.tobytes()
    assert registered_bytes() == 0

    pinned = hostlink.pin(array[:1000])
    with pytest.raises(ValueError, match="already pinned"):
        hostlink.pin(array[500:])
    pinned.close()
    pinned.close()
    hostlink.pin(np.ones(MIB))
    assert registered_bytes() == 0
    with pytest.raises(ValueError, match="host memory"):
        hostlink.pin(hostlink.to_device(array))


def test_configure_sets_the_limit_and_copies_ignore_it():
    run_python("""
        import numpy as np, pytest, hostlink

        hostlink.configure(threads=2, pinned_limit="16 MiB")
        assert hostlink.pool_stats()["limit"] == 16 << 20
        with pytest.raises(hostlink.Error, match="host pinned memory") as failure:
            hostlink.pinned_empty(20 << 20, np.uint8)
        assert (failure.value.code, failure.value.sticky) == ("out_of_pinned_memory", False)
        assert hostlink.to_host(hostlink.to_device(np.ones(10 << 20))).all()
    """)


def test_kind_of_tells_each_kind():
    pinned = hostlink.pinned_empty(10, np.uint8, write_combined=True, device=0)
    arrays = [np.zeros(3), pinned[::2], hostlink.to_device(pinned), hostlink.managed_empty(1, "i1")]
    assert list(map(hostlink.kind_of, arrays)) == ["pageable", "pinned", "device", "managed"]
