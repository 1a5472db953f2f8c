"""What `hostlink trace` counts of real programs, through the real CUPTI."""

import json
import sys
import textwrap

import pytest
from command_support import hostlink_command
from support import needs_gpu

pytestmark = needs_gpu


@pytest.fixture
def traced(tmp_path):
    def report_on(code):
        command = [sys.executable, "-c", textwrap.dedent(code)]
        result = hostlink_command("trace", "--json", "-o", tmp_path / "report", "--", *command)
        assert result.returncode == 0, result.stderr.decode()
        return json.loads((tmp_path / "report").read_text())

    return report_on


def uploads_in(report, from_bytes):
    rows = [
        each
        for each in report["copies"]
        if (each["direction"], each["from_bytes"]) == ("upload", from_bytes)
    ]
    return sum(each["count"] for each in rows), sum(each["bytes"] for each in rows)


def test_forked_workers_that_skip_their_exit_handlers_lose_no_copy(traced):
    report = traced(
        """
        import multiprocessing, torch

        def work():
            for _ in range(25):
                torch.empty(1 << 20, dtype=torch.uint8).cuda()
            torch.cuda.synchronize()

        workers = [multiprocessing.get_context("fork").Process(target=work) for _ in range(4)]
        [each.start() for each in workers]
        [each.join() for each in workers]
        """
    )
    assert uploads_in(report, 64 << 10) == (100, 100 << 20)
    assert [each["complete"] for each in report["processes"]] == [True] * 4


def test_each_copy_of_a_batch_counts(traced):
    report = traced(
        """
        import hostlink

        arrays = [hostlink.pinned_empty(3 << 20, "u1")[: 2 << 20] for _ in range(8)]
        for _ in range(10):
            hostlink.to_device(arrays)
        """
    )
    assert uploads_in(report, 64 << 10) == (80, 160 << 20)


def test_the_programs_own_profile_is_whole_and_the_report_says_where_it_ends(traced):
    report = traced(
        """
        import torch

        x = torch.empty(1 << 20, dtype=torch.uint8)
        x.cuda()
        torch.cuda.synchronize()
        with torch.profiler.profile() as profile:
            for _ in range(5):
                x.cuda().neg_()
            torch.cuda.synchronize()
        names = [each.name for each in profile.events() if each.device_type.name == "CUDA"]
        assert (sum("HtoD" in each for each in names), len(names)) == (5, 10), names
        """
    )
    assert uploads_in(report, 64 << 10) == (1, 1 << 20)
    assert any("a profiler of its own" in each for each in report["problems"])
