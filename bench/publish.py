"""Writes the results of all_targets.py into the manual: its data files, tables and charts."""

import argparse
import csv
import io
import json
import re
import sys
from pathlib import Path

from chart import chart_of, curves_of
from tables import Record, Table, tables_of

BENCH = Path(__file__).parent
# An excerpt follows a comment that names its data file. Its header chooses the columns, and the
# first cell of each line chooses a row.
EXCERPT = re.compile(r"(<!-- from (.*)\.csv -->\n(\|.*\n)\|.*\n)((?:\|.*\n)*)")


def cells_of(line: str) -> list[str]:
    return [cell.strip() for cell in line.strip().split("|")[1:-1]]


def with_results(page: str, tables: dict[str, Table]) -> str:
    def filled(excerpt: re.Match[str]) -> str:
        head, name, header, lines = excerpt.groups()
        if name not in tables:
            raise ValueError(f"There are no results for {name}.")
        columns = cells_of(header)
        if unknown := [each for each in columns if each not in tables[name][0]]:
            raise ValueError(f"The table {name} has no column {unknown[0]}.")
        for key in (cells_of(line)[0] for line in lines.splitlines()):
            found = [row for row in tables[name] if row[columns[0]] == key]
            if len(found) != 1:
                raise ValueError(f"The table {name} has {len(found)} rows called {key}.")
            head += f"| {' | '.join(found[0][each] for each in columns)} |\n"
        return head

    return EXCERPT.sub(filled, page)


def csv_of(table: Table) -> str:
    writer = csv.DictWriter(text := io.StringIO(), list(table[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows(table)
    return text.getvalue()


def files_of(results: Record, page: str) -> dict[str, str]:
    """What the results make of the manual, by paths within it."""
    tables, steps = tables_of(results), results["steps"].items()
    files = {"performance.md": with_results(page, tables), "speed.svg": chart_of(results)}
    files |= {f"measurements/{name}.csv": csv_of(table) for name, table in tables.items()}
    return files | {f"{name}.svg": curves_of(step) for name, step in steps if "curves" in step}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", type=Path, default=BENCH / "results.json")
    parser.add_argument("--docs", type=Path, default=BENCH.parent / "docs")
    arguments = parser.parse_args()
    results = json.loads(arguments.json.read_text())
    try:
        files = files_of(results, (arguments.docs / "performance.md").read_text())
    except ValueError as failure:
        sys.exit(str(failure))
    for path, text in files.items():
        (arguments.docs / path).write_text(text)
    for row in (row for step in results["steps"].values() for row in step["rows"]):
        if not row["met"]:
            print(f"Misses {row['target']}: {'; '.join(row['cells'][:2])}")


if __name__ == "__main__":
    main()
