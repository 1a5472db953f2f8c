"""The lines that a benchmark prints, which people and all_targets.py both read.

Each is flushed at once, or a forked child would print it again.
"""

import json
import sys
from typing import Any

Row = tuple[Any, ...]
"""The arguments of `report`. A child process returns them, so that its misses count."""
Bar = tuple[str, float]
"""The name of another way, and its speed."""

_missed = False


def start(title: str) -> None:
    print(f"{title}\n\n| Work | Measured | Target | |\n|---|---|---|---|", flush=True)


def section(name: str) -> None:
    print(f"section {name}", flush=True)


def report(work: str, measured: str, target: str = "", met: bool = True) -> None:
    global _missed
    _missed = _missed or not met
    verdict = "" if not target else "met" if met else "MISSED"
    print(f"| {work} | {measured} | {target} | {verdict} |", flush=True)


def headline(work: str, mine: float, usual: Bar | None, peer: Bar, unit: str | None = None) -> None:
    """A group of bars in the README's chart, in GB/s unless it has a unit. More is better."""
    group = {"work": work, "bars": [("hostlink", mine), peer] + ([usual] if usual else [])}
    print("headline", json.dumps(group | ({"unit": unit} if unit else {})), flush=True)


def curve(name: str, points: list[tuple[float, float]]) -> None:
    """A line in the chart of a mixture's tokens a second, against its budget in GiB."""
    print("curve", json.dumps({"name": name, "points": points}), flush=True)


def finish() -> None:
    print("end")
    sys.exit(_missed)
