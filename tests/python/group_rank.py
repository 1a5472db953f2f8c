"""One rank of test_group.py. Usage: group_rank.py BACKEND RANK RANKS FOLDER"""

import datetime
import os
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.distributed as dist
from safetensors.numpy import load_file

import hostlink
from hostlink import _core

backend, rank, ranks, folder = sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), Path(sys.argv[4])
dist.init_process_group(
    backend, f"file://{folder}/store", datetime.timedelta(seconds=100), ranks, rank
)
world = dist.group.WORLD
path = folder / "weights.safetensors"
expected = load_file(path)
total = sum(each.nbytes for each in expected.values())
last = rank == ranks - 1


def assert_equal(tensors, wanted):
    assert tensors.keys() == wanted.keys()
    for name, array in hostlink.to_host(tensors).items():
        np.testing.assert_array_equal(np.asarray(array), wanted[name], strict=True)


def each_byte_is_read_once():
    read = [0]
    tensors = hostlink.load(path, group=world, progress=lambda done, _: read.append(done))
    assert_equal(tensors, expected)
    shares = [None] * ranks
    dist.all_gather_object(shares, read[-1])
    assert sum(shares) == total
    assert max(shares) < 1.2 * total / ranks


def options_work_as_alone():
    chosen = hostlink.load(path, group=world, names=["matrix"], dtype="float16", framework="torch")
    assert_equal(chosen, {"matrix": expected["matrix"].astype(np.float16)})
    assert hostlink.load(path, group=world, names=[]) == {}
    assert_equal(hostlink.load(path, group=world, device="cpu"), expected)
    assert_equal(hostlink.load(path, group=world, names=["scalar"]), {"scalar": expected["scalar"]})
    into = {name: np.zeros(each.shape[::-1], each.dtype).T for name, each in expected.items()}
    into["matrix"] = hostlink.to_device(torch.zeros(expected["matrix"].shape[::-1])).T
    assert_equal(hostlink.load(path, into=into, group=world), expected)


def a_failure_reaches_every_rank():
    told = "" if last else f"Rank {ranks - 1} failed: .*"
    with pytest.raises(FileNotFoundError, match=f"{told}absent"):
        hostlink.load(folder / "absent" if last else path, group=world)
    with pytest.raises(ValueError, match=f"{told}Device 99"):
        hostlink.load(path, group=world, device=99 if last else None)

    # The file shrinks after every rank has checked its header.
    own = folder / f"copy{rank}"
    own.write_bytes(path.read_bytes())
    gather = dist.all_gather_object
    with pytest.MonkeyPatch.context() as patch:
        if last:
            patch.setattr(dist, "all_gather_object", lambda *a: (os.truncate(own, 9), gather(*a)))
        with pytest.raises(ValueError, match=f"{told}shrank"):
            hostlink.load(own, group=world)

    def interrupt(done, total):
        if last:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt if last else hostlink.Error, match=told or None):
        hostlink.load(path, group=world, progress=interrupt)

    copy = _core.copy

    def fail_to_pack(*arguments, **options):
        if "progress" not in options:
            raise TypeError("planted")
        copy(*arguments, **options)

    with pytest.MonkeyPatch.context() as patch:
        if last:
            patch.setattr(_core, "copy", fail_to_pack)
        with pytest.raises(TypeError, match=f"{told}planted"):
            hostlink.load(path, group=world)
    if ranks > 1:
        with pytest.raises(ValueError, match=f"Ranks 0 and {ranks - 1} differ"):
            hostlink.load(path, group=world, names=["matrix"] if last else None)


each_byte_is_read_once()
_core.exchange_bytes = 2**18  # Many rounds.
a_failure_reaches_every_rank()
each_byte_is_read_once()
options_work_as_alone()
dist.destroy_process_group()
print("passed")
