"""The lines that a benchmark prints, which people and all_targets.py both read."""

import json
import sys

_missed = False


def start(title: str) -> None:
    print(f"{title}\n\n| Work | Measured | Target | |\n|---|---|---|---|")


def section(name: str) -> None:
    print(f"section {name}")


def report(work: str, measured: str, target: str = "", met: bool = True) -> None:
    global _missed
    _missed = _missed or not met
    verdict = "" if not target else "met" if met else "MISSED"
    print(f"| {work} | {measured} | {target} | {verdict} |", flush=True)


def headline(work: str, size: int, seconds: float, usual_seconds: float) -> None:
    """A pair of bars in the README's chart."""
    speeds = {"hostlink": size / seconds / 1e9, "usual": size / usual_seconds / 1e9}
    print("headline", json.dumps({"work": work, "gb_per_s": speeds}))


def finish() -> None:
    print("end")
    sys.exit(_missed)
