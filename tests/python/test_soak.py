"""A short run of the soak, which `make soak` runs at length."""

import re

from support import EMULATED, run_python


def test_whole_jobs_on_several_threads_lose_no_byte_whatever_is_refused():
    printed = run_python("import soak; soak.main(0)")
    faults = int(re.search(r"(\d+) faults injected; passed", printed)[1])
    assert (faults > 0) == EMULATED
