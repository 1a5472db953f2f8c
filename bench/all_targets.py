"""Measures every target beside its peers, one program after another, into a file of results."""

import argparse
import json
import re
import subprocess
import sys
import time
from collections.abc import Callable
from datetime import date
from pathlib import Path
from typing import Any

BENCH = Path(__file__).parent
Record = dict[str, Any]
# Each part takes less than ten minutes.
PARTS = {
    "copies": ["native", "eight-cores", "two-cores", "scaling", "routes", "memory", "machines"],
    "arrays": ["python", "scatter", "trees", "offload", "wrappers"],
    "files": ["tmpfs", "disk", "starting"],
    "swapping": ["stash", "stash-native", "stash-eight-cores", "stable"],
    "models": ["offloading", "real-offloading"],
    "mixtures": ["experts"],
    "tuning": ["training"],
    "checkpoints": ["saving", "saving-offloaded"],
    "frameworks": ["trainers"],
}


def row(section: str, cells: list[str], target: str = "", met: bool = True) -> Record:
    return {"section": section, "cells": cells, "target": target or None, "met": met}


def printed_rows(printed: str) -> Record:
    rows, headlines, curves, section = [], [], [], None
    for line in printed.splitlines():
        word, _, rest = line.partition(" ")
        if word == "section":
            section = rest
        elif word == "headline":
            headlines.append(json.loads(rest))
        elif word == "curve":
            curves.append(json.loads(rest))
        elif word == "|" and section:
            *cells, target, verdict = (cell.strip() for cell in line[1:-1].split("|"))
            rows.append(row(section, cells, target, verdict != "MISSED"))
    return {"rows": rows, "headlines": headlines} | ({"curves": curves} if curves else {})


def offload_rows(printed: str) -> Record:
    found = re.findall(r"(\d+) rows: identical results in (.* ms, ([\d.]+) x.*)", printed)
    return {
        "rows": [
            row("offload", [f"Batches of {size}", text], "1.15 x", float(ratio) <= 1.15)
            for size, text, ratio in found
        ]
    }


def memory_rows(printed: str) -> Record:
    def cells(each: Record) -> list[str]:
        if each["refusal"]:
            measured = each["refusal"]
        elif each["group"] == "result":
            measured = f"{each['seconds'] * 1e6:.0f} µs"
        else:
            measured = f"{each['gb_per_s']:.1f} GB/s"
        if each["host_write_seconds"]:
            measured += f"; the host writes {each['bytes'] / each['host_write_seconds'] / 1e9:.1f}"
        return [f"`{each['group']}`", f"`{each['method']}`", measured]

    return {"rows": [row("memory", cells(each)) for each in json.loads(printed)["memory"]]}


def steps_of(build: Path, disk: Path) -> dict[str, tuple[list[Any], Callable[[str], Record]]]:
    native, python = build / "bench/hostlink_targets", sys.executable
    files = [python, BENCH / "file_targets.py"]
    commands = {
        "native": [native],
        "eight-cores": [native, "eight-cores"],
        "two-cores": [native, "two-cores"],
        "scaling": [native, "sizes", "sharing", "threads"],
        "routes": [build / "bench/hostlink_routes"],
        "python": [python, BENCH / "python_targets.py"],
        "machines": [python, BENCH / "machine_targets.py"],
        "trees": [python, BENCH / "tree_targets.py"],
        "stash": [python, BENCH / "stash_targets.py"],
        "stash-native": [build / "bench/hostlink_stash"],
        "stash-eight-cores": [build / "bench/hostlink_stash", "--cpus", "8"],
        "starting": [python, BENCH / "start_targets.py"],
        "offloading": [python, BENCH / "offload_targets.py", disk],
        "real-offloading": [python, BENCH / "real_offload_targets.py"],
        "experts": [python, BENCH / "expert_targets.py"],
        "training": [python, BENCH / "training_targets.py"],
        "trainers": [python, BENCH / "trainer_targets.py"],
        "stable": [python, BENCH / "stable_targets.py"],
        "saving": [python, BENCH / "checkpoint_targets.py", disk],
        "saving-offloaded": [python, BENCH / "offloaded_save_targets.py"],
        "scatter": [python, BENCH / "scatter_targets.py"],
        "tmpfs": files,
        "disk": [*files, "--disk", disk, "--peers", "safetensors"],
        "wrappers": [python, BENCH / "wrapper_targets.py", build],
    }
    return {name: (command, printed_rows) for name, command in commands.items()} | {
        "offload": ([python, BENCH / "../examples/offload_layers.py"], offload_rows),
        "memory": ([build / "hostlink", "bench", "--json", "--max-size", "128M"], memory_rows),
    }


def run(command: list[Any]) -> tuple[str, bool]:
    """What it printed, and whether it succeeded."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child:
        printed = ""
        for line in child.stdout:
            print(line, end="", flush=True)
            printed += line
    return printed, child.returncode == 0


def machine_of(build: Path) -> Record:
    info = json.loads(
        subprocess.check_output([build / "hostlink", "info", "--json", "--device", "0"])
    )
    host = {name: info["host"][name] for name in ("cpu", "cpus", "huge_pages")}
    return {"gpu": info["gpus"][0]["name"]} | host


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="a build folder, with tests")
    parser.add_argument("--commit", required=True, help="the commit that was built")
    parser.add_argument("--json", type=Path, default=BENCH / "results.json", help="to update")
    parser.add_argument("--disk", type=Path, default=Path(), help="a folder with 9 GiB free")
    choices = [*PARTS, *(step for part in PARTS.values() for step in part)]
    parser.add_argument("--only", nargs="+", choices=choices, default=list(PARTS))
    arguments = parser.parse_args()
    steps = steps_of(arguments.build, arguments.disk)
    results = json.loads(arguments.json.read_text())
    origin = {"commit": arguments.commit, "machine": machine_of(arguments.build)}
    failed = []
    for name in (step for each in arguments.only for step in PARTS.get(each, [each])):
        (command, parse), begin = steps[name], time.monotonic()
        printed, succeeded = run(command)
        # A program that misses a target still runs to its end.
        if not succeeded and not printed.endswith("\nend\n"):
            failed.append(name)
            continue
        when = {"date": str(date.today()), "seconds": round(time.monotonic() - begin)}
        results["steps"][name] = origin | when | parse(printed)
        arguments.json.write_text(json.dumps(results, indent=1, ensure_ascii=False) + "\n")
    if failed:
        print(
            f"These did not finish, and keep their results: {', '.join(failed)}.", file=sys.stderr
        )
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
