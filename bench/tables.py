"""Lays the results of all_targets.py out as tables, each of which is a data file of the manual."""

import re
from typing import Any

Record = dict[str, Any]
Table = list[dict[str, str]]
"""Rows, each with its cells by the names of their columns."""

TIMES = "\N{MULTIPLICATION SIGN}"
PLAIN = "Work | Measured"
BESIDE_PEERS = "Work | hostlink | The usual call | The best peer"
ROUTES = "Block | Chosen | Kernel | Copy engine | Packed by workers | As segments | Loop"
ROUTES += " | Batch call | Packing first"
# Each table's columns, and the sections of the benchmarks' output that fill it.
LAYOUTS = {
    "starting": (BESIDE_PEERS, "starting"),
    "loading": ("Work | First call | Later calls", "loads_from_tmpfs loads_from_disk"),
    "files": (PLAIN, "files_on_tmpfs files_on_disk"),
    "swapping": (PLAIN, "restore restore_native restore_on_fewer_cpus park"),
    "stable-memory": ("Way | First park | First resume | A later park | A later resume", "stable"),
    "codec": ("Type | Packed size | Measuring | Packing | Unpacking", "codec"),
    "offloading": (PLAIN, "offloading real_offloading"),
    "experts": (PLAIN, "experts"),
    "training": (PLAIN, "offloaded_training"),
    "saving": (PLAIN, "saving"),
    "saving-offloaded": ("Call | Speed | GPU memory | RAM", "saving_offloaded"),
    "trainers": (PLAIN, "trainers"),
    "copies": (PLAIN, "large eight-cores two-cores medium small enqueueing pinning"),
    "copies-by-size": (
        "Size | Upload | CUDA's upload | Pinned upload | Download | CUDA's download"
        " | Pinned download",
        "sizes",
    ),
    "copies-by-workers": ("Workers | Upload | Download", "threads"),
    "copies-under-load": (PLAIN, "sharing lesser-machines"),
    "resources": (PLAIN, "start-up footprint"),
    "python": (BESIDE_PEERS, "python trees"),
    "rows": (BESIDE_PEERS, "scattered_blocks gathered_rows half_the_columns conversions"),
    "views": (PLAIN, "views"),
    "routes-of-rows": (ROUTES, "routes_of_rows"),
    "routes-of-columns": (ROUTES, "routes_of_columns"),
    "routes-beside-products": (PLAIN, "beside_matrix_products"),
    "pipelines": (PLAIN, "pipelines offload"),
    "managed-memory": (PLAIN, "managed"),
    "kinds-of-memory": ("Group | Method | Measured", "memory"),
    "unmodified-programs": (PLAIN, "frameworks unreached static prediction training"),
}


def row_of(columns: str, row: Record, step: str, gpu: str) -> dict[str, str]:
    names = columns.split(" | ")
    if len(row["cells"]) != len(names):
        raise ValueError(f"The row {row['cells']} does not fit the columns {columns}.")
    cells = dict(zip(names, row["cells"], strict=True))
    cells["Target"] = row["target"] or ""
    cells["Met"] = "" if not row["target"] else "yes" if row["met"] else "no"
    cells = {name: re.sub(r"(?<=\d) x\b", f" {TIMES}", cell) for name, cell in cells.items()}
    return cells | {"GPU": gpu.removeprefix("NVIDIA ").split()[0], "Step": step}


def run_of(name: str, step: Record) -> dict[str, str]:
    machine = step["machine"]
    origin = {"Step": name, "Date": step["date"], "Commit": step["commit"], "GPU": machine["gpu"]}
    host = {"CPU": machine["cpu"], "CPUs": str(machine["cpus"])}
    return origin | host | {"Huge pages": machine["huge_pages"]}


def tables_of(results: Record) -> dict[str, Table]:
    """The tables that have been measured, and `runs`, which traces their steps."""
    steps, by_section = sorted(results["steps"].items()), {}
    for name, step in steps:
        for row in step["rows"]:
            by_section.setdefault(row["section"], []).append((row, name, step["machine"]["gpu"]))
    tables = {
        name: [
            row_of(columns, *each)
            for section in sections.split()
            for each in by_section.pop(section, [])
        ]
        for name, (columns, sections) in LAYOUTS.items()
    }
    if by_section:
        raise ValueError(f"There is no table for {', '.join(sorted(by_section))}.")
    tables["runs"] = [run_of(*each) for each in steps]
    return {name: rows for name, rows in tables.items() if rows}
