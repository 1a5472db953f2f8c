"""Writes the results of all_targets.py into docs/performance.md and the README's chart."""

import argparse
import html
import json
import re
import sys
from pathlib import Path
from typing import Any

Record = dict[str, Any]
TIMES = "\N{MULTIPLICATION SIGN}"
# A table follows a comment that names its sections. It keeps its header, and gets new rows.
TABLE = re.compile(r"(<!-- rows: (.*) -->\n(\|.*\n)\|.*\n)(?:\|.*\n)*")
MACHINE = re.compile(r"(<!-- machine -->\n)(?:.+\n)*")


def line_of(row: Record, header: str) -> str:
    cells = list(row["cells"])
    if "| Target |" in header:
        cells.append((row["target"] or "") + ("" if row["met"] else ": **missed**"))
    return re.sub(r"(?<=\d) x\b", f" {TIMES}", f"| {' | '.join(cells)} |\n")


def with_results(page: str, results: Record) -> str:
    rows = [row for step in results["steps"].values() for row in step["rows"]]
    if homeless := {row["section"] for row in rows} - {
        name for table in TABLE.finditer(page) for name in table[2].split()
    }:
        raise ValueError(f"The page has no table for {', '.join(sorted(homeless))}.")

    def filled(table: re.Match[str]) -> str:
        lines = []
        for name in table[2].split():
            found = [line_of(row, table[3]) for row in rows if row["section"] == name]
            if not found:
                raise ValueError(f"The results have no section {name}.")
            lines += found
        return table[1] + "".join(lines)

    host, gpu = results["machine"]["host"], results["machine"]["gpus"][0]
    machine = (
        f"Measured on an {gpu['name']}, with {host['cpus']} CPUs of an {host['cpu']},\n"
        f"huge pages in `{host['huge_pages']}` mode, and hostlink's default settings.\n"
    )
    return MACHINE.sub(lambda found: found[1] + machine, TABLE.sub(filled, page))


def chart_of(results: Record) -> str:
    bars = [each for step in results["steps"].values() for each in step.get("headlines", ())]
    left, longest, top, step = 360, 380, 44, 44
    scale = longest / max(speed for each in bars for speed in each["gb_per_s"].values())
    colours = {"usual": "#8c959f", "hostlink": "#1a7f37"}
    card = html.escape(results["machine"]["gpus"][0]["name"])
    width, height = left + longest + 50, top + step * len(bars)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        'font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="10" y="24" font-weight="bold">GB/s from ordinary memory, {card}</text>',
    ]
    for place, (name, label) in enumerate(
        {"usual": "The usual call", "hostlink": "hostlink"}.items()
    ):
        x = left + 130 * place
        parts.append(f'<rect x="{x}" y="13" width="12" height="12" fill="{colours[name]}"/>')
        parts.append(f'<text x="{x + 18}" y="24">{label}</text>')
    for index, each in enumerate(bars):
        y = top + step * index
        parts.append(f'<text x="10" y="{y + 20}">{html.escape(each["work"])}</text>')
        for place, (name, colour) in enumerate(colours.items()):
            speed, at = each["gb_per_s"][name], y + 17 * place
            length = round(speed * scale)
            parts.append(
                f'<rect x="{left}" y="{at}" width="{length}" height="15" fill="{colour}"/>'
            )
            parts.append(f'<text x="{left + length + 6}" y="{at + 12}">{speed:.1f}</text>')
    return "\n".join([*parts, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("--docs", type=Path, default=Path(__file__).parents[1] / "docs")
    arguments = parser.parse_args()
    results = json.loads(arguments.results.read_text())
    if unfinished := [name for name, step in results["steps"].items() if not step["complete"]]:
        sys.exit(f"These steps did not finish: {', '.join(unfinished)}.")
    page = arguments.docs / "performance.md"
    try:
        text, chart = with_results(page.read_text(), results), chart_of(results)
    except ValueError as failure:
        sys.exit(str(failure))
    page.write_text(text)
    (arguments.docs / "speed.svg").write_text(chart)


if __name__ == "__main__":
    main()
