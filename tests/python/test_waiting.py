"""While a call waits, Ctrl-C gets in, callbacks may do anything, and the process may exit."""

import numpy as np
import pytest
from support import new_stream, occupy

import hostlink


@pytest.mark.parametrize("action", ["drop a large array", "run a pipeline"])
def test_freeing_device_memory_does_not_wait_for_another_stream(action):
    def run_pipeline():
        hostlink.pipeline(lambda *_: None, np.ones(1000), np.ones(1000))

    held = [hostlink.Array._empty(((1 << 30) + 1,), hostlink._dtypes.named("uint8"), 0)]
    run_pipeline()
    other = new_stream()
    hostlink.copy_async(np.zeros(1), np.ones(1), stream=other).wait()
    occupy(other, 2)
    probe = hostlink.copy_async(np.zeros(1), np.ones(1), stream=other)
    for _ in range(2):
        (held.clear if action == "drop a large array" else run_pipeline)()
        assert hostlink.to_host(hostlink.to_device(np.ones(1 << 20))).all()
    assert not probe.done()
    probe.wait()
