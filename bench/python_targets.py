"""Measures the Python package against its targets, beside each framework's own call."""

import os
import statistics
from collections.abc import Callable
from typing import Any

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import cupy
import jax
import numpy as np
import torch
from python_harness import GIB, Timing, measure, small_pages, synchronized
from reporting import finish, headline, report, section, start

import hostlink


class Large:
    """1 GiB of random data, on the host and on the device."""

    def __init__(self) -> None:
        self.on_device = torch.randint(1, 2**31, (GIB // 4,), dtype=torch.int32, device="cuda")
        self.pinned = torch.empty_like(self.on_device, device="cpu", pin_memory=True)
        self.scratch = torch.empty_like(self.on_device)
        self.host = small_pages()
        torch.from_numpy(self.host).copy_(self.pinned.copy_(self.on_device))

    def link(self, upload: bool) -> Timing:
        dst, src = (self.scratch, self.pinned) if upload else (self.pinned, self.on_device)
        return measure(lambda: synchronized(dst.copy_(src, non_blocking=True)), lambda _: True)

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
        for name, ours, theirs in [
            ("PyTorch", lambda: hostlink.to_device(tensor), tensor.cuda),
            (
                "CuPy",
                lambda: hostlink.to_device(host, framework="cupy"),
                lambda: cupy.asarray(host),
            ),
            ("JAX", lambda: hostlink.to_device(host, framework="jax"), self.jax_upload),
            ("`hostlink.Array`", lambda: hostlink.to_device(host), None),
        ]:
            link = self.link(upload=True)
            mine = measure(ours, self.arrived_on_device, repeats=9)
            text = f"{mine}, {link.median / mine.median:.2f} x link"
            if theirs is not None:
                own = measure(lambda call=theirs: synchronized(call()), self.arrived_on_device, 2)
                text += f"; its own call {GIB / own.median / 1e9:.1f}"
                headline(f"Upload 1 GiB, {name}", GIB, mine.median, own.median)
            report(f"Upload 1 GiB, {name}", text, "0.9 x link", link.median >= 0.9 * mine.median)

    def jax_upload(self) -> Any:
        return jax.device_put(self.host).block_until_ready()

    def downloads_into_used_memory(self) -> None:
        used = small_pages()
        used[:] = 0
        tensor, in_cupy = torch.from_numpy(used), cupy.from_dlpack(self.on_device)
        for name, source, theirs in [
            ("PyTorch", self.on_device, lambda: tensor.copy_(self.on_device)),
            ("CuPy", in_cupy, lambda: in_cupy.get(out=used)),
            ("JAX", jax.dlpack.from_dlpack(self.on_device), None),
        ]:
            link = self.link(upload=False)
            mine = measure(lambda g=source: hostlink.copy(used, g), self.used(used), repeats=9)
            text = f"{mine}, {link.median / mine.median:.2f} x link"
            if theirs is not None:
                own = measure(theirs, self.used(used), 2).median
                text += f"; its own call {GIB / own / 1e9:.1f}"
                if name == "PyTorch":
                    headline("Download 1 GiB into a used tensor, PyTorch", GIB, mine.median, own)
            met = link.median >= 0.9 * mine.median
            report(f"Download 1 GiB into used memory, {name}", text, "0.9 x link", met)

    def used(self, array: Any) -> Callable[[Any], bool]:
        return lambda _: self.arrived_on_host(array)

    def downloads_into_new_arrays(self) -> None:
        check, in_cupy = self.arrived_on_host, cupy.from_dlpack(self.on_device)
        in_jax = jax.dlpack.from_dlpack(self.on_device)
        pytorch = measure(self.on_device.cpu, check, 2, keep=True)
        for name, source, own in [
            ("PyTorch", self.on_device, pytorch),
            ("CuPy", in_cupy, measure(in_cupy.get, check, 2, keep=True)),
            ("JAX", in_jax, measure(lambda: np.asarray(in_jax + 0), check, 2, keep=True)),
        ]:
            hostlink.trim()
            kept = measure(lambda g=source: hostlink.to_host(g), check, 3, keep=True)
            report(
                f"`to_host` of 1 GiB, results kept, {name}",
                f"{kept}, {pytorch.median / kept.median:.1f} x PyTorch (first call "
                f"{pytorch.median / kept.first:.1f}); its own call {GIB / own.median / 1e9:.1f}",
                "6 x PyTorch",
                pytorch.median >= 6 * max(kept),
            )
            if own is pytorch:
                headline("Download 1 GiB into a new tensor, PyTorch", GIB, kept.median, own.median)
            hostlink.trim()
            link = self.link(upload=False)
            dropped = measure(lambda g=source: hostlink.to_host(g), check)
            report(
                f"`to_host` of 1 GiB, results dropped, {name}",
                f"{dropped}, {link.median / dropped.median:.2f} x link",
                "0.8 x link",
                link.median >= 0.8 * dropped.median,
            )


def small_copies() -> None:
    def compare(work: str, ours: Any, theirs: Any, check: Any, repeats: int, limit: float) -> None:
        # In turns, so that both meet the same machine.
        rounds = [
            [measure(call, check, repeats).median for call in (ours, theirs)] for _ in range(15)
        ]
        mine, own = (statistics.median(each) for each in zip(*rounds, strict=True))
        text = f"{mine * 1e6:.1f} µs against {own * 1e6:.1f}, {mine / own:.2f} x the time"
        report(work, text, f"{limit} x", mine < limit * own)

    one = torch.randn(256)
    compare(
        "`to_device` of 1 KiB, against `.cuda()`",
        lambda: hostlink.to_device(one),
        lambda: one.cuda(),
        lambda result: torch.equal(result.cpu(), one),
        200,
        1.5,
    )
    # Tensors of 1 KiB lie side by side on the device, and those of mixed sizes do not.
    for sizes, name in [([256] * 1000, "1 KiB"), (range(1, 1001), "4 B to 4 kB")]:
        many = {str(index): torch.randn(size) for index, size in enumerate(sizes)}
        joined = torch.cat(list(many.values()))
        compare(
            f"`to_device` of a dict of 1,000 tensors of {name}, against a loop",
            lambda x=many: hostlink.to_device(x),
            lambda x=many: {key: tensor.cuda() for key, tensor in x.items()},
            lambda result, x=joined: torch.equal(torch.cat(list(result.values())).cpu(), x),
            3,
            1,
        )


def main() -> None:
    start(torch.cuda.get_device_name())
    section("python")
    small_copies()
    large = Large()
    large.uploads()
    large.downloads_into_used_memory()
    large.downloads_into_new_arrays()
    finish()


if __name__ == "__main__":
    main()
