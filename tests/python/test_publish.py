"""The way from what the benchmarks print to the tables and the chart."""

import importlib
import json
from xml.etree import ElementTree

import pytest
from support import ROOT

PAGE = """<!-- rows: b a -->
| Work | Measured |
|---|---|
| stale | 1 |

Kept.

<!-- rows: runs -->
| Step | Date | Commit | GPU | Host |
|---|---|---|---|---|
"""
COMMITTED = json.loads((ROOT / "bench/results.json").read_text())
MACHINE = {"gpu": "X1", "cpus": 4, "cpu": "Chip", "huge_pages": "never"}


@pytest.fixture
def bench(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "bench")
    return importlib.import_module


@pytest.fixture
def results(bench, capsys):
    reporting = bench("reporting")
    reporting.start("A GPU")
    reporting.section("a")
    reporting.report("Up", "0.5 x link", "0.9 x link", False)
    reporting.headline("Copy: up & down", 20, ("`plain`", 5), ("rival", 10))
    reporting.section("b")
    reporting.report("Down", "3 ms")
    reporting.curve("One & only", [(2, 10), (4, 100), (8, 900)])
    step = bench("all_targets").printed_rows(capsys.readouterr().out)
    return {"steps": {"only": step | {"commit": "abc", "date": "today", "machine": MACHINE}}}


def test_rows_replace_a_tables_own_and_their_run_is_named(bench, results):
    page = bench("publish").with_results(PAGE, results)
    assert "|---|\n| Down | 3 ms |\n| Up | 0.5 \N{MULTIPLICATION SIGN} link |\n\nKept.\n" in page
    assert page.endswith("| `only` | today | abc | X1 | Chip, 4 CPUs, huge pages `never` |\n")
    assert bench("publish").with_results(page, results) == page


def test_the_results_keep_each_target_and_whether_it_was_met(results):
    verdicts = [(row["target"], row["met"]) for row in results["steps"]["only"]["rows"]]
    assert verdicts == [("0.9 x link", False), (None, True)]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("b a", "a", "no table for b"),
        ("b a", "b a c", "no results for c"),
        ("| Measured |", "| Measured | Peer |", "does not fit"),
    ],
)
def test_no_figure_is_dropped_or_misplaced(bench, results, old, new, cause):
    with pytest.raises(ValueError, match=cause):
        bench("publish").with_results(PAGE.replace(old, new), results)


def test_the_charts_bars_are_in_proportion(bench, results):
    chart = ElementTree.fromstring(bench("chart").chart_of(results))
    ours, peer, usual = (int(each.get("width")) for each in chart if each.get("height") == "15")
    assert ours == 2 * peer == 4 * usual
    assert {"Copy: up & down", "20.0", "10.0, rival", "5.0, plain"} <= set(chart.itertext())


def test_the_manuals_tables_and_chart_are_those_of_the_committed_results(bench):
    page = (ROOT / "docs/performance.md").read_text()
    assert bench("publish").with_results(page, COMMITTED) == page
    assert bench("chart").chart_of(COMMITTED) == (ROOT / "docs/speed.svg").read_text()


def test_each_step_is_in_one_part(bench):
    targets = bench("all_targets")
    in_parts = [step for part in targets.PARTS.values() for step in part]
    assert sorted(in_parts) == sorted(targets.steps_of(ROOT, ROOT))


def test_a_curve_has_its_budgets_to_scale_and_its_speeds_by_powers_of_ten(bench, results):
    chart = ElementTree.fromstring(bench("chart").curves_of(results["steps"]["only"]))
    assert chart.find("{*}polyline").get("points") == "185,340 310,192 560,51"
    assert {"One & only", "10", "1,000", "8.0"} <= {each.text for each in chart}
