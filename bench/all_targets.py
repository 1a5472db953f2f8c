"""Measures every target beside its peers, one program after another, and writes JSON."""

import argparse
import json
import re
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

BENCH = Path(__file__).parent
Record = dict[str, Any]


def row(section: str, cells: list[str], target: str = "", met: bool = True) -> Record:
    return {"section": section, "cells": cells, "target": target or None, "met": met}


def printed_rows(printed: str) -> Record:
    rows, headlines, section = [], [], None
    for line in printed.splitlines():
        word, _, rest = line.partition(" ")
        if word == "section":
            section = rest
        elif word == "headline":
            headlines.append(json.loads(rest))
        elif word == "|" and section:
            *cells, target, verdict = (cell.strip() for cell in line[1:-1].split("|"))
            rows.append(row(section, cells, target, verdict != "MISSED"))
    return {"rows": rows, "headlines": headlines}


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
    files = [python, BENCH / "file_targets.py", disk]
    commands = {
        "native": [native],
        "eight-cores": [native, "eight-cores"],
        "two-cores": [native, "two-cores"],
        "scaling": [native, "sizes", "sharing", "threads"],
        "python": [python, BENCH / "python_targets.py"],
        "machines": [python, BENCH / "machine_targets.py"],
        "trees": [python, BENCH / "tree_targets.py"],
        "stash": [python, BENCH / "stash_targets.py"],
        "stash-native": [build / "bench/hostlink_stash"],
        "stash-eight-cores": [build / "bench/hostlink_stash", "--cpus", "8"],
        "starting": [python, BENCH / "start_targets.py"],
        "offloading": [python, BENCH / "offload_targets.py", disk],
        "saving": [python, BENCH / "checkpoint_targets.py", disk],
        "scatter": [python, BENCH / "scatter_targets.py"],
        "tmpfs": [*files, "--only", "tmpfs"],
        "disk": [*files, "--only", "cache", "disk", "save", "--peers", "safetensors"],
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


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="a build folder, with tests")
    parser.add_argument("--json", type=Path, required=True, help="where to write the results")
    parser.add_argument("--disk", type=Path, default=Path(), help="a folder with 9 GiB free")
    parser.add_argument("--only", nargs="+", help="these steps, keeping the file's others")
    arguments = parser.parse_args()
    steps = steps_of(arguments.build, arguments.disk)
    if unknown := set(arguments.only or ()) - set(steps):
        parser.error(f"no step is named {', '.join(unknown)}; there are {', '.join(steps)}")

    results: Record = {"schema_version": 1, "steps": {}}
    if arguments.only and arguments.json.exists():
        results = json.loads(arguments.json.read_text())
    info = [arguments.build / "hostlink", "info", "--json", "--device", "0"]
    results["machine"] = json.loads(subprocess.check_output(info))
    failed = []
    for name in arguments.only or steps:
        command, parse = steps[name]
        printed, succeeded = run(command)
        step = parse(printed) if printed else {"rows": []}
        # A program that misses a target still runs to its end.
        step["complete"] = succeeded or printed.endswith("\nend\n")
        failed += [] if step["complete"] else [name]
        results["steps"][name] = step
        arguments.json.write_text(json.dumps(results, indent=1, ensure_ascii=False) + "\n")
    if failed:
        print(f"These did not finish: {', '.join(failed)}.", file=sys.stderr)
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
