"""Writes the results of all_targets.py into docs/performance.md and the README's chart."""

import argparse
import json
import re
import sys
from pathlib import Path
from typing import Any

from chart import chart_of, curves_of

Record = dict[str, Any]
BENCH = Path(__file__).parent
TIMES = "\N{MULTIPLICATION SIGN}"
# A table follows a comment that names its sections. It keeps its header, and gets new rows.
TABLE = re.compile(r"(<!-- rows: (.*) -->\n(\|.*\n)\|.*\n)(?:\|.*\n)*")


def line_of(cells: list[str], header: str) -> str:
    if len(cells) != header.count("|") - 1:
        raise ValueError(f"The row {cells} does not fit the table {header.strip()}")
    return re.sub(r"(?<=\d) x\b", f" {TIMES}", f"| {' | '.join(cells)} |\n")


def origin_of(name: str, step: Record) -> Record:
    machine = step["machine"]
    host = f"{machine['cpu']}, {machine['cpus']} CPUs, huge pages `{machine['huge_pages']}`"
    cells = [f"`{name}`", step["date"], step["commit"], machine["gpu"], host]
    return {"section": "runs", "cells": cells}


def with_results(page: str, results: Record) -> str:
    rows = [row for step in results["steps"].values() for row in step["rows"]]
    rows += [origin_of(*each) for each in sorted(results["steps"].items())]
    measured = {row["section"] for row in rows}
    shown = {name for table in TABLE.finditer(page) for name in table[2].split()}
    if homeless := measured - shown:
        raise ValueError(f"The page has no table for {', '.join(sorted(homeless))}.")
    if unmeasured := shown - measured:
        raise ValueError(f"There are no results for {', '.join(sorted(unmeasured))}.")

    def filled(table: re.Match[str]) -> str:
        found = [row for name in table[2].split() for row in rows if row["section"] == name]
        return table[1] + "".join(line_of(row["cells"], table[3]) for row in found)

    return TABLE.sub(filled, page)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", type=Path, default=BENCH / "results.json")
    parser.add_argument("--docs", type=Path, default=BENCH.parent / "docs")
    arguments = parser.parse_args()
    results = json.loads(arguments.json.read_text())
    page = arguments.docs / "performance.md"
    try:
        text, chart = with_results(page.read_text(), results), chart_of(results)
    except ValueError as failure:
        sys.exit(str(failure))
    page.write_text(text)
    (arguments.docs / "speed.svg").write_text(chart)
    for name, step in results["steps"].items():
        if "curves" in step:
            (arguments.docs / f"{name}.svg").write_text(curves_of(step))
    for row in (row for step in results["steps"].values() for row in step["rows"]):
        if not row["met"]:
            print(f"Misses {row['target']}: {'; '.join(row['cells'][:2])}")


if __name__ == "__main__":
    main()
