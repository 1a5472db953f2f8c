"""Measures scattered, strided and converted copies, beside PyTorch's usual and best ways."""

import statistics
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from by_hand import Staging, staged
from comparison import Call, Comparison, compare
from python_harness import GIB, Link, measure, small_pages, synchronized
from reporting import finish, report, section, start

import hostlink

LEVEL = 0.97
"""A view's upload that is this fast, beside packing it first, counts as level."""


def bits(tensor: Any) -> Any:
    return tensor.contiguous().view(torch.uint8)


def equal_to(expected: Any) -> Callable[[Any], bool]:
    """A check that then spoils the result, since its memory will be used again."""

    def check(result: Any) -> bool:
        right = torch.equal(bits(hostlink.to_device(result)), bits(expected))
        synchronized(result.zero_())
        return right

    return check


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
        self.up, self.down = Link(), Link(download=True)


def scattered_blocks(data: Data) -> None:
    rows, count = GIB // 4096, 16384
    packed = torch.empty(count, 1024, device="cuda")
    to, source = (torch.empty(count, dtype=torch.int64) for _ in range(2))

    def choose_rows() -> None:
        """Other rows for each call, so that no cache holds them."""
        for each in (to, source):
            each.copy_(torch.from_numpy(np.random.permutation(rows)[:count]))

    def compared(dst: Any, src: Any, by_hand: Callable[[Staging], Any], link: Link) -> Comparison:
        return compare(
            packed.nbytes,
            lambda: hostlink.copy_rows(dst, src, dst_index=to, src_index=source),
            ("indexing", lambda: dst.index_copy_(0, to.to(dst.device), src[source].to(dst.device))),
            staged(by_hand),
            lambda _: torch.equal(dst[to].cuda(), src[source].cuda()),
            link,
            prepare=choose_rows,
        )

    pinned, device, pinned_out, device_out = (
        each.view(rows, -1) for each in (data.pinned, data.device, data.pinned_out, data.device_out)
    )
    compared(
        device_out,
        pinned,
        lambda hand: device_out.index_copy_(0, to.cuda(), hand.upload(packed, pinned, source)),
        data.up,
    ).report("Upload 16,384 scattered 4 KiB blocks, pinned", of_link=0.85)
    compared(
        pinned_out, device, lambda hand: hand.download(pinned_out, device[source], to), data.down
    ).report("Download 16,384 scattered 4 KiB blocks, pinned")


def gathered_rows(data: Data) -> None:
    table, on_device = data.host.view(-1, 128), data.device.view(-1, 128)
    index = torch.randint(len(table), (1 << 20,))
    rows = on_device[index]
    compare(
        rows.nbytes,
        lambda: hostlink.gather(table, index),
        ("indexing", lambda: table[index].cuda()),
        staged(lambda hand: hand.upload(torch.empty_like(rows), table, index)),
        equal_to(rows),
        data.up,
    ).report("Gather 2^20 rows of 512 B from a pageable table", of_link=0.6)
    to, out = torch.randperm(len(table))[: 1 << 20], data.host_out.view(-1, 128)

    def check(_: Any) -> bool:
        right = torch.equal(hostlink.gather(out, to), rows)
        out.zero_()
        return right

    compare(
        rows.nbytes,
        lambda: hostlink.copy_rows(out, rows, dst_index=to),
        ("indexing", lambda: out.index_copy_(0, to, rows.cpu())),
        staged(lambda hand: hand.download(out, rows, to)),
        check,
        data.down,
    ).report("Download 2^20 rows of 512 B into a pageable table")


def half_the_columns(data: Data) -> None:
    host, device, out = (
        each.view(16384, -1)[:, :8192] for each in (data.host, data.device, data.host_out)
    )
    work, packed = "half the columns of a 1 GiB matrix", device.contiguous()
    compare(
        packed.nbytes,
        lambda: hostlink.to_device(host),
        ("`.cuda()`", host.cuda),
        staged(lambda hand: hand.upload(torch.empty_like(packed), host)),
        equal_to(packed),
        data.up,
    ).report(f"Upload {work}", of_usual=6)
    compare(
        packed.nbytes,
        filled(out, hostlink.copy, packed),
        ("`copy_`", lambda: out.copy_(packed)),
        staged(lambda hand: hand.download(out, packed)),
        equal_to(packed),
        data.down,
    ).report(f"Download into {work}")


def converted_upload(data: Data, source: Any, dtype: Any, least: float = 0) -> None:
    expected = hostlink.to_device(source).to(dtype)
    crossing = min(source.dtype, dtype, key=lambda each: each.itemsize)
    names = (str(each).removeprefix("torch.") for each in (source.dtype, dtype))
    compare(
        source.nbytes,
        lambda: hostlink.to_device(source, dtype=dtype),
        ("`.cuda()`", lambda: source.cuda().to(dtype)),
        staged(
            lambda hand: hand.upload(torch.empty_like(expected, dtype=crossing), source).to(dtype)
        ),
        equal_to(expected),
        data.up,
    ).report("Upload {} as {}, in source bytes".format(*names), of_link=least)


def conversions(data: Data) -> None:
    converted_upload(data, data.host, torch.bfloat16, 1.26)
    converted_upload(data, data.host, torch.float16)
    converted_upload(data, data.host.view(torch.uint8)[: GIB // 2], torch.float32)
    out = data.host_out.view(torch.bfloat16)[: len(data.device)]
    compare(
        GIB,
        filled(out, hostlink.copy, data.device, convert=True),
        ("`copy_`", lambda: out.copy_(data.device.bfloat16())),
        staged(lambda hand: hand.download(out, data.device.bfloat16())),
        equal_to(data.device.bfloat16()),
        data.down,
    ).report("Download float32 as bfloat16, in source bytes")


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
            [timed(call) for call in calls] for _ in range(5 if view.nbytes > 1 << 20 else 15)
        ]
        mine, *others = (statistics.median(each) for each in zip(*rounds, strict=True))
        first = min(others)
        text = f"{mine * 1e6:.0f} µs, {first / mine:.2f} x as fast as packing first"
        report(f"Upload {name}", text, f"{LEVEL} x", first >= LEVEL * mine)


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
