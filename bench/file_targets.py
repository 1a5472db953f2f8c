"""Measures loading and saving a 4 GiB model, beside other libraries, each in a fresh process."""

import argparse
import concurrent.futures
import functools
import math
import mmap
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import safetensors.torch
import torch
from file_loaders import LIBRARIES, MIB, Loader
from python_harness import Link, Timing, in_fresh_process, measure, synchronized
from reporting import Row, finish, headline, report, section, start

import hostlink

ROUNDS = 3


def shapes() -> dict[str, tuple[int, ...]]:
    """Those of a transformer: 404 tensors, from 8 bytes to 500 MiB."""
    width, inner, vocabulary = 2048, 5632, 128_000
    found = {"embed": (vocabulary, width), "head": (vocabulary, width), "norm": (width,)}
    layer = {"q": (width, width), "k": (512, width), "v": (512, width), "o": (width, width)}
    layer |= {"gate": (inner, width), "up": (inner, width), "down": (width, inner)}
    layer |= {"norm1": (width,), "norm2": (width,), "scale": (4,), "bias": (width,)}
    for index in range(36):
        found |= {f"layers.{index}.{name}": shape for name, shape in layer.items()}
    return found | {f"extra.{index}": (1024, 4096) for index in range(5)}


SIZE = 2 * sum(map(math.prod, shapes().values()))


@functools.cache
def model() -> dict[str, Any]:
    """Random bits, as bfloat16."""
    random = torch.Generator("cuda").manual_seed(0)
    return {
        name: torch.randint(
            1, 2**15, shape, generator=random, dtype=torch.int16, device="cuda"
        ).view(torch.bfloat16)
        for name, shape in shapes().items()
    }


def write_model(path: str) -> None:
    """Linux reorders a file's pages on the first reads after a write, so this reads it too."""
    safetensors.torch.save_file(model(), path)
    for _ in range(2):
        hostlink.load(path)


def rate(seconds: float) -> float:
    return SIZE / seconds / 1e9


def is_the_model(tensors: dict[str, Any]) -> bool:
    """Checks a result, and then spoils it, since its memory may be used again."""
    bits = {name: torch.from_dlpack(each).view(torch.int16) for name, each in tensors.items()}
    right = bits.keys() == model().keys() and all(
        torch.equal(bits[name], each.view(torch.int16)) for name, each in model().items()
    )
    for each in bits.values():
        each.zero_()
    return synchronized(right)


def forget(path: str) -> None:
    with open(path, "rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def time_loads(
    loader: Loader, path: str, repeats: int, cached: bool = True, link: Link | None = None
) -> Timing:
    """Each call allocates, as a program's first would."""

    def prepare() -> None:
        torch.cuda.empty_cache()
        if not cached:
            forget(path)

    synchronized(model())
    return measure(
        lambda: synchronized(loader(path)), is_the_model, repeats, prepare=prepare, link=link
    )


def time_setting(library: str, setting: str, path: str, repeats: int) -> Timing:
    link = Link() if repeats else None
    return time_loads(LIBRARIES[library]()[setting], path, repeats, link=link)


def settings_of(library: str) -> list[str]:
    return list(LIBRARIES[library]())


def first_calls(library: str, path: str) -> dict[str, float]:
    """The seconds of each setting that runs."""
    found = {}
    for setting in in_fresh_process(settings_of, library):
        try:
            found[setting] = in_fresh_process(time_setting, library, setting, path, 0).first
        except Exception as failure:
            print(f"{library}, {setting}: {failure!r}", file=sys.stderr)
    print(library, {name: round(rate(each), 1) for name, each in found.items()}, file=sys.stderr)
    return found


def report_loads(place: str, path: str, library: str, setting: str, rounds: int = ROUNDS) -> float:
    """Returns the speed of the median first call."""
    found = [in_fresh_process(time_setting, library, setting, path, 2) for _ in range(rounds)]
    firsts = sorted(rate(each.first) for each in found)
    later = statistics.median(rate(seconds) for each in found for seconds in each.later)
    cells = [f"{statistics.median(firsts):.1f} GB/s", f"{later:.1f} GB/s"]
    cells[0] += f" ({firsts[0]:.1f} to {firsts[-1]:.1f})" * (rounds > 1)
    work = f"From {place}: {library}, {setting}"
    if library == "hostlink":
        link = statistics.median(each.link for each in found)
        cells[0] += f", {statistics.median(firsts) / link:.2f} x link"
        cells[1] += f", {later / link:.2f} x link"
        report(work, " | ".join(cells), "0.88 x link, on later calls", later >= 0.88 * link)
    else:
        report(work, " | ".join(cells))
    return statistics.median(firsts)


def cached_loads(place: str, path: str, libraries: list[str]) -> None:
    mine = report_loads(place, path, "hostlink", "default")
    usual, peers = report_loads(place, path, "safetensors", "default", 1), {}
    for library in libraries:
        tried = first_calls(library, path)
        if not tried:
            raise SystemExit(f"{library} would not run. Leave it out of --peers, or mend it.")
        peers[library] = report_loads(place, path, library, min(tried, key=tried.__getitem__))
    if peers:
        best = max(peers, key=peers.__getitem__)
        work, text = f"From {place}: hostlink against {best}", f"{mine / peers[best]:.2f} x | "
        report(work, text, "1 x", mine > peers[best])
        if place == "tmpfs":
            work = "Start: load 4 GiB of safetensors, first call"
            headline(work, mine, ("`load_file`", usual), (best, peers[best]))


