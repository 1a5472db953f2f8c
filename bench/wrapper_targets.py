"""Measures unmodified programs with and without `hostlink run` and `hostlink trace`.

Usage: wrapper_targets.py BUILD_FOLDER [SECTION...]
It runs itself as the unmodified program, which never imports hostlink.
"""

import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from reporting import finish, report, section, start

GIB = 2**30


def median_seconds(action: Callable[[], Any], check: Callable[[Any], None]) -> float:
    seconds = []
    for _ in range(4):
        begin = time.perf_counter()
        result = action()
        seconds.append(time.perf_counter() - begin)
        check(result)
        del result
    return statistics.median(seconds[1:])


def copy_a_gibibyte(name: str) -> dict[str, float]:
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    np._core.multiarray._set_madvise_hugepage(False)  # Ordinary pages, as most programs have.
    x = np.random.default_rng(0).integers(0, 2**31, GIB // 4, np.int32)
    np._core.multiarray._set_madvise_hugepage(True)
    ways: dict[str, Callable[[], Any]]
    if name == "torch":
        import torch

        tensor = torch.from_numpy(x)
        g = tensor.cuda()
        ways = {".cuda()": lambda: (tensor.cuda(), torch.cuda.synchronize())[0], ".cpu()": g.cpu}
    elif name == "cupy":
        import cupy

        g, other = cupy.asarray(x), cupy.empty_like(x)
        wait = cupy.cuda.Device().synchronize
        ways = {
            "asarray": lambda: (cupy.asarray(x), wait())[0],
            "set": lambda: (other.set(x), wait(), other)[2],
            "get": g.get,
        }
    else:
        import jax

        g = jax.device_put(x)
        ways = {
            "device_put": lambda: jax.device_put(x).block_until_ready(),
            "np.asarray": lambda: np.asarray(g + 0),
        }

    def check(result: Any) -> None:
        on_host = isinstance(result, np.ndarray) or getattr(result, "is_cpu", False)
        if not (np.array_equal(result, x) if on_host else bool((result == g).all())):
            raise RuntimeError("A byte arrived wrong.")

    return {call: median_seconds(action, check) for call, action in ways.items()}


def train() -> None:
    """A small transformer, whose many short kernels make tracing cost the most.

    For each batch size on the standard input, it prints the mean time of 20 steps.
    """
    import torch

    torch.manual_seed(0)
    layer = torch.nn.TransformerEncoderLayer(512, 8, batch_first=True)
    model = torch.nn.TransformerEncoder(layer, 6).cuda()
    optimizer = torch.optim.AdamW(model.parameters())
    for rows in sys.stdin:
        batch = torch.randn(int(rows), 128, 512).pin_memory()
        begin = time.perf_counter()
        for _ in range(20):
            optimizer.zero_grad()
            loss = model(batch.cuda(non_blocking=True)).square().mean()
            loss.backward()
            optimizer.step()
            loss.item()
        print((time.perf_counter() - begin) / 20, flush=True)


def step_seconds(trainer: subprocess.Popen[str], rows: int) -> float:
    print(rows, file=trainer.stdin, flush=True)
    return float(trainer.stdout.readline())


class Wrappers:
    def __init__(self, build: Path) -> None:
        self.build = build

    def run(self, wrapper: str | None, *command: Any) -> tuple[str, Any]:
        """What the command prints, and the wrapper's report."""
        with tempfile.NamedTemporaryFile() as file:
            before = [self.build / "hostlink", wrapper, "--json", "-o", file.name, "--"]
            arguments = [str(each) for each in (*(before if wrapper else ()), *command)]
            printed = subprocess.run(
                arguments, check=True, stdout=subprocess.PIPE, text=True
            ).stdout
            return printed, json.load(file) if wrapper else None

    def own(self, wrapper: str | None, work: str) -> tuple[dict[str, float], Any]:
        printed, seen = self.run(wrapper, sys.executable, __file__, "--as-program", work)
        return json.loads(printed), seen

    def frameworks(self) -> None:
        for name in ("torch", "cupy", "jax"):
            (plain, _), (rerouted, seen) = self.own(None, name), self.own("run", name)
            for call, seconds in plain.items():
                ratio = seconds / rerouted[call]
                report(
                    f"{name} {call}, 1 GiB, under run",
                    f"{GIB / rerouted[call] / 1e9:.1f} GB/s against {GIB / seconds / 1e9:.1f}, "
                    f"{ratio:.1f} x",
                    "5 x" if name == "torch" else "",
                    ratio >= 5 or name != "torch",
                )
            pinned = seen["passed"]["not_pageable"]["bytes"]
            report(
                f"{name}: what run saw",
                f"{seen['handled']['bytes'] / GIB:.1f} GiB handled, "
                f"{pinned / GIB:.1f} not pageable",
            )

    def unreached(self) -> None:
        """Where the time goes in the calls that gain nothing."""
        for name, direction, memory, call in (
            ("cupy", "upload", "pinned", "asarray"),
            ("jax", "download", "pageable", "np.asarray"),
        ):
            seconds, seen = self.own("trace", name)
            for each in seen["copies"]:
                if (each["direction"], each["memory"], each["below_bytes"]) == (
                    direction,
                    memory,
                    None,
                ):
                    report(
                        f"{name}: {direction}s with {memory} memory, by trace",
                        f"{each['seconds'] / each['bytes'] * GIB:.3f} s a GiB; "
                        f"{call} takes {seconds[call]:.3f}",
                    )

    def static(self) -> None:
        def seconds(wrapper: str | None, *arguments: Any) -> float:
            return float(
                self.run(wrapper, self.build / "programs/unmodified", "time", *arguments)[0]
            )

        plain, rerouted = (seconds(wrapper, "pageable", GIB, 3) for wrapper in (None, "run"))
        report(
            "A static runtime, 1 GiB up and down",
            f"{6 * GIB / rerouted / 1e9:.1f} GB/s against {6 * GIB / plain / 1e9:.1f}, "
            f"{plain / rerouted:.1f} x",
        )
        for kind, size, count in (("pageable", 1024, 20_000), ("pinned", 4 * 2**20, 1500)):
            ratio = statistics.median(
                seconds("run", kind, size, count) / seconds(None, kind, size, count)
                for _ in range(5)
            )
            report(
                f"Only {kind} copies of {size} B, under run",
                f"{ratio:.3f} x the time",
                "1.03 x",
                ratio < 1.03,
            )

    def prediction(self) -> None:
        program = (self.build / "programs/planted", "pageable_copies")

        def seconds(wrapper: str | None) -> float:
            return float(self.run(wrapper, *program)[0].split()[2])

        def saving() -> float:
            return float(self.run("trace", *program)[1]["findings"][0]["saving_seconds"])

        # In turns, since the speed of CUDA's pageable copies differs between processes.
        rounds = [(saving(), seconds(None), seconds("run")) for _ in range(5)]
        predicted, plain, rerouted = (statistics.median(each) for each in zip(*rounds, strict=True))
        error = predicted / (plain - rerouted) - 1
        report(
            "The saving that trace predicts",
            f"{predicted:.3f} s; run saves {plain - rerouted:.3f}, {error:+.0%}",
            "within 30%",
            abs(error) < 0.3,
        )

    def training(self) -> None:
        alone = [sys.executable, __file__, "--as-trainer"]
        under_trace = [self.build / "hostlink", "trace", "-o", os.devnull, "--", *alone]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with contextlib.ExitStack() as stack:
            # Three processes of each kind take short turns, since a shared CPU's speed drifts.
            trainers = [
                stack.enter_context(subprocess.Popen(command, **pipes))
                for command in [alone, under_trace] * 3
            ]
            for rows, rounds in ((4, 15), (128, 2)):
                for each in trainers:
                    step_seconds(each, rows)
                turns = [step_seconds(each, rows) for each in trainers * rounds]
                plain, traced = (statistics.median(turns[side::2]) for side in (0, 1))
                report(
                    f"A training step under trace, batches of {rows}",
                    f"{traced * 1e3:.2f} ms against {plain * 1e3:.2f}, {traced / plain:.3f} x",
                    "1.1 x",
                    traced / plain < 1.1,
                )


def main() -> None:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    if sys.argv[1] == "--as-program":
        print(json.dumps(copy_a_gibibyte(sys.argv[2])))
        return
    if sys.argv[1] == "--as-trainer":
        train()
        return
    wrappers = Wrappers(Path(sys.argv[1]))
    start("hostlink run and hostlink trace")
    for name in sys.argv[2:] or ("frameworks", "unreached", "static", "prediction", "training"):
        section(name)
        getattr(wrappers, name)()
    finish()


if __name__ == "__main__":
    main()
