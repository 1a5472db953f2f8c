"""Measures the Python package against its targets, beside the usual call and the best peer."""

import functools
import os
import statistics
from collections.abc import Callable, Iterable
from typing import Any

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import cupy
import jax
import numpy as np
import torch
from by_hand import Staging, staged
from comparison import Call, compare
from python_harness import GIB, Link, measure, small_pages, synchronized
from reporting import finish, report, section, start

import hostlink


class Large:
    """1 GiB of random data, on the host and on the device."""

    def __init__(self) -> None:
        self.on_device = torch.randint(1, 2**31, (GIB // 4,), dtype=torch.int32, device="cuda")
        self.scratch = torch.empty_like(self.on_device)
        self.host = small_pages()
        torch.from_numpy(self.host).copy_(self.on_device)
        self.up, self.down = Link(), Link(download=True)

    def arrived_on_device(self, result: Any) -> bool:
        """Checks the result, and then spoils it, since its memory will be used again."""
        tensor = torch.from_dlpack(result)
        right = torch.equal(tensor, self.on_device)
        synchronized(tensor.zero_())
        return right

    def arrived_on_host(self, result: Any) -> bool:
        hostlink.copy(self.scratch, result)
        right = self.arrived_on_device(self.scratch)
        if not isinstance(result, np.ndarray) or result.flags.writeable:
            hostlink.copy(result, self.scratch)
        return right

    def uploads(self) -> None:
        host, tensor = self.host, torch.from_numpy(self.host)
        peers = staged(lambda pinned: pinned.upload(torch.empty_like(self.on_device), tensor))
        for name, source, framework, usual in [
            ("PyTorch", tensor, None, ("`.cuda()`", tensor.cuda)),
            ("CuPy", host, "cupy", ("`cupy.asarray`", lambda: cupy.asarray(host))),
            (
                "JAX",
                host,
                "jax",
                ("`device_put`", lambda: jax.device_put(host).block_until_ready()),
            ),
            ("`hostlink.Array`", host, None, ("`.cuda()`", tensor.cuda)),
        ]:
            ours = functools.partial(hostlink.to_device, source, framework=framework)
            found = compare(GIB, ours, usual, peers, self.arrived_on_device, self.up)
            found.report(f"Upload 1 GiB, {name}", of_link=0.9)
            if source is tensor:
                found.headline("Copy: upload 1 GiB")

    def downloads_into_used_memory(self) -> None:
        used = small_pages()
        used[:] = 0
        tensor, in_cupy = torch.from_numpy(used), cupy.from_dlpack(self.on_device)
        peers = staged(lambda pinned: pinned.download(tensor, self.on_device))
        by_pytorch = "`copy_`", lambda: tensor.copy_(self.on_device)
        for name, source, usual in [
            ("PyTorch", self.on_device, by_pytorch),
            ("CuPy", in_cupy, ("`get`", lambda: in_cupy.get(out=used))),
            ("JAX", jax.dlpack.from_dlpack(self.on_device), by_pytorch),
        ]:
            ours = functools.partial(hostlink.copy, used, source)
            found = compare(
                GIB, ours, usual, peers, lambda _: self.arrived_on_host(used), self.down
            )
            found.report(f"Download 1 GiB into used memory, {name}", of_link=0.9)

    def into_huge_pages(self, pinned: Staging) -> Any:
        return pinned.download(torch.from_numpy(np.empty(GIB // 4, np.int32)), self.on_device)

    def into_cached_pinned_memory(self) -> Any:
        return torch.empty_like(self.on_device, device="cpu", pin_memory=True).copy_(self.on_device)

    def downloads_into_new_arrays(self) -> None:
        check, in_cupy = self.arrived_on_host, cupy.from_dlpack(self.on_device)
        in_jax = jax.dlpack.from_dlpack(self.on_device)
        for name, source, usual, least in [
            ("PyTorch", self.on_device, ("`.cpu()`", self.on_device.cpu), 25),
            ("CuPy", in_cupy, ("`get`", in_cupy.get), 0),
            ("JAX", in_jax, ("`np.asarray`", lambda: np.asarray(in_jax + 0)), 0),
        ]:
            ours, peers = functools.partial(hostlink.to_host, source), staged(self.into_huge_pages)
            hostlink.trim()
            kept = compare(GIB, ours, usual, peers, check, self.down, keep=True)
            kept.report(f"`to_host` of 1 GiB, results kept, {name}", of_usual=least)
            hostlink.trim()
            peers = {"results in PyTorch's pinned cache": self.into_cached_pinned_memory}
            dropped = compare(GIB, ours, usual, peers, check, self.down)
            dropped.report(f"`to_host` of 1 GiB, results dropped, {name}", of_link=0.8)


def report_small(
    work: str, calls: list[Call], check: Callable[[Any], bool], repeats: int, most: float
) -> None:
    """The calls are hostlink's, the usual one and the peer's. They take turns."""
    rounds = [[measure(call, check, repeats).median * 1e6 for call in calls] for _ in range(9)]
    mine, *others = zip(*rounds, strict=True)
    median, (usual, peer) = statistics.median(mine), map(statistics.median, others)
    cells = [f"{median:.1f} µs ({min(mine):.1f} to {max(mine):.1f})"]
    for name, each in [("`.cuda()`", usual), ("by way of `pin_memory()`", peer)]:
        cells.append(f"{name}: {each:.1f} µs; ours {median / each:.2f} x the time")
    report(work, " | ".join(cells), f"{most} x the usual time", median <= most * usual)


def pinned_upload(tensor: Any) -> Any:
    return tensor.pin_memory().cuda(non_blocking=True)


def small_copy(kib: int, most: float) -> None:
    one = torch.randn(kib * 256)
    calls = [lambda: hostlink.to_device(one), one.cuda, lambda: one.pin_memory().cuda()]
    work = f"`to_device` of {kib} KiB"
    report_small(work, calls, lambda result: torch.equal(result.cpu(), one), 100, most)


def small_copies_in_a_dict(name: str, sizes: Iterable[int]) -> None:
    many = {str(index): torch.randn(size) for index, size in enumerate(sizes)}
    joined = torch.cat(list(many.values()))
    calls = [
        lambda: hostlink.to_device(many),
        lambda: {key: each.cuda() for key, each in many.items()},
        lambda: synchronized({key: pinned_upload(each) for key, each in many.items()}),
    ]

    def check(result: dict[str, Any]) -> bool:
        return torch.equal(torch.cat(list(result.values())).cpu(), joined)

    report_small(f"`to_device` of a dict of 1,000 tensors of {name}", calls, check, 3, 1)


def main() -> None:
    start(torch.cuda.get_device_name())
    section("python")
    for kib, most in [(1, 1.25), (16, 1.25), (64, 1.25), (256, 0.8)]:
        small_copy(kib, most)
    # Tensors of 1 KiB lie side by side on the device, and those of mixed sizes do not.
    small_copies_in_a_dict("1 KiB", [256] * 1000)
    small_copies_in_a_dict("4 B to 4 kB", range(1, 1001))
    large = Large()
    large.uploads()
    large.downloads_into_used_memory()
    large.downloads_into_new_arrays()
    finish()


if __name__ == "__main__":
    main()
