"""Timing, for the benchmarks in Python."""

import gc
import mmap
import multiprocessing
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

GIB = 1 << 30


class Timing(NamedTuple):
    first: float
    later: list[float]
    link: float | None
    """The link's median in GB/s, if it took turns with the calls."""

    @property
    def median(self) -> float:
        return statistics.median(self.later or [self.first])

    def speed(self, size: int) -> float:
        return size / self.median / 1e9

    def of_link(self, size: int) -> float:
        assert self.link
        return self.speed(size) / self.link

    def text(self, size: int) -> str:
        low, high, first = (size / t / 1e9 for t in (max(self.later), min(self.later), self.first))
        text = f"{self.speed(size):.1f} GB/s ({low:.1f} to {high:.1f}; first call {first:.1f})"
        return text + (f", {self.of_link(size):.2f} x link" if self.link else "")


def measure(
    action: Callable[[], Any],
    check: Callable[[Any], bool],
    repeats: int = 5,
    keep: bool = False,
    prepare: Callable[[], None] = lambda: None,
    link: "Link | None" = None,
) -> Timing:
    """Times a call that returns when its bytes have arrived, and checks every result."""
    seconds, kept, links = [], [], []
    for _ in range(1 + repeats):
        prepare()
        begin = time.perf_counter()
        result = action()
        seconds.append(time.perf_counter() - begin)
        links += [link.speed()] if link else []
        if not check(result):
            raise SystemExit("A copy delivered wrong bytes.")
        if keep:
            kept.append(result)
        del result
    return Timing(seconds[0], seconds[1:], statistics.median(links) if links else None)


def small_pages() -> Any:
    """1 GiB in ordinary 4 KiB pages, where NumPy would ask for huge ones."""
    memory = mmap.mmap(-1, GIB, flags=mmap.MAP_PRIVATE)
    memory.madvise(mmap.MADV_NOHUGEPAGE)
    return np.frombuffer(memory, np.int32)


def synchronized(result: Any) -> Any:
    torch.cuda.synchronize()
    return result


def seconds_of(action: Callable[[], Any]) -> float:
    torch.cuda.synchronize()
    begin = time.perf_counter()
    synchronized(action())
    return time.perf_counter() - begin


class Link:
    def __init__(self, download: bool = False) -> None:
        host = torch.empty(GIB, dtype=torch.uint8, pin_memory=True)
        self._dst, self._src = (host, host.cuda()) if download else (host.cuda(), host)
        self.speed()

    def speed(self) -> float:
        return GIB / seconds_of(lambda: self._dst.copy_(self._src, non_blocking=True)) / 1e9


def private_bytes() -> int:
    """Pinned memory counts, and the page cache does not."""
    fields = dict(line.split(":") for line in Path("/proc/self/status").read_text().splitlines())
    return sum(int(fields[name].split()[0]) * 1024 for name in ("RssAnon", "RssShmem"))


def in_fresh_process(call: Callable[..., Any], *arguments: Any) -> Any:
    """Runs a call in a forked child. This process must not have started CUDA."""
    gc.freeze()  # A full collection in the child would copy every page of the imports' objects.
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as child:
        return child.submit(call, *arguments).result()
