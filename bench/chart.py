"""Draws the README's chart, and that of a mixture's speed against its budget."""

import html
import math
from typing import Any

# In the order of the groups, which is that of the README's jobs.
JOBS = ("Start", "Swap", "Offload", "Train", "Checkpoint", "Copy")
COLOURS = {"hostlink": "#1a7f37", "The best peer": "#0969da", "The usual call": "#8c959f"}
LEFT, LONGEST, RIGHT, TOP, BAR, GAP = 330, 340, 170, 44, 15, 12


def text(x: int, y: int, words: str, more: str = "") -> str:
    return f'<text x="{x}" y="{y}"{more}>{html.escape(words.replace("`", ""))}</text>'


def box(x: int, y: int, width: int, height: int, colour: str) -> str:
    return f'<rect x="{x}" y="{y}" width="{width}" height="{height}" fill="{colour}"/>'


def chart_of(results: dict[str, Any]) -> str:
    steps = [step for step in results["steps"].values() if step.get("headlines")]
    groups = [each for step in steps for each in step["headlines"]]
    groups.sort(key=lambda each: (JOBS.index(each["work"].partition(":")[0]), each["work"]))
    groups = [{"unit": "GB/s"} | each for each in groups]
    pitch = len(COLOURS) * (BAR + 1) + GAP
    width, height = LEFT + LONGEST + RIGHT, TOP + pitch * len(groups)
    cards = " and ".join(sorted({step["machine"]["gpu"] for step in steps}))
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        'font-family="sans-serif" font-size="13">',
        box(0, 0, width, height, "white"),
        text(10, 24, cards, ' font-weight="bold"'),
    ]
    for place, (label, colour) in enumerate(COLOURS.items()):
        x = LEFT + 130 * place
        parts += [box(x, 13, 12, 12, colour), text(x + 18, 24, label)]
    for index, each in enumerate(groups):
        y = TOP + pitch * index
        parts.append(text(10, y + 28, each["work"]))
        alike = [other for other in groups if other["unit"] == each["unit"]]
        scale = LONGEST / max(speed for other in alike for _, speed in other["bars"])
        for (name, speed), colour in zip(each["bars"], COLOURS.values(), strict=False):
            length = round(speed * scale)
            label = f"{speed:.1f}" + (f" {each['unit']}" if name == "hostlink" else f", {name}")
            parts += [box(LEFT, y, length, BAR, colour), text(LEFT + length + 6, y + 12, label)]
            y += BAR + 1
    return "\n".join([*parts, "</svg>\n"])


def curves_of(step: dict[str, Any]) -> str:
    """Tokens a second, on a scale of powers of ten, against the budget."""
    left, right, top, bottom = 60, 560, TOP, 340
    budgets, speeds = zip(*(at for each in step["curves"] for at in each["points"]), strict=True)
    low, high = math.floor(math.log10(min(speeds))), math.floor(math.log10(max(speeds))) + 1

    def place(budget: float, speed: float) -> tuple[int, int]:
        up = (math.log10(speed) - low) / (high - low)
        return round(left + (right - left) * budget / max(budgets)), round(
            bottom - (bottom - top) * up
        )

    parts = [
        '<svg xmlns="http://www.w3.org/2000/svg" width="680" height="390" '
        'font-family="sans-serif" font-size="13">',
        box(0, 0, 680, 390, "white"),
        text(10, 24, f"Tokens a second, {step['machine']['gpu']}", ' font-weight="bold"'),
        text((left + right) // 2, bottom + 40, "Budget in GiB", ' text-anchor="middle"'),
    ]
    for speed in (10**power for power in range(low, high + 1)):
        _, y = place(0, speed)
        parts.append(box(left, y, right - left, 1, "#d0d7de"))
        parts.append(text(left - 6, y + 4, f"{speed:,}", ' text-anchor="end"'))
    for budget in sorted(set(budgets)):
        x, y = place(budget, 10**low)
        parts.append(text(x, y + 18, f"{budget:.1f}", ' text-anchor="middle"'))
    for each, colour in zip(step["curves"], COLOURS.values(), strict=False):
        places = [place(*at) for at in each["points"]]
        line = " ".join(f"{x},{y}" for x, y in places)
        parts.append(f'<polyline points="{line}" fill="none" stroke="{colour}" stroke-width="2"/>')
        parts.append(text(right + 8, places[-1][1] + 4, each["name"], f' fill="{colour}"'))
    return "\n".join([*parts, "</svg>\n"])
