"""The way from what the benchmarks print to the tables and the chart."""

import importlib
from xml.etree import ElementTree

import pytest
from support import ROOT

PAGE = """<!-- machine -->
Old words.

<!-- rows: b a -->
| Work | Measured | Target |
|---|---|---|
| stale | 1 | 2 |

Kept.
"""
HOST = {"cpus": 4, "cpu": "Chip", "huge_pages": "never"}


@pytest.fixture
def bench(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "bench")
    return [importlib.import_module(name) for name in ("all_targets", "publish")]


@pytest.fixture
def results(bench, capsys):
    reporting = importlib.import_module("reporting")
    reporting.start("A GPU")
    reporting.section("a")
    reporting.report("Up", "0.5 x link", "0.9 x link", False)
    reporting.headline("Up & down", 10**9, 0.05, 0.2)
    reporting.section("b")
    reporting.report("Down", "3 ms")
    step = bench[0].printed_rows(capsys.readouterr().out)
    return {"machine": {"host": HOST, "gpus": [{"name": "X1"}]}, "steps": {"only": step}}


def test_rows_replace_a_tables_own_and_a_miss_is_marked(bench, results):
    page = bench[1].with_results(PAGE, results)
    assert page.startswith("<!-- machine -->\nMeasured on an X1, with 4 CPUs")
    rows = "|---|\n| Down | 3 ms |  |\n| Up | 0.5 * link | 0.9 * link: **missed** |\n\nKept.\n"
    assert page.endswith(rows.replace(" * ", " \N{MULTIPLICATION SIGN} "))
    assert bench[1].with_results(page, results) == page


@pytest.mark.parametrize(
    ("sections", "cause"), [("a", "no table for b"), ("a b c", "no section c")]
)
def test_no_figure_is_dropped_or_left_stale(bench, results, sections, cause):
    with pytest.raises(ValueError, match=cause):
        bench[1].with_results(PAGE.replace("b a", sections), results)


def test_the_charts_bars_are_in_proportion(bench, results):
    chart = ElementTree.fromstring(bench[1].chart_of(results))
    usual, ours = (int(each.get("width")) for each in chart if each.get("height") == "15")
    assert ours == 4 * usual
    assert {"Up & down", "5.0", "20.0"} <= set(chart.itertext())
