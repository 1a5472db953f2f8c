"""The way from what the benchmarks print to the tables and the chart."""

import importlib
import json
from xml.etree import ElementTree

import pytest
from support import ROOT

PAGE = """<!-- from copies.csv -->
| Work | Measured | GPU |
|---|---|---|
| Up | stale | stale |

Kept.
"""
COMMITTED = json.loads((ROOT / "bench/results.json").read_text())
MACHINE = {"gpu": "NVIDIA X1 80GB", "cpus": 4, "cpu": "Chip", "huge_pages": "never"}


@pytest.fixture
def bench(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "bench")
    return importlib.import_module


@pytest.fixture
def results(bench, capsys):
    reporting = bench("reporting")
    reporting.start("A GPU")
    reporting.section("small")
    reporting.report("Up", "0.5 x link", "0.9 x link", False)
    reporting.headline("Copy: up & down", 20, ("`plain`", 5), ("rival", 10))
    reporting.headline("Train: a step", 900, None, ("rival", 450), "steps/s")
    reporting.section("large")
    reporting.report("Down", "3 ms, twice")
    reporting.curve("One & only", [(2, 10), (4, 100), (8, 900)])
    step = bench("all_targets").printed_rows(capsys.readouterr().out)
    return {"steps": {"only": step | {"commit": "abc", "date": "today", "machine": MACHINE}}}


def test_an_excerpt_has_the_rows_and_columns_that_it_names(bench, results):
    page = bench("publish").files_of(results, PAGE)["performance.md"]
    assert page == PAGE.replace("stale | stale", "0.5 \N{MULTIPLICATION SIGN} link | X1")


def test_the_data_files_have_every_row_with_its_target_and_its_run(bench, results):
    files = bench("publish").files_of(results, PAGE)
    assert files.pop("measurements/copies.csv").replace("\N{MULTIPLICATION SIGN}", "x") == (
        "Work,Measured,Target,Met,GPU,Step\n"
        'Down,"3 ms, twice",,,X1,only\n'
        "Up,0.5 x link,0.9 x link,no,X1,only\n"
    )
    assert files.pop("measurements/runs.csv").endswith(
        "only,today,abc,NVIDIA X1 80GB,Chip,4,never\n"
    )
    assert sorted(files) == ["only.svg", "performance.md", "speed.svg"]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("copies.csv", "codec.csv", "no results for codec"),
        ("| Up |", "| Sideways |", "0 rows called Sideways"),
        ("| GPU |", "| Peer |", "no column Peer"),
    ],
)
def test_an_excerpt_of_what_was_not_measured_is_refused(bench, results, old, new, cause):
    with pytest.raises(ValueError, match=cause):
        bench("publish").files_of(results, PAGE.replace(old, new))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"section": "new"}, "no table for new"),
        ({"cells": ["Down", "3 ms", "4 ms"]}, "does not fit"),
        ({"cells": ["Up", "3 ms"]}, "2 rows called Up"),
    ],
)
def test_no_figure_is_dropped_or_misplaced(bench, results, change, cause):
    results["steps"]["only"]["rows"][1] |= change
    with pytest.raises(ValueError, match=cause):
        bench("publish").files_of(results, PAGE)


def test_the_charts_bars_of_one_unit_are_in_proportion(bench, results):
    chart = ElementTree.fromstring(bench("chart").chart_of(results))
    widths = [int(each.get("width")) for each in chart if each.get("height") == "15"]
    assert widths == [340, 170, 340, 170, 85]
    assert {"Copy: up & down", "20.0 GB/s", "10.0, rival", "5.0, plain"} <= set(chart.itertext())
    assert "900.0 steps/s" in chart.itertext()


def test_the_manuals_figures_are_those_of_the_committed_results(bench):
    docs = ROOT / "docs"
    files = bench("publish").files_of(COMMITTED, (docs / "performance.md").read_text())
    assert {path: (docs / path).read_text() for path in files} == files
    present = {f"measurements/{each.name}" for each in docs.glob("measurements/*")}
    assert present - files.keys() == {"measurements/README.md"}


def test_each_step_is_in_one_part(bench):
    targets = bench("all_targets")
    in_parts = [step for part in targets.PARTS.values() for step in part]
    assert sorted(in_parts) == sorted(targets.steps_of(ROOT, ROOT))


def test_a_curve_has_its_budgets_to_scale_and_its_speeds_by_powers_of_ten(bench, results):
    chart = ElementTree.fromstring(bench("chart").curves_of(results["steps"]["only"]))
    assert chart.find("{*}polyline").get("points") == "185,340 310,192 560,51"
    assert {"One & only", "10", "1,000", "8.0"} <= {each.text for each in chart}
