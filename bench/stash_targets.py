"""Measures restoring a stash, and parking and resuming a model, beside PyTorch's own ways."""

import argparse
import mmap
import statistics
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from llama import is_intact, llama, size_of
from python_harness import GIB, Link, in_fresh_process, seconds_of
from reporting import Row, finish, headline, report, section, start

import hostlink
import hostlink.torch


def require(right: bool) -> None:
    if not right:
        raise SystemExit("A restore delivered wrong bytes.")


def beside_link(link: Link, action: Callable[[], Any], model: Any) -> tuple[float, float]:
    """The speed at which `action` refills a model, and its ratio to the link's."""
    ours, links = [], []
    for _ in range(6):
        torch._foreach_zero_(list(model.parameters()))
        links.append(link.speed())
        ours.append(size_of(model) / seconds_of(action) / 1e9)
        require(is_intact(model))
    speed = statistics.median(ours[1:])
    return speed, speed / statistics.median(links[1:])


def against_link(work: str, speed: float, ratio: float, target: float = 0, more: str = "") -> Row:
    text = f"{speed:.1f} GB/s, {ratio:.2f} x link of {speed / ratio:.1f}{more}"
    return work, text, f"{target} x link" if target else "", ratio >= target


def random_bits(memory: str) -> Row:
    bits = torch.randint(-(2**31), 2**31, (GIB // 2,), dtype=torch.int32, device="cuda")
    kept = hostlink.stash(bits.view(torch.bfloat16), memory=memory)
    plain = (
        hostlink.pinned_empty(bits.shape, "int32") if memory == "pinned" else hostlink.to_host(bits)
    )
    hostlink.copy(plain, bits)
    into, ratios = torch.empty_like(bits), []
    for _ in range(6):
        usual = seconds_of(lambda: hostlink.copy(into, plain))
        into.zero_()
        ratios.append(usual / seconds_of(lambda: kept.restore(into=into.view(torch.bfloat16))))
        require(torch.equal(into, bits))
    share, ratio = kept.held_bytes / kept.nbytes, statistics.median(ratios[1:])
    text = f"{ratio:.2f} x as fast as `copy`, held in {share:.3f} of the bytes"
    return (
        f"Restore 2 GiB of random bits from {memory} memory",
        text,
        "0.95 x; 1.01",
        ratio >= 0.95 and share <= 1.01,
    )


def beside_products(model: Any, pack: bool) -> Row:
    state, side = model.state_dict(), torch.cuda.Stream()
    kept = hostlink.stash(state, memory="pinned", pack=pack)
    matrix = torch.randn(8192, 8192, dtype=torch.bfloat16, device="cuda")
    compute, stop, seconds = torch.cuda.Stream(), threading.Event(), []
    torch.cuda.synchronize()

    def products() -> float:
        begin = time.perf_counter()
        with torch.cuda.stream(compute):
            for _ in range(400):
                matrix @ matrix
        compute.synchronize()
        return time.perf_counter() - begin

    def repeat() -> None:
        while not stop.is_set():
            begin = time.perf_counter()
            kept.restore(into=state, stream=side)
            seconds.append(time.perf_counter() - begin)

    products()
    before, restorer = products(), threading.Thread(target=repeat)
    restorer.start()
    beside = products()
    stop.set()
    restorer.join()
    alone = (before + products()) / 2
    require(is_intact(model))
    speed = size_of(model) / statistics.median(seconds[:-1] or seconds) / 1e9
    text = (
        f"The products take {beside / alone:.2f} x their time; the restores move {speed:.1f} GB/s"
    )
    return f"Restore {'packed' if pack else 'raw'} weights beside matrix products", text


def restores() -> list[Row]:
    model, link, rows = llama("cuda"), Link(), []
    state = model.state_dict()
    for memory, target in [("pinned", 1.25), ("pageable", 1.2)]:
        kept = hostlink.stash(state, memory=memory)
        speeds = beside_link(link, lambda kept=kept: kept.restore(into=state), model)
        rows.append(against_link(f"Restore from {memory} memory, Python", *speeds, target))
    share = kept.held_bytes / kept.nbytes
    rows.append(("The stash's size", f"{share:.3f} of the bytes", "0.72", share <= 0.72))
    del kept
    rows += [random_bits(memory) for memory in ("pinned", "pageable")]
    return rows + [beside_products(model, pack) for pack in (False, True)]


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE


def by_pinned_copies(model: Any) -> Callable[[], None]:
    for each in model.parameters():
        each.data = torch.empty_like(each, device="cpu", pin_memory=True).copy_(each, True)
    return lambda: model.to("cuda", non_blocking=True)


PARKS: dict[str, Callable[[Any], Callable[[], Any]]] = {
    "hostlink": lambda model: hostlink.torch.park(model).resume,
    "unchanged": lambda model: hostlink.torch.park(model, unchanged=True).resume,
    "cpu": lambda model: model.cpu().cuda,
    "pinned": by_pinned_copies,
}


def cycle(way: str) -> dict[str, Any]:
    """The first park and resume of a process, or with a kept copy the second."""
    model = llama("cuda")
    size, resumes, found = size_of(model), [], {}
    if way == "unchanged":
        PARKS[way](model)()

    def park() -> None:
        resumes.append(PARKS[way](model))
        torch.cuda.synchronize()
        torch.cuda.empty_cache()

    ram, free = resident_bytes(), torch.cuda.mem_get_info()[0]
    found["seconds"] = seconds_of(park)
    found["ram"] = (resident_bytes() - ram) / size
    if torch.cuda.mem_get_info()[0] - free < 0.98 * size:
        raise SystemExit("A park left the GPU's memory in use.")
    if way == "pinned":
        hosts = [each.data for each in model.parameters()]
    found["park"], found["resume"] = (
        size / t / 1e9 for t in (found["seconds"], seconds_of(resumes[0]))
    )
    require(is_intact(model))
    link = Link()
    found["link"] = statistics.median(link.speed() for _ in range(5))
    if way == "pinned":
        pairs = list(zip(model.parameters(), hosts, strict=True))
        found["restore"] = beside_link(
            link, lambda: [to.copy_(host, True) for to, host in pairs], model
        )
    return found


def parks() -> list[Row]:
    ours, kept, usual, pinned = (in_fresh_process(cycle, way) for way in PARKS)

    def parked(work: str, found: dict[str, Any]) -> Row:
        times = found["park"] / usual["park"]
        text = f"{found['seconds']:.2f} s, {times:.1f} x as fast as `model.cpu()`"
        return work, f"{text}; RAM {found['ram']:.2f} of the bytes"

    def resumed(work: str, found: dict[str, Any], target: float = 0) -> Row:
        return against_link(work, found["resume"], found["resume"] / found["link"], target)

    for key, name in [("park", "`model.cpu()`"), ("resume", "`model.cuda()`")]:
        peer = "pinned memory by hand", pinned[key]
        headline(f"Swap: {key} a model, first call", ours[key], (name, usual[key]), peer)
    met = ours["park"] >= 15 * usual["park"] and ours["ram"] <= 0.76
    return [
        (*parked("First `park`", ours), "15 x; 0.76", met),
        parked("`model.cpu()`", usual),
        parked("Copies to new pinned memory, by hand", pinned),
        resumed("`resume`, allocation included", ours, 1.05),
        resumed("`model.cuda()`", usual),
        resumed("Copies from pinned memory by hand, allocation included", pinned),
        against_link(
            "Copies from pinned memory by hand, into existing tensors", *pinned["restore"]
        ),
        ("A later `park`, with `unchanged=True`", f"{kept['seconds'] * 1e3:.0f} ms"),
        resumed("`resume`, with `unchanged=True`", kept),
    ]


def main() -> None:
    sections = {"restore": lambda: in_fresh_process(restores), "park": parks}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=sections, default=list(sections))
    chosen = parser.parse_args().only
    start(in_fresh_process(torch.cuda.get_device_name))
    for name in chosen:
        section(name)
        for row in sections[name]():
            report(*row)
    finish()


if __name__ == "__main__":
    main()
