"""While a call waits, Ctrl-C gets in, callbacks may do anything, and the process may exit."""

import numpy as np
import pytest
from support import new_stream, occupy, random_array, run_python

import hostlink


@pytest.fixture
def path(tmp_path):
    hostlink.save(tmp_path / "weights", {"w": random_array(1 << 20)})
    return tmp_path / "weights"


def test_progress_may_use_hostlink_on_many_threads_at_once(path):
    run_python(f"""
        import faulthandler, threading
        from concurrent.futures import ThreadPoolExecutor
        import numpy as np, hostlink, support

        faulthandler.dump_traceback_later(30, exit=True)
        together = threading.Barrier(4)

        def load(stream):
            calls = []

            def progress(done, total):
                calls.append(done)
                if len(calls) == 2:  # The first call may come before the load has begun.
                    together.wait()
                    hostlink.read_bytes(np.empty(8, np.uint8), {str(path)!r})

            support.occupy(stream, 0.4)
            return hostlink.load({str(path)!r}, stream=stream, progress=progress)["w"]

        with ThreadPoolExecutor(4) as threads:
            for each in threads.map(load, [support.new_stream() for _ in range(4)]):
                assert support.device_bytes(each) == support.random_array(1 << 20).tobytes()
    """)


@pytest.mark.parametrize(
    "call",
    [
        "hostlink.pipeline(stay, np.ones(100), np.ones(100))",
        "hostlink.pipeline(lambda *_: None, np.ones(100), np.ones(100), progress=stay)",
        "hostlink.load(path, progress=stay)",
        "hostlink.save(path, dict(w=np.ones(100)), progress=stay)",
    ],
)
def test_exit_while_a_daemon_thread_is_in_a_callback_is_clean(path, call):
    run_python(f"""
        import threading, time
        import numpy as np, hostlink

        path, inside = {str(path)!r}, threading.Event()

        def stay(*_):
            inside.set()
            while True:
                time.sleep(0.001)

        class SlowExit:
            def __del__(self, sleep=time.sleep):
                sleep(0.1)

        threading.Thread(target=lambda: {call}, daemon=True).start()
        assert inside.wait(60)
        __import__("sys").slow_exit = SlowExit()
    """)


@pytest.mark.parametrize("parked_copy", [False, True])
@pytest.mark.parametrize(
    "call",
    [
        "hostlink.load(path, stream=stream)",
        "hostlink.load(path, into=dict(w=device), stream=stream)",
        "hostlink.load(path, into=dict(w=host), stream=stream)",
        "hostlink.save(path, dict(w=device), stream=stream)",
        "hostlink.to_device(hostlink.open(path)['w'], stream=stream)",
        "hostlink.copy_rows(device, host, dst_index=[0], src_index=[1], stream=stream)",
        "hostlink.gather(host, index, stream=stream)",
        "hostlink.to_host(index, dtype='int8', stream=stream)",
        "hostlink.pipeline(lambda *_: None, host, device, stream=stream)",
        "hostlink.copy(huge_on_device, huge, stream=stream)",
    ],
)
def test_ctrl_c_ends_a_call_on_a_busy_stream_at_once(path, call, parked_copy):
    run_python(f"""
        import signal, time
        import numpy as np, hostlink, support

        path, stream, host = {str(path)!r}, support.new_stream(), np.ones(1 << 20, np.float32)
        device, index = hostlink.to_device([host, np.arange(3)])
        if "huge" in {call!r}:
            huge = np.zeros(8 << 30, np.uint8)
            byte = hostlink._base.dtypes.named("uint8")
            huge_on_device = hostlink.Array._empty(huge.shape, byte, 0)
        else:
            {call}  # First use may load a kernel, which waits for the device.
        before = open(path, "rb").read()
        hostlink.copy_async(np.zeros(1), np.ones(1), stream=stream).wait()
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        support.occupy(stream, 1.0)
        if {parked_copy}:
            hostlink.copy_async(np.zeros(1), np.ones(1), stream=stream)
        signal.setitimer(signal.ITIMER_REAL, 0.1)
        sent = time.monotonic() + 0.1
        try:
            {call}
            raise AssertionError("not interrupted")
        except KeyboardInterrupt:
            late = time.monotonic() - sent
        assert late < 0.2, late
        assert open(path, "rb").read() == before
        loaded = hostlink.load(path, stream=stream)["w"]
        assert support.device_bytes(loaded) == before[-host.nbytes :]
    """)


@pytest.mark.parametrize("action", ["drop a large array", "run a pipeline"])
def test_freeing_device_memory_does_not_wait_for_another_stream(action):
    def run_pipeline():
        hostlink.pipeline(lambda *_: None, np.ones(1000), np.ones(1000))

    held = [hostlink.Array._empty(((1 << 30) + 1,), hostlink._base.dtypes.named("uint8"), 0)]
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
