"""Measures pageable copies on lesser machines, each played by a process of its own."""

import json
import os
import statistics
import subprocess
import sys
from collections.abc import Callable
from typing import Any

from reporting import finish, report, section, start

SIZE = 256 << 20
ROUNDS = 15
CPUS = sorted(os.sched_getaffinity(0))
MACHINES: dict[str, tuple[int, dict[str, str]]] = {
    "1 CPU": (1, {}),
    "2 CPUs": (2, {}),
    "4 CPUs": (4, {}),
    "Every CPU": (len(CPUS), {}),
    "`OMP_PROC_BIND=true`": (len(CPUS), {"OMP_PROC_BIND": "true"}),
    "No stream memory operations": (len(CPUS), {"HOSTLINK_WITHOUT": "stream_memory_operations"}),
}


def speeds_here() -> dict[str, list[float]]:
    """In GB/s for each direction: hostlink's, and PyTorch's. The imports see the narrowed CPUs."""
    import torch
    from python_harness import seconds_of

    import hostlink

    hosts = [torch.randint(256, (SIZE,), dtype=torch.uint8) for _ in range(2)]
    sources = [each.cuda() for each in hosts]
    device = torch.empty_like(sources[0])

    def seconds(copy: Callable[[Any, Any], Any], upload: bool, turn: int) -> float:
        host, expected = hosts[turn], sources[turn]
        dst, src = (device, host) if upload else (host, expected)
        dst[::4096] = 0
        taken = seconds_of(lambda: copy(dst, src))
        if not torch.equal(dst.cuda(), expected):
            raise SystemExit("A copy delivered wrong bytes.")
        return taken

    def speeds(upload: bool) -> list[float]:
        ways = (hostlink.copy, torch.Tensor.copy_)
        # Each way has each array equally often.
        rounds = [
            [seconds(way, upload, (turn + place) % 2) for place, way in enumerate(ways)]
            for turn in range(1 + ROUNDS)
        ]
        return [SIZE / statistics.median(each) / 1e9 for each in zip(*rounds[1:], strict=True)]

    return {"Upload": speeds(True), "Download": speeds(False)}


def main() -> None:
    start("256 MiB of pageable memory")
    section("lesser-machines")
    for name, (cpus, variables) in MACHINES.items():
        printed = subprocess.check_output(
            [sys.executable, __file__, str(cpus)], env=os.environ | variables
        )
        for way, (ours, usual) in json.loads(printed).items():
            text = f"{ours:.1f} GB/s, {ours / usual:.2f} x PyTorch's {usual:.1f}"
            report(f"{name}: {way.lower()}", text, "1 x", ours >= usual)
    finish()


if __name__ == "__main__":
    if sys.argv[1:]:
        os.sched_setaffinity(0, CPUS[: int(sys.argv[1])])
        print(json.dumps(speeds_here()))
    else:
        main()
