import errno
import os
import signal
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
from file_support import by_reference, described
from support import new_stream, occupy, random_array, run_python

import hostlink

VALUES = random_array((1500, 1000))


@pytest.fixture
def old(tmp_path):
    (tmp_path / "old").write_bytes(b"precious")
    yield tmp_path / "old"
    assert [(each.name, each.read_bytes()) for each in tmp_path.iterdir()] == [("old", b"precious")]


def test_the_reference_reads_host_device_and_tied_arrays(tmp_path):
    on_device = hostlink.to_device(VALUES)
    tensors = {"a": on_device, "tied": on_device, "b": VALUES[::2].T, "c": np.uint8([1, 2, 3])}
    hostlink.save(tmp_path / "f", tensors)
    assert described(safetensors.numpy.load_file(tmp_path / "f")) == described(tensors)


def test_a_save_follows_earlier_work_in_its_stream(tmp_path):
    stream, host = new_stream(), np.zeros_like(VALUES)
    device = hostlink.to_device(host)
    for source in (host, device):
        occupy(stream, 0.1)
        hostlink.copy_async(source, VALUES, stream=stream)
        hostlink.save(tmp_path / "f", {"x": source}, stream=stream)
        assert by_reference(tmp_path / "f") == described({"x": VALUES})


def test_a_link_is_followed_and_the_mode_kept(tmp_path):
    (tmp_path / "target").touch(0o640)
    (tmp_path / "link").symlink_to("target")
    hostlink.save_array(tmp_path / "link", VALUES)
    assert (tmp_path / "link").is_symlink()
    assert np.load(tmp_path / "target").tobytes() == VALUES.tobytes()
    assert (tmp_path / "target").stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize(
    ("tensors", "metadata", "error", "message"),
    [
        ({"x": np.zeros(1, np.complex128)}, None, ValueError, '"x" is complex128'),
        ({"x": np.array(["a"])}, None, TypeError, "numeric"),
        ({"x": [1]}, None, TypeError, '"x".*not an array'),
        ({1: VALUES}, None, TypeError, "must be a str"),
        ({"\ud800": VALUES}, None, ValueError, "surrogate"),
        ({"__metadata__": VALUES}, None, ValueError, "keeps for metadata"),
        ({}, {"step": 5}, TypeError, '"step" must be a str'),
        (VALUES, None, TypeError, "save_array"),
    ],
)
def test_what_cannot_be_saved_leaves_the_old_file(old, tensors, metadata, error, message):
    with pytest.raises(error, match=message):
        hostlink.save(old, tensors, metadata=metadata)


def test_npy_has_no_bfloat16(old):
    with pytest.raises(ValueError, match="no type for bfloat16"):
        hostlink.save_array(old, np.zeros(1, ml_dtypes.bfloat16))


def test_a_path_that_cannot_be_written_is_an_os_error(tmp_path):
    with pytest.raises(FileNotFoundError):
        hostlink.save(tmp_path / "absent" / "f", {})
    with pytest.raises(IsADirectoryError):
        hostlink.save(tmp_path, {})
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(OSError, match="not a regular file"):
        hostlink.save(tmp_path / "pipe", {})


def test_f8_no_room_leaves_the_old_file(old):
    shown = run_python(
        f"""
        import resource, numpy, hostlink
        values = hostlink.to_device(numpy.ones(1 << 20))
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
        try:
            hostlink.save({str(old)!r}, {{"x": values}})
        except OSError as failure:
            print(failure.errno, failure.filename)
        """
    )
    assert shown == f"{errno.EFBIG} {old}\n"


@pytest.mark.parametrize("when", ["True", "done == total"])
def test_f8_a_kill_leaves_the_old_file_and_no_other(old, when):
    code = (
        "import os, sys, numpy, hostlink; hostlink.save(sys.argv[1], {'x': numpy.ones(1 << 22)}, "
        f"progress=lambda done, total: {when} and os.kill(os.getpid(), 9))"
    )
    assert subprocess.run([sys.executable, "-c", code, old]).returncode == -signal.SIGKILL
