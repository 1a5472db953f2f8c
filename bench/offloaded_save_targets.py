"""Measures what saving an offloaded model of 30 GB takes of the GPU and of RAM."""

import os
import tempfile
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"

import torch
from llama import causal_llama, size_of
from python_harness import GIB, private_bytes, seconds_of
from reporting import finish, report, section, start

import hostlink
import hostlink.torch

Saver = Callable[[Any, Path], object]
Opener = Callable[[Path], Mapping[str, Any]]

WAYS: dict[str, tuple[Saver, Opener]] = {
    "`save`, in shards": (
        lambda model, path: hostlink.save(path, model.state_dict(), shard_size="2GB"),
        hostlink.open,
    ),
    "`save_checkpoint_async`": (
        lambda model, path: hostlink.save_checkpoint_async(path, model.state_dict()).wait(),
        hostlink.open_checkpoint,
    ),
    "`save_pretrained`": (lambda model, path: model.save_pretrained(path), hostlink.open),
    "`torch.save`": (
        lambda model, path: torch.save(model.state_dict(), path),
        lambda path: torch.load(path, mmap=True),
    ),
}


def used_bytes() -> tuple[int, int]:
    """Of the GPU as its driver counts them, and of private host memory."""
    free, total = torch.cuda.mem_get_info()
    return total - free, private_bytes()


def growth_during(action: Callable[[], object]) -> tuple[float, int, int]:
    """The action's time, and the most by which each of `used_bytes` rose meanwhile."""
    ended, samples = threading.Event(), [used_bytes()]

    def watch() -> None:
        while not ended.wait(0.02):
            samples.append(used_bytes())

    with ThreadPoolExecutor(1) as pool:
        watching = pool.submit(watch)
        try:
            seconds = seconds_of(action)
        finally:
            ended.set()
        watching.result()
    gpu, ram = (max(each) - each[0] for each in zip(*samples, strict=True))
    return seconds, gpu, ram


def digest_of(tensor: Any) -> int:
    bits = hostlink.to_device(tensor, framework="torch").detach().reshape(-1).view(torch.int16)
    return int((bits * torch.arange(1, len(bits) + 1, dtype=torch.int32, device="cuda")).sum())


def main() -> None:
    start(torch.cuda.get_device_name())
    section("saving_offloaded")
    model = causal_llama("cuda", 68)
    size, digests = (
        size_of(model),
        {key: digest_of(each) for key, each in model.state_dict().items()},
    )
    # A background save copies the resident weights, which the program may change at once.
    resident = hostlink.torch.offload(model, device_budget=4 * GIB).report().resident_bytes
    for name, (save, opened) in WAYS.items():
        with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
            path = Path(folder) / "model"
            torch.cuda.empty_cache()
            seconds, gpu, ram = growth_during(lambda: save(model, path))  # noqa: B023
            if {key: digest_of(each) for key, each in opened(path).items()} != digests:
                raise SystemExit(f"{name} wrote wrong bytes.")
        text = f"{size / seconds / 1e9:.1f} GB/s | {gpu / 2**20:.0f} MiB | {ram / 1e9:.2f} GB"
        report(
            name,
            text,
            "512 MiB; the resident weights and 0.5 GB",
            gpu <= 512 << 20 and ram <= resident + 5e8,
        )
    finish()


if __name__ == "__main__":
    main()
