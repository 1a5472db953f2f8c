"""The pages of `--html`, in Chromium. HOSTLINK_SCREENSHOTS names a folder for pictures."""

import os
import shutil
from pathlib import Path

import pytest
from command_support import hostlink_command, sending

MARKUP = """</title></svg><img src=x onerror="alert(1)"><script>alert('&amp;')</script><!--"""


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium-headless-shell") or shutil.which("chromium")
    if path is None:
        pytest.skip("needs Chromium")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def show(browser):
    """Opens a page, which must load nothing else and say nothing."""
    page, noise = browser.new_page(viewport={"width": 1100, "height": 700}), []
    for event in ("console", "pageerror", "dialog"):
        page.on(event, noise.append)
    page.on("request", lambda request: request.is_navigation_request() or noise.append(request))

    def open_page(path):
        page.goto(path.as_uri())
        assert page.locator("script, img").count() == 0
        assert page.locator("#verdict").bounding_box()["y"] < 100
        assert page.evaluate("document.documentElement.scrollWidth") <= 1100
        if folder := os.environ.get("HOSTLINK_SCREENSHOTS"):
            page.screenshot(path=Path(folder) / f"{path.stem}.png", full_page=True)
        return page

    yield open_page
    assert noise == []


def test_the_trace_shows_markup_as_text(show, tmp_path):
    records = f"process 1 p\nstream 7 default\nname 0 {MARKUP}\nname 1 {'long' * 200}\n"
    for step in range(1, 9):
        at = step * 30_000_000
        records += f"call {at} {at + 20_000_000} 1 copy {step}\n"
        records += f"copy {at} {at + 20_000_000} 0 7 upload pageable 100000000 {step}\n"
        records += f"kernel {at + 20_000_000} {at + 29_000_000} 0 7 {step % 2}\n"
    command = [*sending(records.encode() + b"name 2 \xff\x1b\nkernel 9 10 0 7 2\nend\n"), MARKUP]
    assert (
        hostlink_command("trace", "--html", tmp_path / "trace.html", "--", *command).returncode == 0
    )
    page = show(tmp_path / "trace.html")
    assert page.inner_text("#verdict").startswith("Copies with pageable memory cost")
    assert MARKUP in page.locator("td").all_inner_texts()
    assert f"{MARKUP}: 9.00 ms" in page.locator("svg title").all_text_contents()
    assert page.locator("svg rect").count() == 25


def test_the_benchmark_has_a_chart_for_each_direction(show, tmp_path):
    data = tmp_path / MARKUP.replace("/", "")
    data.write_bytes(os.urandom(70_000))
    result = hostlink_command(
        "bench", data, "--max-size", "128K", "--html", tmp_path / "bench.html"
    )
    assert result.returncode == 0, result.stderr
    page = show(tmp_path / "bench.html")
    assert data.name in page.inner_text("body")
    assert (page.locator("svg").count(), page.locator("polyline").count()) == (5, 14)