def direct_seconds(path: str, threads: int, block: int) -> float:
    """The time to read a file with O_DIRECT and do nothing with it."""
    offsets = iter(range(0, os.path.getsize(path), block))
    buffers = [mmap.mmap(-1, block + 2 * MIB, flags=mmap.MAP_PRIVATE) for _ in range(threads)]
    for buffer in buffers:
        buffer.madvise(mmap.MADV_HUGEPAGE)
        buffer.write(bytes(len(buffer)))
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECT)

    def read(buffer: mmap.mmap) -> None:
        for offset in offsets:
            os.preadv(descriptor, [memoryview(buffer)[:block]], offset)

    begin = time.perf_counter()
    with concurrent.futures.ThreadPoolExecutor(threads) as pool:
        list(pool.map(read, buffers))
    os.close(descriptor)
    return time.perf_counter() - begin


def uncached_loads(path: str) -> list[Row]:
    forget(path)
    sweep = [(1, 16), (4, 16), (4, 4), (16, 4), (16, 1), (32, 1)]
    threads, block = min(sweep, key=lambda each: direct_seconds(path, each[0], each[1] * MIB))
    load = LIBRARIES["hostlink"]()["default"]
    # In turns, so that both meet the same disk.
    rounds = [
        (direct_seconds(path, threads, block * MIB), time_loads(load, path, 0, cached=False).first)
        for _ in range(3)
    ]
    disk, ours = (statistics.median(each) for each in zip(*rounds, strict=True))
    text = (
        f"{rate(ours):.2f} GB/s, {disk / ours:.2f} x the disk's best of {rate(disk):.2f} "
        f"({threads} thread{'s' * (threads > 1)}, {block} MiB reads)"
    )
    return [("Load from the disk, not cached", text, "0.9 x", disk >= 0.9 * ours)]


def footprint(path: str) -> list[Row]:
    rows = []
    model()
    for framework in ("torch", None):
        torch.cuda.empty_cache()
        hostlink.trim()
        before = least = torch.cuda.mem_get_info()[0]

        def sample(done: int, total: int) -> None:
            nonlocal least
            least = min(least, torch.cuda.mem_get_info()[0])

        tensors = hostlink.load(path, framework=framework, progress=sample)
        extra = (before - least - sum(each.nbytes for each in tensors.values())) / MIB
        right = is_the_model(tensors)
        del tensors
        work = f"GPU memory beyond the tensors, framework={framework}"
        rows.append((work, f"{extra:.0f} MiB", "256 MiB", right and extra <= 256))
    return rows


def saves(place: str, folder: str) -> list[Row]:
    model()
    path = os.path.join(folder, "saved.safetensors")

    def theirs() -> None:
        safetensors.torch.save_file(model(), path)

    def synced() -> None:
        theirs()
        with open(path, "rb") as file:
            os.fsync(file.fileno())

    def check(_: None) -> bool:
        right = is_the_model(safetensors.torch.load_file(path, device="cuda:0"))
        os.remove(path)
        return right

    calls: list[Callable[[], None]] = [lambda: hostlink.save(path, model()), theirs, synced]
    ours, plain, durable = (rate(measure(call, check, 0).first) for call in calls)
    text = f"{ours:.2f} GB/s, synced; safetensors {plain:.2f}, and {durable:.2f} with a sync"
    return [(f"Save to {place}, one call", text)]


def headers(folder: str) -> list[Row]:
    seconds = []
    for count in (10_000, 100_000):
        path = os.path.join(folder, str(count))
        hostlink.save(path, {f"layers.{index}.weight": bytes(4) for index in range(count)})
        timing = measure(lambda at=path: hostlink.open(at), lambda file, n=count: len(file) == n)
        seconds.append(timing.median)
    text = f"{seconds[1] * 1e3:.0f} ms, {seconds[1] / seconds[0]:.1f} x the time of 10,000"
    return [("Open a file of 100,000 tensors", text, "12 x", seconds[1] <= 12 * seconds[0])]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--disk", help="a folder with 9 GiB free, to measure in place of tmpfs")
    parser.add_argument("--peers", nargs="*", choices=list(LIBRARIES), default=list(LIBRARIES)[1:])
    arguments = parser.parse_args()
    start(in_fresh_process(torch.cuda.get_device_name))
    name = "disk" if arguments.disk else "tmpfs"
    with tempfile.TemporaryDirectory(dir=arguments.disk or "/dev/shm") as folder:
        path = os.path.join(folder, "model.safetensors")
        in_fresh_process(write_model, path)
        os.sync()
        section(f"loads_from_{name}")
        cached_loads("the page cache" if arguments.disk else "tmpfs", path, arguments.peers)
        section(f"files_on_{name}")
        if arguments.disk:
            parts = [(uncached_loads, path), (saves, "the disk", folder)]
        else:
            parts = [(footprint, path), (headers, folder), (saves, "tmpfs", folder)]
        for part in parts:
            for row in in_fresh_process(*part):
                report(*row)
    finish()


if __name__ == "__main__":
    main()
