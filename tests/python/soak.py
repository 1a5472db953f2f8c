"""Mixes whole jobs on several threads, and watches for wrong bytes, hangs and growth.

Usage: soak.py SECONDS [SEED]
"""

import contextlib
import ctypes
import faulthandler
import gc
import itertools
import os
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from random import Random
from typing import NamedTuple

import torch
from soak_jobs import JOBS, refusals
from support import EMULATED, trim_when_idle

import hostlink
from hostlink import _core

THREADS = 4
PHASES = 6
MIB = 1 << 20
M_MMAP_THRESHOLD = -3


class Holdings(NamedTuple):
    """What the process holds once it is idle and trimmed, but for its bounded staging memory."""

    resident: int
    objects: int
    pinned: int
    device: int
    threads: int
    descriptors: int


def holdings():
    hostlink.configure(threads=4)
    gc.collect()
    trim_when_idle()
    if not EMULATED:  # PyTorch keeps a workspace for each pair of a thread and a stream.
        torch._C._cuda_clearCublasWorkspaces()
    time.sleep(0.3)  # For the threads that end by themselves.
    ctypes.CDLL(None).malloc_trim(0)
    pool = hostlink.pool_stats()
    resident = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")
    names = [each.read_text() for each in Path("/proc/self/task").glob("*/comm")]
    return Holdings(
        resident - pool["staging"],
        len(gc.get_objects()),
        sum(pool[name] for name in ("in_use", "deferred", "cached", "registered")),
        0 if EMULATED else torch.cuda.memory_allocated(),
        sum(not name.startswith(("hostlink-file", "hostlink-device")) for name in names),
        len(os.listdir("/proc/self/fd")),
    )


def soak_until(end, seed, stream):
    random, done = Random(seed), Counter()
    with torch.cuda.stream(stream) if stream else contextlib.nullcontext():
        for turn in itertools.count():
            if turn >= len(JOBS) and time.monotonic() > end:
                break
            job = JOBS[(turn + seed) % len(JOBS)] if turn < len(JOBS) else random.choice(JOBS)
            with tempfile.TemporaryDirectory() as folder:
                job(random, Path(folder))
            done[job.__name__] += 1
    return done


def require_no_growth(now, settled):
    assert now.resident <= settled.resident + 48 * MIB
    assert now.objects <= settled.objects + 500
    assert now.device <= settled.device
    assert now.threads <= settled.threads
    assert now.descriptors <= settled.descriptors


def main(seconds, seed=1):
    torch.set_num_threads(1)
    # Otherwise the allocator learns to keep tens of MiB for each thread.
    ctypes.CDLL(None).mallopt(M_MMAP_THRESHOLD, MIB)
    streams = [None if EMULATED or at == 0 else torch.cuda.Stream() for at in range(THREADS)]
    after, done = [], Counter()
    with ThreadPoolExecutor(THREADS) as threads:
        for phase in range(PHASES):
            faulthandler.dump_traceback_later(seconds / PHASES + 120, exit=True)
            first = THREADS * (PHASES * seed + phase)
            if EMULATED:
                _core.disturb_emulated(0.002, 0.7, 200, first)
            ends = [time.monotonic() + seconds / PHASES] * THREADS
            done += sum(threads.map(soak_until, ends, itertools.count(first), streams), Counter())
            if EMULATED:
                _core.disturb_emulated(0, 0, 0, 0)
            after.append(holdings())
            print(after[-1], flush=True)
            assert after[-1].pinned == 0
            # The first phases are when caches fill, and in a short soak all of them are.
            if phase >= 2 and seconds > 10:
                require_no_growth(after[-1], after[1])
    print(f"{dict(done)}; {next(refusals)} faults injected; passed")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
