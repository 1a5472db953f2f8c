"""The CPUs that hostlink's threads take."""

import json
import os

import pytest
from support import framework, run_python

CPUS = sorted(os.sched_getaffinity(0))
pytestmark = pytest.mark.skipif(len(CPUS) < 2, reason="needs two CPUs")

REPORT = """
import json, os, pathlib, numpy, hostlink
hostlink.to_device(numpy.ones(1 << 23))
tasks = pathlib.Path("/proc/self/task").iterdir()
workers = [each for each in tasks if (each / "comm").read_text() == "hostlink-worker\\n"]
masks = [os.getpid(), *(int(each.name) for each in workers)]
print(json.dumps([sorted(os.sched_getaffinity(each)) for each in masks]))
"""


def masks_after(code, **variables):
    """The main thread's, and those of the workers."""
    main, *workers = json.loads(run_python(code + REPORT, **variables))
    return main, workers


def test_workers_do_not_share_the_core_to_which_openmp_binds_the_main_thread():
    framework("torch")
    main, workers = masks_after("import torch", OMP_PROC_BIND="true")
    assert main == CPUS[:1]
    assert len(workers) == len(masks_after("")[1])
    assert all(len(each) > 1 for each in workers)


@pytest.mark.parametrize(
    "code",
    ["import os; {narrow}; import torch", "import os, torch; {narrow}"],
    ids=["before", "after"],
)
def test_a_deliberate_mask_holds_under_openmp(code):
    framework("torch")
    narrow = f"os.sched_setaffinity(0, {CPUS[-1:]})"
    _, workers = masks_after(code.format(narrow=narrow), OMP_PROC_BIND="true")
    assert workers == [CPUS[-1:]]


def test_on_one_cpu_a_download_of_several_parts_is_whole_and_its_wait_can_be_interrupted():
    run_python(
        f"""
        import os, signal
        os.sched_setaffinity(0, {CPUS[:1]})
        import numpy as np, pytest, hostlink
        from support import new_stream, occupy

        values = np.arange((32 << 20) + 5)
        device, result = hostlink.to_device(values), np.ones_like(values)
        stream = new_stream()
        hostlink.copy(result, device, stream=stream)
        assert np.array_equal(result, values)

        occupy(stream, 2)
        result[:] = 0
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        with pytest.raises(KeyboardInterrupt):
            hostlink.copy(result, device, stream=stream)
        assert not result.any()
        """
    )


@pytest.mark.skipif(len(CPUS) < 3, reason="one worker is the least")
def test_ranks_on_one_machine_share_its_cpus():
    alone = len(masks_after("")[1])
    assert len(masks_after("", LOCAL_WORLD_SIZE=str(len(CPUS)))[1]) == 1
    assert len(masks_after("", LOCAL_WORLD_SIZE="many")[1]) == alone
