"""Measures scattered, strided and converted copies, beside the PyTorch way."""

import statistics
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from python_harness import GIB, measure, small_pages, synchronized
from reporting import finish, headline, report, section, start

import hostlink

Call = Callable[[], Any]


def bits(tensor: Any) -> Any:
    return tensor.contiguous().view(torch.uint8)


def seconds_for(call: Call, expected: Any, repeats: int = 7) -> float:
    """`call` returns its result, which is compared with `expected` and then spoiled."""

    def check(result: Any) -> bool:
        result = torch.from_dlpack(result)
        right = torch.equal(bits(hostlink.to_device(result)), bits(expected))
        synchronized(result.zero_())
        return right

    return measure(lambda: synchronized(call()), check, repeats).median


def filled(dst: Any, call: Callable[..., Any], *arguments: Any, **options: Any) -> Call:
    """For a call that writes `dst`."""
    return lambda: (call(dst, *arguments, **options), dst)[1]


class Data:
    def __init__(self) -> None:
        self.device = torch.randn(GIB // 4, device="cuda")
        self.pinned = torch.empty_like(self.device, device="cpu", pin_memory=True).copy_(
            self.device
        )
        self.host = torch.from_numpy(small_pages()).view(torch.float32).copy_(self.pinned)
        self.host_out = torch.from_numpy(small_pages()).view(torch.float32).zero_()
        self.pinned_out = torch.zeros_like(self.pinned, pin_memory=True)
        self.device_out = torch.zeros_like(self.device)

    def link(self, upload: bool) -> float:
        dst, src = (self.device_out, self.pinned) if upload else (self.pinned_out, self.device)
        timing = measure(lambda: synchronized(dst.copy_(src, non_blocking=True)), lambda _: True)
        synchronized(dst.zero_())
        return GIB / timing.median / 1e9


def against_link(work: str, size: int, seconds: float, link: float, least: float | None) -> None:
    rate = size / seconds / 1e9
    text = f"{rate:.1f} GB/s, {rate / link:.2f} x link of {link:.1f}"
    report(work, text, f"{least} x link" if least else "", rate >= (least or 0) * link)


def against_pytorch(work: str, ours: Call, theirs: Call, expected: Any, least: int | None) -> None:
    mine, own = seconds_for(ours, expected), seconds_for(theirs, expected, 2)
    size = expected.nbytes / 1e9
    text = f"{size / mine:.1f} GB/s, {own / mine:.1f} x PyTorch's {size / own:.1f}"
    report(work, text, f"{least} x PyTorch" if least else "", own >= (least or 0) * mine)
    if least:
        headline(work, expected.nbytes, mine, own)


def scattered_blocks(data: Data) -> None:
    rows, count = GIB // 4096, 16384
    for upload in (True, False):
        dst, src = (data.device_out, data.pinned) if upload else (data.pinned_out, data.device)
        dst, src, times = dst.view(rows, -1), src.view(rows, -1), []
        link = data.link(upload)
        for _ in range(16):  # Other rows each time, so that no cache holds them.
            to, source = (torch.randperm(rows)[:count] for _ in range(2))
            begin = time.perf_counter()
            hostlink.copy_rows(dst, src, dst_index=to, src_index=source)
            times.append(time.perf_counter() - begin)
            if not torch.equal(dst[to].cpu(), synchronized(src[source].cpu())):
                raise SystemExit("A copy delivered wrong bytes.")
        work = f"{'Upload' if upload else 'Download'} 16,384 scattered 4 KiB blocks, pinned"
        against_link(
            work, count * 4096, statistics.median(times[1:]), link, 0.65 if upload else None
        )


def gathered_rows(data: Data) -> None:
    table, on_device = data.host.view(-1, 128), data.device.view(-1, 128)
    index = torch.randint(len(table), (1 << 20,))
    against_pytorch(
        "Gather 2^20 rows of 512 B from a pageable table",
        lambda: hostlink.gather(table, index),
        lambda: table[index].cuda(),
        on_device[index],
        6,
    )
    index, rows = torch.randperm(len(table))[: 1 << 20], on_device[: 1 << 20]
    out = data.host_out.view(-1, 128)

    def check(_: Any) -> bool:
        right = torch.equal(hostlink.gather(out, index), rows)
        out.zero_()
        return right

    mine = measure(lambda: hostlink.copy_rows(out, rows, dst_index=index), check).median
    own = measure(lambda: out.index_copy_(0, index, rows.cpu()), check, 2).median
    size = rows.nbytes / 1e9
    text = f"{size / mine:.1f} GB/s, {own / mine:.1f} x PyTorch's {size / own:.1f}"
    report("Download them into its rows", text, "", True)


def half_the_columns(data: Data) -> None:
    host, device, out = (
        each.view(16384, -1)[:, :8192] for each in (data.host, data.device, data.host_out)
    )
    work = "half the columns of a 1 GiB matrix"
    against_pytorch(f"Upload {work}", lambda: hostlink.to_device(host), host.cuda, device, 6)
    packed = device.contiguous()
    against_pytorch(
        f"Download into {work}",
        filled(out, hostlink.copy, packed),
        lambda: out.copy_(packed),
        packed,
        None,
    )


def conversions(data: Data) -> None:
    half = data.device.bfloat16()
    seconds = seconds_for(lambda: hostlink.to_device(data.host, dtype="bfloat16"), half, 9)
    against_link("Upload float32 as bfloat16, in source bytes", GIB, seconds, data.link(True), 1.4)
    out = data.host_out.view(torch.bfloat16)[: len(half)]
    seconds = seconds_for(filled(out, hostlink.copy, data.device, convert=True), half)
    against_link(
        "Download float32 as bfloat16, in source bytes", GIB, seconds, data.link(False), None
    )
    seconds = seconds_for(
        lambda: hostlink.to_device(data.host, dtype="float16"), data.device.half()
    )
    against_link("Upload float32 as float16, in source bytes", GIB, seconds, data.link(True), None)
    pixels = data.host.view(torch.uint8)[: GIB // 2]
    expected = data.device.view(torch.uint8)[: GIB // 2].float()
    seconds = seconds_for(lambda: hostlink.to_device(pixels, dtype="float32"), expected)
    against_link(
        "Upload uint8 as float32, in source bytes", GIB // 2, seconds, data.link(True), None
    )


def views(data: Data) -> None:
    """Against `ascontiguousarray` or `contiguous`, whichever is faster, and then hostlink."""
    raw = data.host.numpy().view(np.uint8)
    floats = data.host.numpy()[: 1 << 24]
    cases = {}
    for width in (1, 3, 16, 64, 1000, 4096, 1 << 20):
        pitch = 2 * width + 6
        rows = min(len(raw) // pitch, (64 << 20) // width, 1 << 24)
        cases[f"columns {width} B wide"] = raw[: rows * pitch].reshape(rows, pitch)[:, :width]
    cases["every third float"] = floats[::3]
    cases["a transpose"] = floats.reshape(4096, 4096).T
    cases["images, channels first"] = raw[: 3 << 24].reshape(64, 512, 512, 3).transpose(0, 3, 1, 2)
    cases["negative strides"] = floats.reshape(4096, 4096)[::-1, ::-1]
    cases["a broadcast"] = np.broadcast_to(floats[:4096, None], (4096, 4096))
    cases["a transpose of 4 KiB"] = floats[:1024].reshape(32, 32).T
    cases["columns of 256 KiB"] = floats[: 1 << 17].reshape(1024, 128)[:, :64]
    cases["a scalar"] = floats[5, ...]
    for name, view in cases.items():
        expected = torch.from_numpy(view.copy().reshape(-1)).cuda().view(torch.uint8)

        def timed(call: Call, expected: Any = expected) -> float:
            def check(result: Any) -> bool:
                flat = torch.from_dlpack(result).view(-1).view(torch.uint8)
                return torch.equal(flat, expected) and synchronized(flat.zero_()) is flat

            return measure(call, check, 3 if len(expected) > 1 << 20 else 50).median

        packers = [lambda x=view: x.copy()]
        if min(view.strides, default=1) > 0:
            packers.append(lambda x=view: torch.from_numpy(x).contiguous().numpy())
        calls = [lambda x=view: hostlink.to_device(x)]
        calls += [lambda pack=pack: hostlink.to_device(pack()) for pack in packers]
        # In turns, so that all meet the same machine.
        rounds = [
            [timed(call) for call in calls] for _ in range(1 if view.nbytes > 1 << 20 else 15)
        ]
        mine, *others = (statistics.median(each) for each in zip(*rounds, strict=True))
        first = min(others)
        text = f"{mine * 1e6:.0f} µs, {first / mine:.2f} x as fast as packing first"
        report(f"Upload {name}", text, "1 x", mine <= 1.03 * first)


def beside_matrix_products(data: Data) -> None:
    a = torch.randn(8192, 8192, dtype=torch.bfloat16, device="cuda")
    compute, side, size = torch.cuda.Stream(), torch.cuda.Stream(), GIB // 4

    def products() -> float:
        begin = time.perf_counter()
        with torch.cuda.stream(compute):
            for _ in range(300):
                a @ a
        compute.synchronize()
        return time.perf_counter() - begin

    def rows(block: int) -> Call:
        dst, src = (each.view(-1, block // 4) for each in (data.device_out, data.pinned))
        to, source = (torch.randperm(len(src))[: size // block] for _ in range(2))
        return lambda: hostlink.copy_rows(dst, src, dst_index=to, src_index=source, stream=side)

    def copy(dst: Any, src: Any) -> Call:
        return lambda: hostlink.copy(dst, src, stream=side, convert=True)

    out, columns = data.device_out[: size // 4], data.pinned.view(16384, -1)[:, :4096]
    for name, call, kernels in [
        ("Contiguous, staged", copy(out, data.host[: size // 4]), True),
        ("Columns, by a 2D copy", copy(out.view(16384, -1), columns), True),
        ("1 MiB blocks, by a batch", rows(1 << 20), True),
        ("32 KiB blocks, by the kernel", rows(1 << 15), True),
        ("32 KiB blocks, kernels off", rows(1 << 15), False),
        (
            "Widening, by the kernel",
            copy(data.device_out, data.pinned.view(torch.uint8)[:size]),
            True,
        ),
    ]:
        hostlink.configure(kernels=kernels)
        call()
        products()
        alone, stop, calls = products(), threading.Event(), []

        def repeat(
            call: Call = call, stop: threading.Event = stop, calls: list[None] = calls
        ) -> None:
            while not stop.is_set():
                calls.append(call())

        copier = threading.Thread(target=repeat)
        copier.start()
        beside = products()
        rate = len(calls) * size / beside / 1e9
        stop.set()
        copier.join()
        text = (
            f"The products take {beside / alone:.2f} x their time; the copies move {rate:.1f} GB/s"
        )
        report(name, text, "", True)


def main() -> None:
    start(torch.cuda.get_device_name())
    data = Data()
    sections = [
        scattered_blocks,
        gathered_rows,
        half_the_columns,
        conversions,
        views,
        beside_matrix_products,
    ]
    for each in sections:
        if each.__name__ in sys.argv[1:] or not sys.argv[1:]:
            section(each.__name__)
            each(data)
    finish()


if __name__ == "__main__":
    main()
