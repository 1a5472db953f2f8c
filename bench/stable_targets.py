"""Measures parking in stable memory, beside ordinary memory and torch_memory_saver."""

import contextlib
import statistics
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import NamedTuple

import torch
from llama import llama, size_of
from python_harness import Link, in_fresh_process, seconds_of
from reporting import finish, report, section, start

import hostlink.torch

Resume = Callable[[], object]
Figures = dict[str, float]
FIRST_CALLS, LATER_CALLS = 3, 5


class Way(NamedTuple):
    block: Callable[[], AbstractContextManager[object]]
    park: Callable[[torch.nn.Module, bool], Resume]


def by_hostlink(model: torch.nn.Module, unchanged: bool) -> Resume:
    return hostlink.torch.park(model, unchanged=unchanged).resume


def by_memory_saver() -> Way:
    from torch_memory_saver import torch_memory_saver as saver

    saver.hook_mode = "torch"
    return Way(
        lambda: saver.region(enable_cpu_backup=True), lambda *_: saver.pause() or saver.resume
    )


WAYS: dict[str, Callable[[], Way]] = {
    "hostlink, stable memory": lambda: Way(hostlink.torch.stable_memory, by_hostlink),
    "hostlink, ordinary memory": lambda: Way(contextlib.nullcontext, by_hostlink),
    "torch_memory_saver": by_memory_saver,
}


def cycles(name: str, count: int) -> list[Figures]:
    """Each park's and resume's speed over the link's. Every weight changes between two cycles."""
    way, unchanged, found = WAYS[name](), count > 1, []
    twin = llama("cuda")
    with way.block():
        model = llama("meta").to_empty(device="cuda")
    model.load_state_dict(twin.state_dict())
    size, up, down = size_of(model), Link(), Link(download=True)
    pairs = list(zip(model.parameters(), twin.parameters(), strict=True))
    for _ in range(count):
        for weight, expected in pairs:
            weight.data.copy_(expected.add_(torch.randn_like(expected), alpha=1e-3))
        torch.cuda.empty_cache()
        resumes, free = [], torch.cuda.mem_get_info()[0]
        links = [statistics.median(link.speed() for _ in range(3)) * 1e9 for link in (down, up)]
        park = seconds_of(lambda: resumes.append(way.park(model, unchanged)))  # noqa: B023
        if torch.cuda.mem_get_info()[0] - free < 0.98 * size:
            raise SystemExit("A park left the GPU's memory in use.")
        resume = seconds_of(resumes[0])
        if not all(torch.equal(*each) for each in pairs):
            raise SystemExit("A resume delivered wrong bytes.")
        ratios = {"park": size / park / links[0], "resume": size / resume / links[1]}
        found.append(ratios | {"park seconds": park, "resume seconds": resume})
    return found


def cell_of(rounds: list[Figures], key: str) -> tuple[str, float]:
    ratios = sorted(each[key] for each in rounds)
    seconds, ratio = (
        statistics.median(each[f"{key} seconds"] for each in rounds),
        statistics.median(ratios),
    )
    spread = f" ({ratios[0]:.2f} to {ratios[-1]:.2f})" * (len(ratios) > 1)
    return f"{seconds * 1e3:.0f} ms, {ratio:.2f} x link{spread}", ratio


def main() -> None:
    start(in_fresh_process(torch.cuda.get_device_name))
    section("stable")
    llama("meta")  # What that imports takes seconds, and each forked process would do it again.
    for name in WAYS:
        is_peer = not name.startswith("hostlink")
        first = [in_fresh_process(cycles, name, 1)[0] for _ in range(1 if is_peer else FIRST_CALLS)]
        later = in_fresh_process(cycles, name, 1 + LATER_CALLS)[1:]
        cells = [cell_of(rounds, key) for rounds in (first, later) for key in ("park", "resume")]
        is_judged, met = "stable" in name, cells[1][1] >= 1.2 and cells[2][1] >= 1.1
        target = "first resume 1.2 x link; later park 1.1 x link" * is_judged
        report(name, " | ".join(text for text, _ in cells), target, met or not is_judged)
    finish()


if __name__ == "__main__":
    main()
