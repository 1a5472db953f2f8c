import pickle

import numpy as np
import pytest
from support import device_bytes, random_array, run_python

import hostlink


def test_another_process_downloads_into_a_view_of_it():
    array = hostlink.shared_empty((1000, 700), np.int32)
    run_python(
        f"""
        import pickle, hostlink, support
        part = pickle.loads({pickle.dumps(hostlink.share(array[::-2, 5:]))!r}).open()
        assert hostlink.pool_stats()["registered"] == {array.nbytes}
        hostlink.copy(part, hostlink.to_device(support.random_array(part.shape, part.dtype)))
        """
    )
    expected = np.zeros(array.shape, np.int32)
    expected[::-2, 5:] = random_array((500, 695), np.int32)
    assert device_bytes(hostlink.to_device(array)) == expected.tobytes()


def test_workers_with_no_gpu_fill_it():
    run_python(
        """
        import os, subprocess, sys, pickle, hostlink
        array = hostlink.shared_empty(2, ">i2")
        handle = hostlink.share(array)
        if os.fork() == 0:
            handle.open()[0] = 5
            os._exit(0)
        os.wait()
        code = f"import pickle; pickle.loads({pickle.dumps(handle)!r}).open(pin=False)[1] = 6"
        no_gpu = {**os.environ, "HOSTLINK_DEVICE": "", "CUDA_VISIBLE_DEVICES": ""}
        subprocess.run([sys.executable, "-c", code], env=no_gpu, check=True)
        assert array.tolist() == [5, 6]
        """,
        PYTHONWARNINGS="ignore::DeprecationWarning",
    )


def test_a_handle_ends_with_its_array():
    handle = hostlink.share(hostlink.shared_empty(10, np.uint8))
    with pytest.raises(FileNotFoundError, match="no longer has"):
        handle.open()
    assert hostlink.share(hostlink.shared_empty((0, 3), np.int8)).open().shape == (0, 3)


def test_other_memory_is_refused_with_the_remedy():
    with pytest.raises(ValueError, match=r"managed memory.*shared_empty"):
        hostlink.share(hostlink.managed_empty(10, np.uint8))
    with pytest.raises(ValueError, match=r"pageable memory.*shared_empty"):
        hostlink.share(np.zeros(10))
