"""Measures loading and saving a 4 GiB model, beside other libraries, each in its own process."""

import argparse
import concurrent.futures
import functools
import json
import mmap
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import safetensors.torch
import torch
from file_loaders import LIBRARIES, MIB, Loader
from python_harness import measure, synchronized
from reporting import finish, headline, report, section, start

import hostlink


@functools.cache
def model() -> dict[str, Any]:
    """Random bits in the shapes of a transformer: 404 tensors, from 8 bytes to 500 MiB."""
    width, inner, vocabulary = 2048, 5632, 128_000
    shapes = {"embed": (vocabulary, width), "head": (vocabulary, width), "norm": (width,)}
    layer = {"q": (width, width), "k": (512, width), "v": (512, width), "o": (width, width)}
    layer |= {"gate": (inner, width), "up": (inner, width), "down": (width, inner)}
    layer |= {"norm1": (width,), "norm2": (width,), "scale": (4,), "bias": (width,)}
    for index in range(36):
        shapes |= {f"layers.{index}.{name}": shape for name, shape in layer.items()}
    shapes |= {f"extra.{index}": (1024, 4096) for index in range(5)}
    random = torch.Generator("cuda").manual_seed(0)
    return {
        name: torch.randint(
            1, 2**15, shape, generator=random, dtype=torch.int16, device="cuda"
        ).view(torch.bfloat16)
        for name, shape in shapes.items()
    }


def size() -> int:
    return sum(tensor.nbytes for tensor in model().values())


def rate(seconds: float) -> float:
    return size() / seconds / 1e9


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


def time_loads(loader: Loader, path: str, repeats: int, cached: bool = True) -> list[float]:
    """The first call's seconds and the median. Each allocates, as a program's first would."""

    def prepare() -> None:
        torch.cuda.empty_cache()
        if not cached:
            forget(path)

    return list(measure(lambda: synchronized(loader(path)), is_the_model, repeats, prepare=prepare))


def time_library(library: str, path: str) -> None:
    """Prints a line for each setting that runs. The best of them is then measured again."""
    model()
    settings = LIBRARIES[library]()
    tried = {}
    for name, loader in settings.items():
        try:
            tried[name] = time_loads(loader, path, 1)
        except Exception as failure:
            print(f"{library}, {name}: {failure!r}", file=sys.stderr)
    for name in dict.fromkeys(["default", min(tried, key=lambda each: tried[each][1])]):
        if name in tried:
            median = time_loads(settings[name], path, 2 if tried[name][1] > 0.5 else 7)[1]
            print("result", json.dumps([name, tried[name][0], median]), flush=True)


def results_of(library: str, path: str) -> list[tuple[str, float, float]]:
    command = [sys.executable, __file__, "--library", library, path]
    try:
        lines = subprocess.run(command, stdout=subprocess.PIPE, text=True, timeout=90).stdout
    except subprocess.TimeoutExpired:
        return []
    return [json.loads(line[7:]) for line in lines.splitlines() if line.startswith("result ")]


def link_rate() -> float:
    pinned = torch.randint(1, 256, (1 << 30,), dtype=torch.uint8).pin_memory()
    device = torch.empty_like(pinned, device="cuda")
    timing = measure(lambda: synchronized(device.copy_(pinned, non_blocking=True)), lambda _: True)
    return pinned.nbytes / timing.median / 1e9


def cached_loads(place: str, path: str, libraries: list[str]) -> None:
    link = link_rate()
    _, first, ours = results_of("hostlink", path)[0]
    text = f"{rate(ours):.1f} GB/s (first call {rate(first):.1f}), "
    text += f"{rate(ours) / link:.2f} x link of {link:.1f}"
    report(f"Load from {place}", text, "0.9 x link", rate(ours) >= 0.9 * link)
    for library in libraries:
        results = results_of(library, path)
        text = "; ".join(f"{rate(median):.1f} GB/s with {name}" for name, _, median in results)
        ahead = bool(results) and all(ours < median for _, _, median in results)
        report(f"The same, {library}", text or "would not run", "behind hostlink", ahead)
        if library == "safetensors" and results and place != "tmpfs":
            headline(f"Load 4 GiB of safetensors from {place}", size(), ours, results[0][2])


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


def uncached_loads(path: str) -> None:
    forget(path)
    sweep = [(1, 16), (4, 16), (4, 4), (16, 4), (16, 1), (32, 1)]
    threads, block = min(sweep, key=lambda each: direct_seconds(path, each[0], each[1] * MIB))
    load = LIBRARIES["hostlink"]()["default"]
    # In turns, so that both meet the same disk.
    rounds = [
        (direct_seconds(path, threads, block * MIB), time_loads(load, path, 0, cached=False)[0])
        for _ in range(3)
    ]
    disk, ours = (statistics.median(each) for each in zip(*rounds, strict=True))
    text = (
        f"{rate(ours):.2f} GB/s, {disk / ours:.2f} x the disk's best of {rate(disk):.2f} "
        f"({threads} thread{'s' * (threads > 1)}, {block} MiB reads)"
    )
    report("Load from the disk, not cached", text, "0.9 x", disk >= 0.9 * ours)


def footprint(path: str) -> None:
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
        report(work, f"{extra:.0f} MiB", "256 MiB", right and extra <= 256)


def saves(place: str, folder: str) -> None:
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
    report(f"Save to {place}, one call", text, "", True)


def headers(folder: str) -> None:
    seconds = []
    for count in (10_000, 100_000):
        path = os.path.join(folder, str(count))
        hostlink.save(path, {f"layers.{index}.weight": bytes(4) for index in range(count)})
        timing = measure(lambda at=path: hostlink.open(at), lambda file, n=count: len(file) == n)
        seconds.append(timing.median)
    text = f"{seconds[1] * 1e3:.0f} ms, {seconds[1] / seconds[0]:.1f} x the time of 10,000"
    report("Open a file of 100,000 tensors", text, "about 10 x", seconds[1] < 15 * seconds[0])


def main() -> None:
    sections = ["tmpfs", "cache", "disk", "save"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="on the disk to measure; it needs 9 GiB")
    parser.add_argument("--only", nargs="+", choices=sections, default=sections)
    parser.add_argument("--peers", nargs="*", choices=list(LIBRARIES), default=list(LIBRARIES)[1:])
    parser.add_argument("--library", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.library:
        time_library(arguments.library, arguments.folder)
        return
    start(torch.cuda.get_device_name())
    section("files")
    for place, parent in [("tmpfs", "/dev/shm"), ("the page cache", arguments.folder)]:
        with tempfile.TemporaryDirectory(dir=parent) as folder:
            path = os.path.join(folder, "model.safetensors")
            safetensors.torch.save_file(model(), path)
            if place == "tmpfs" and "tmpfs" in arguments.only:
                cached_loads(place, path, arguments.peers)
                footprint(path)
                headers(folder)
            if place != "tmpfs" and "cache" in arguments.only:
                os.sync()
                cached_loads(place, path, arguments.peers)
            if place != "tmpfs" and "disk" in arguments.only:
                uncached_loads(path)
            if "save" in arguments.only:
                saves(place if place == "tmpfs" else "the disk", folder)
    finish()


if __name__ == "__main__":
    main()
