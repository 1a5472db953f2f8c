"""Loads that are large enough for reading to start before all is allocated."""

import contextlib
import os
import signal
import time
from pathlib import Path

import numpy as np
import pytest
from file_support import described, entry, with_header
from support import EMULATED, new_stream, occupy, random_array, trim_when_idle

import hostlink
from hostlink import _core
from hostlink._arrays.builtin import Own


@pytest.fixture(scope="module")
def arrays():
    return {name: random_array(17 << 20, np.int32, ord(name)) for name in "ab"} | {
        "c": np.arange(1000, dtype=np.int32)
    }


@pytest.fixture
def path(tmp_path, arrays):
    hostlink.save(tmp_path / "large", arrays)
    yield tmp_path / "large"
    (tmp_path / "large").unlink()
    assert not readers()


def readers():
    names = []
    for task in Path("/proc/self/task").iterdir():
        with contextlib.suppress(OSError):  # The thread has ended.
            names.append((task / "comm").read_text())
    return names.count("hostlink-load\n")


def before_later_slabs(monkeypatch, action):
    add_slab = Own.add_slab

    def watched(self, likes, order, arrays, views):
        if arrays:
            action(arrays)
        add_slab(self, likes, order, arrays, views)

    monkeypatch.setattr(Own, "add_slab", watched)


def test_the_first_array_arrives_before_the_last_is_allocated(path, arrays, monkeypatch):
    def check(allocated):
        def arrived():
            return np.array_equal(hostlink.to_host(allocated[0]), arrays["a"])

        deadline = time.monotonic() + 20
        while not arrived() and time.monotonic() < deadline:
            time.sleep(0.01)
        checked.append(arrived())

    trim_when_idle()  # Recycled memory may hold the same values.
    checked, heard, total = [], [], sum(each.nbytes for each in arrays.values())
    before_later_slabs(monkeypatch, check)
    result = hostlink.load(path, progress=lambda *both: heard.append(both))
    assert checked == [True, True]
    assert described(hostlink.to_host(result)) == described(arrays)
    assert heard == sorted(heard)
    assert [each for each in heard if each[0] == total] == [heard[-1]] == [(total, total)]


@pytest.mark.parametrize("dtype", ["int32", "int8"])
def test_progress_is_that_of_one_transfer_when_converting(tmp_path, dtype):
    arrays = {name: np.full(65 << 20, ord(name), np.int16) for name in "ab"}
    hostlink.save(tmp_path / "large", arrays)
    heard, whole = [], []
    result = hostlink.load(tmp_path / "large", dtype=dtype, progress=lambda *b: heard.append(b))
    assert all((hostlink.to_host(result[name]) == ord(name)).all() for name in "ab")
    hostlink.load(
        tmp_path / "large", into=result, convert=True, progress=lambda *b: whole.append(b)
    )
    assert heard == sorted(heard)
    assert heard[-1] == whole[-1]


def test_a_failure_in_either_part_fails_the_load(tmp_path):
    for bad in "ab":
        arrays = {name: np.zeros((17 << 20) + ord(name), np.int32) for name in "ab"}
        arrays[bad][-1] = 1000
        hostlink.save(tmp_path / "large", arrays)
        with pytest.raises(ValueError, match="1000 does not fit"):
            hostlink.load(tmp_path / "large", dtype="int8")


def test_a_file_that_is_cut_meanwhile_fails_the_load(path, monkeypatch):
    before_later_slabs(monkeypatch, lambda _: os.truncate(path, 4096))
    with pytest.raises((OSError, ValueError), match="large"):
        hostlink.load(path)


def test_a_failure_to_allocate_stops_the_reading(path, monkeypatch):
    def refuse(_):
        raise hostlink.Error("full", "out_of_device_memory")

    before_later_slabs(monkeypatch, refuse)
    with pytest.raises(hostlink.Error, match="needs 136 MiB"):
        hostlink.load(path)


@pytest.mark.parametrize("framework", [None] if EMULATED else [None, "torch"])
def test_keeping_the_small_tensors_does_not_hold_the_room_of_the_large(tmp_path, framework):
    def free_bytes():
        trim_when_idle()
        if framework:
            pytest.importorskip(framework).cuda.empty_cache()
        return _core.free_bytes(0)

    header, end = {}, 0
    for layer in range(32):
        for name, size in (("large", 60 << 20), ("small", 4 << 20)):
            header[f"{layer}.{name}"] = entry("U8", [size], end, end + size)
            end += size
    with (tmp_path / "sparse").open("wb") as file:
        file.truncate(file.write(with_header(header)) + end)
    hostlink.load(tmp_path / "sparse", framework=framework, names=["0.large"])
    before = free_bytes()
    loaded = hostlink.load(tmp_path / "sparse", framework=framework)
    assert list(loaded) == list(header)
    loaded = {name: each for name, each in loaded.items() if "small" in name}
    assert 128 << 20 <= before - free_bytes() < 300 << 20


def test_each_name_gets_its_own_array_whatever_order_they_are_allocated_in(tmp_path):
    sizes = {"a": 5, "b": 40 << 20, "c": 0, "d": 1 << 20, "e": 33 << 20, "f": 5}
    arrays = {name: random_array(size, np.uint8, ord(name)) for name, size in sizes.items()}
    hostlink.save(tmp_path / "f", arrays)
    assert list(described(hostlink.load(tmp_path / "f")).items()) == [
        (name, described(arrays)[name]) for name in hostlink.open(tmp_path / "f")
    ]


def test_ctrl_c_stops_both_parts(path):
    stream = new_stream()
    hostlink.load(path, stream=stream)
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    occupy(stream, 1)
    signal.setitimer(signal.ITIMER_REAL, 0.1)
    sent = time.monotonic() + 0.1
    with pytest.raises(KeyboardInterrupt):
        hostlink.load(path, stream=stream)
    assert time.monotonic() - sent < 0.2
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
