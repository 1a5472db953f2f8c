"""Measures saving in shards and in the background, beside PyTorch's and safetensors' ways."""

import argparse
import functools
import mmap
import os
import statistics
import tempfile
import threading
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
import torch.distributed.checkpoint as dcp
from llama import llama, size_of
from python_harness import GIB, Link, in_fresh_process, private_bytes, seconds_of
from reporting import finish, headline, report, section, start
from safetensors.torch import load_file, save_file

import hostlink
from hostlink.torch import CheckpointReader, CheckpointWriter

State = dict[str, Any]
Done = Callable[[], bool]
Saver = Callable[[State], Done]
SIZE = size_of(llama("meta"))
SHARD_SIZE = "450MB"


def new_state() -> State:
    return dict(llama("cuda").state_dict())


def in_1000_tensors(state: State) -> State:
    large = [each for each in state.values() if each.ndim > 1]
    parts = [part for each in large for part in each.chunk(1000 // len(large))]
    return {f"w{index}": each for index, each in enumerate(parts)}


def require_same(found: State, state: State) -> None:
    if not all(torch.equal(found[name].cuda(), each) for name, each in state.items()):
        raise SystemExit("A save holds wrong bytes.")


def by_hostlink(folder: Path, budget: int = 0) -> Saver:
    return lambda state: hostlink.save_checkpoint_async(folder, state, device_budget=budget).done


def by_dcp(writer: Any) -> Saver:
    def save(state: State) -> Done:
        saving = dcp.async_save(state, storage_writer=writer)
        return lambda: saving.done() and saving.result() is not None

    return save


def read_by_dcp(folder: Path) -> State:
    state = {name: each.zero_() for name, each in new_state().items()}
    dcp.load(state, storage_reader=CheckpointReader(folder))
    return state


def blocking(write: Callable[[State, Path], None]) -> Callable[[Path], Saver]:
    return lambda folder: lambda state: write(state, folder / "w") or (lambda: True)


# Each way's name, its saver, its reader, and its targets for a later stall and for the first.
WAYS: dict[str, tuple[str, Callable[[Path], Saver], Callable[[Path], State], tuple[float, ...]]] = {
    "hostlink": ("`save_checkpoint_async`", by_hostlink, hostlink.load_checkpoint, (1.3, 3)),
    "budget": (
        "`save_checkpoint_async`, within `device_budget`",
        lambda folder: by_hostlink(folder, 7 * GIB),
        hostlink.load_checkpoint,
        (0.2,),
    ),
    "writer": (
        "`dcp.async_save` with `CheckpointWriter`",
        lambda folder: by_dcp(CheckpointWriter(folder)),
        read_by_dcp,
        (),
    ),
    "dcp": (
        "`dcp.async_save`, pinned and on 8 threads",
        lambda folder: by_dcp(
            dcp.FileSystemWriter(folder, thread_count=8, cache_staged_state_dict=True)
        ),
        read_by_dcp,
        (),
    ),
    "torch": ("`torch.save`", blocking(torch.save), lambda folder: torch.load(folder / "w"), ()),
    "safetensors": ("safetensors", blocking(save_file), lambda folder: load_file(folder / "w"), ()),
}


def new_step() -> Callable[[], float]:
    """Trains a small network for one step, whose hundreds of launches keep one CPU busy."""
    layers = [torch.nn.TransformerEncoderLayer(1024, 16, 4096, batch_first=True) for _ in range(8)]
    model = torch.nn.Sequential(*layers).to("cuda", torch.bfloat16)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-5)
    batch = torch.randn(32, 512, 1024, device="cuda", dtype=torch.bfloat16)

    def step() -> None:
        model(batch).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()

    return lambda: seconds_of(step)


def peak_ram_during(action: Callable[[], Any]) -> tuple[Any, int]:
    ended = threading.Event()

    def watch() -> int:
        peak = 0
        while not ended.wait(0.1):
            peak = max(peak, private_bytes())
        return max(peak, private_bytes())

    with ThreadPoolExecutor(1) as pool:
        watching = pool.submit(watch)
        try:
            result = action()
        finally:
            ended.set()
    return result, watching.result()


def save_while_training(way: str, rounds: int) -> list[dict[str, float]]:
    warnings.simplefilter("ignore")
    _, saver, read, _ = WAYS[way]
    state, step, link, found = new_state(), new_step(), Link(download=True), []
    usual = statistics.median([step() for _ in range(15)][5:])
    ram = private_bytes()

    def one_round(saved: State) -> dict[str, float]:
        speed, begin = link.speed(), time.perf_counter()
        done = save(saved)
        call = time.perf_counter() - begin
        torch.cuda.current_stream().synchronize()
        stall, steps = time.perf_counter() - begin, []
        while not done():
            steps.append(step())
        return {
            "call": call,
            "stall": stall * speed * 1e9 / SIZE,
            "speed": SIZE / stall / 1e9,
            "total": time.perf_counter() - begin,
            "step": statistics.mean(steps) / usual if steps else 0,
        }

    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        save = saver(Path(folder))
        for number in range(rounds):
            state["head.weight"].add_(1)
            saved = state if number < 4 else in_1000_tensors(state)
            figures, peak = peak_ram_during(functools.partial(one_round, saved))
            found.append(figures | {"ram": peak - ram})
        require_same(read(Path(folder)), saved)
    return found


def medians_of(rounds: list[dict[str, float]]) -> dict[str, float]:
    return {key: statistics.median(each[key] for each in rounds) for key in rounds[0]}


def report_background(way: str) -> tuple[float, float]:
    """Returns the size over the stall, in GB/s: for the first save, and for later ones."""
    name, _, _, targets = WAYS[way]
    rounds = {"torch": 1, "safetensors": 1, "dcp": 2, "writer": 4}.get(way, 7)
    first, *rest = in_fresh_process(save_while_training, way, rounds)
    ram = f"RAM {max(each['ram'] for each in [first, *rest]) / 1e9:.2f} GB"
    if not rest:
        report(f"{name}: stall", f"{first['stall']:.0f} link times, {first['total']:.1f} s; {ram}")
        return first["speed"], first["speed"]
    later = medians_of(rest[:3])
    stalls = later["stall"], first["stall"]
    met = all(stall <= most for stall, most in zip(stalls, targets, strict=False))
    text = f"{stalls[0]:.2f} link times, and {stalls[1]:.2f} for the first save; {ram}"
    report(f"{name}: stall", text, "; ".join(map(str, targets)), met)
    text = f"{later['step']:.2f} x its time for {later['total']:.1f} s, and {first['step']:.2f} x"
    met = max(later["step"], first["step"]) <= 1.05 or not targets
    work = f"{name}: a training step meanwhile"
    report(work, f"{text} in the first save", "1.05 x" * bool(targets), met)
    if rest[3:]:
        many = medians_of(rest[3:])
        text = f"{many['call'] * 1e3:.0f} ms, with a stall of {many['stall']:.2f} link times"
        report(f"{name}: the call, for 1,000 tensors", text, "30 ms", many["call"] <= 0.03)
    return first["speed"], later["speed"]


def save_speed(parent: Path, shard_size: str | None) -> float:
    state = new_state()
    with tempfile.TemporaryDirectory(dir=parent) as folder:
        path = Path(folder) / "model"
        seconds = seconds_of(lambda: hostlink.save(path, state, shard_size=shard_size))
        require_same(hostlink.load(path, framework="torch"), state)
    return SIZE / seconds / 1e9


def bare_write_speed(parent: Path, files: int, flags: int) -> float:
    block = mmap.mmap(-1, 16 << 20)
    block.write(os.urandom(len(block)))
    count = SIZE // len(block) // files

    def write(path: Path) -> None:
        file = os.open(path, os.O_WRONLY | os.O_CREAT | flags)
        os.posix_fallocate(file, 0, count * len(block))
        for _ in range(count):
            os.write(file, block)
        os.fsync(file)
        os.close(file)

    with tempfile.TemporaryDirectory(dir=parent) as folder, ThreadPoolExecutor(files) as pool:
        begin = time.perf_counter()
        list(pool.map(write, [Path(folder) / str(index) for index in range(files)]))
        return files * count * len(block) / (time.perf_counter() - begin) / 1e9


def report_tmpfs() -> None:
    tmpfs = Path("/dev/shm")
    # In turns, so that all meet the same host.
    rounds = [
        {
            "one": in_fresh_process(save_speed, tmpfs, None),
            "many": in_fresh_process(save_speed, tmpfs, SHARD_SIZE),
            "bare": bare_write_speed(tmpfs, 16, 0),
        }
        for _ in range(3)
    ]
    one, many, bare = medians_of(rounds).values()
    text = (
        f"{many:.1f} GB/s, {many / one:.1f} x one file's {one:.1f}; "
        f"16 bare writers reach {bare:.1f}"
    )
    report("`save` in shards of 450 MB to tmpfs", text, "6 x", many >= 6 * one)


def report_disk(disk: Path) -> None:
    ways = {
        "1 direct writer": (1, os.O_DIRECT),
        "16 direct writers": (16, os.O_DIRECT),
        "16 buffered writers": (16, 0),
    }
    bare_write_speed(disk, 16, os.O_DIRECT)  # A thin disk is slower where it has not been written.
    best, name = max((bare_write_speed(disk, *way), name) for name, way in ways.items())
    mine = in_fresh_process(save_speed, disk, SHARD_SIZE)
    text = f"{mine:.2f} GB/s, {mine / best:.2f} x the disk's best of {best:.2f} ({name})"
    report("`save` in shards of 450 MB to the disk", text, "0.9 x", mine >= 0.9 * best)


def main() -> None:
    parts = [*WAYS, "tmpfs", "disk"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("disk", type=Path, help="a folder on a disk, with 7 GB free")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    arguments = parser.parse_args()
    start(in_fresh_process(torch.cuda.get_device_name))
    section("saving")
    speeds = {}
    for part in arguments.only:
        if part in WAYS:
            speeds[part] = report_background(part)
        else:
            report_tmpfs() if part == "tmpfs" else report_disk(arguments.disk)
    if {"hostlink", "torch", "dcp"} <= speeds.keys():
        for at, save in enumerate(["the first save", "a later save"]):
            ours, usual, peer = (speeds[way][at] for way in ("hostlink", "torch", "dcp"))
            work = f"Checkpoint: size over the stall of {save}"
            headline(work, ours, ("`torch.save`", usual), ("`dcp.async_save`, pinned", peer))
    finish()


if __name__ == "__main__":
    main()
