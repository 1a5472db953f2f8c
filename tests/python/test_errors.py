import copy
import pickle

import numpy as np
import pytest
from support import DeviceView, device_bytes, run_python

import hostlink


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.mark.parametrize("call", [hostlink.copy, hostlink.copy_async])
@pytest.mark.parametrize(
    ("source", "options", "error", "phrases"),
    [
        (np.ones((3, 2), "f4"), {}, ValueError, ["(2, 3)", "(3, 2)"]),
        (np.ones(3, "f4"), {}, ValueError, ["(2, 3)", "(3,)"]),
        (np.ones((2, 3), "i4"), {}, TypeError, ["float32", "int32"]),
        (np.ones((2, 3), "c8"), {"convert": True}, TypeError, ["no conversion"]),
        (np.ones((2, 3), object), {}, TypeError, ["object"]),
        (np.ones((2, 3), "U1"), {}, TypeError, ["str"]),
        (np.ma.ones((2, 3), "f4"), {}, TypeError, ["mask"]),
        ("text", {}, TypeError, ["str is not an array"]),
        (np.ones((2, 3), "f4"), {"stream": "fast"}, TypeError, ["str is not a stream"]),
        (np.ones((2, 3), "f4"), {"stream": True}, TypeError, ["bool is not a stream"]),
        (np.ones((2, 3), "f4"), {"stream": -1}, ValueError, ["-1", "stream"]),
        (np.ones((2, 3), "f4"), {"stream": 7}, ValueError, ["7", "stream"]),
    ],
)
def test_bad_input_leaves_every_destination_alone(call, source, options, error, phrases):
    first, second = hostlink.to_device([np.zeros(4), np.zeros((2, 3), "f4")])
    with pytest.raises(error) as failure:
        call([first, second], [np.ones(4), source], **options)
    assert all(phrase in str(failure.value) for phrase in phrases), failure.value
    assert device_bytes(first) + device_bytes(second) == bytes(56)


def test_a_read_only_source_works_and_a_read_only_destination_is_refused():
    source = read_only(np.arange(4, dtype=np.uint8))
    on_device = hostlink.to_device(source)
    assert device_bytes(on_device) == source.tobytes()
    for destination in (source, bytes(4), DeviceView(on_device, source, source, read_only=True)):
        with pytest.raises(ValueError, match="read-only"):
            hostlink.copy(destination, np.ones(4, np.uint8))
    assert device_bytes(on_device) == source.tobytes() == bytes(range(4))


def test_lists_must_pair_up_and_not_overlap():
    array = np.arange(4)
    with pytest.raises(ValueError, match="2 destinations and 1 sources"):
        hostlink.copy([array, array], [array])
    with pytest.raises(TypeError, match="two lists"):
        hostlink.copy(array, [array])
    with pytest.raises(ValueError, match="overlap"):
        hostlink.copy(array, array[::-1])
    assert array.tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("device", [0, np.int64(0), "0", "cuda", "cuda:0", " CUDA:0 ", "gpu:0"])
def test_devices_as_people_name_them(device):
    assert hostlink.to_device(np.ones(1), device=device, dtype="f8").device == 0


@pytest.mark.parametrize(
    ("options", "error", "phrase"),
    [
        ({"device": 99}, ValueError, "Device 99 does not exist"),
        ({"device": -1}, ValueError, "Device -1 does not exist"),
        ({"device": 2**70}, ValueError, "does not exist"),
        ({"device": "cpu"}, ValueError, "not a CUDA device"),
        ({"device": "cuda:x"}, ValueError, "not a CUDA device"),
        ({"device": 0.0}, TypeError, "float is not a device"),
        ({"framework": "tensorflow"}, ValueError, '"torch", "cupy", "jax"'),
        ({"dtype": "int16"}, TypeError, "int16 and the source is float64"),
    ],
)
def test_to_device_names_a_bad_argument(options, error, phrase):
    with pytest.raises(error, match=phrase):
        hostlink.to_device(np.ones(1), **options)


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"threads": 0}, ValueError),
        ({"threads": "4"}, TypeError),
        ({"pinned_limit": -1}, ValueError),
        ({"pinned_limit": "lots"}, ValueError),
        ({"pinned_limit": 1.5}, TypeError),
    ],
)
def test_configure_names_a_bad_argument(options, error):
    with pytest.raises(error, match=next(iter(options))):
        hostlink.configure(**options)


def test_an_array_refuses_to_be_read_as_host_memory():
    on_device = hostlink.to_device(np.ones((2, 3), "f4"))
    assert repr(on_device) == "hostlink.Array(shape=(2, 3), dtype=float32, device=0)"
    for misuse in (np.asarray, pickle.dumps, copy.copy):
        with pytest.raises(TypeError, match="to_host"):
            misuse(on_device)


def test_more_than_the_device_holds_is_an_error_that_survives_pickling():
    with pytest.raises(hostlink.Error, match="8 TiB") as failure:
        hostlink.to_device(np.broadcast_to(np.ones(1), 2**40))
    assert isinstance(failure.value, RuntimeError)
    assert pickle.loads(pickle.dumps(failure.value)).code == "out_of_device_memory"


def test_import_needs_no_gpu_and_no_framework_and_the_first_copy_says_why():
    run_python(
        """
        import sys
        import hostlink

        assert not {"torch", "cupy", "jax"} & sys.modules.keys()
        assert "libcuda" not in open("/proc/self/maps").read()
        hostlink.configure(threads=1)
        try:
            hostlink.to_device(b"abc")
        except hostlink.Error as failure:
            assert failure.code == "no_device" and "HOSTLINK_DEVICE=emulated" in str(failure)
        else:
            sys.exit(1)
        """,
        HOSTLINK_DEVICE="",
        CUDA_VISIBLE_DEVICES="",
    )
