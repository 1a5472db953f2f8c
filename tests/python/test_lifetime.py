"""Nothing is freed or reused early, nothing is kept for ever, and nothing deadlocks."""

import ctypes
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import (
    EMULATED,
    LEGACY,
    DeviceView,
    device_bytes,
    new_stream,
    occupy,
    random_array,
    run_python,
)

import hostlink


def finish(stream):
    hostlink.copy(np.zeros(1), np.ones(1), stream=stream)


@pytest.mark.parametrize("size", [100, 40_000_000])
@pytest.mark.parametrize("allocate", [np.empty, hostlink.pinned_empty])
def test_the_source_and_the_handle_may_be_dropped_at_once(allocate, size):
    on_device = hostlink.to_device(np.zeros(size, np.uint8))
    stream = new_stream()
    source = allocate(size, np.uint8)
    source[:] = 7
    occupy(stream, 0.2)
    hostlink.copy_async(on_device, source, stream=stream)
    del source
    others = [allocate(size, np.uint8) for _ in range(3)]
    for other in others:
        other[:] = 9
    finish(stream)
    assert device_bytes(on_device) == b"\7" * size


@pytest.mark.parametrize("release", ["wait", "done", "next call"])
def test_both_arrays_are_kept_until_the_end_and_then_let_go(release):
    stream = new_stream()
    dst, src = np.zeros(10), np.ones(10)
    finish(stream)
    watched = [weakref.ref(dst), weakref.ref(src)]
    occupy(stream, 0.5)
    transfer = hostlink.copy_async(dst, src, stream=stream)
    del dst, src
    hostlink.pool_stats()
    assert not transfer.done()
    assert all(each() is not None for each in watched)

    step = {"wait": transfer.wait, "done": transfer.done, "next call": hostlink.pool_stats}[release]
    deadline = time.monotonic() + 20
    while any(each() is not None for each in watched):
        assert time.monotonic() < deadline
        step()


def test_copies_keep_stream_order_and_other_streams_can_wait():
    source = random_array(1_000_000)
    first, second = hostlink.to_device([np.zeros_like(source), np.zeros_like(source)])
    between = np.zeros_like(source)
    stream, other = new_stream(), new_stream()
    occupy(stream, 0.1)
    hostlink.copy_async(first, source, stream=stream)
    hostlink.copy_async(between, first, stream=stream)
    hostlink.copy_async(second, between, stream=stream).wait_on(other)
    assert hostlink.to_host(second, stream=other).tobytes() == source.tobytes()


def test_an_array_and_its_exports_follow_a_copy_into_it():
    on_device = hostlink.to_device(np.zeros(5))
    stream = new_stream()
    occupy(stream, 0.1)
    hostlink.copy_async(on_device, np.ones(5), stream=stream)
    assert hostlink.to_host(on_device).tolist() == [1] * 5
    occupy(stream, 0.1)
    hostlink.copy_async(on_device, np.full(5, 2.0), stream=stream)
    on_device.__dlpack__(stream=None if EMULATED else LEGACY)
    assert device_bytes(on_device) == np.full(5, 2.0).tobytes()


def test_a_producers_stream_is_followed_unless_the_caller_names_one():
    base = np.zeros(5)
    on_device = hostlink.to_device(base)
    producer = new_stream()
    foreign = DeviceView(on_device, base, base, stream=producer)
    hostlink.copy_async(np.zeros(1), np.ones(1), stream=producer).wait()
    occupy(producer, 0.5)
    writing = hostlink.copy_async(foreign, np.ones(5), stream=producer)
    assert hostlink.to_host(foreign, stream=new_stream()).tolist() == [0] * 5
    assert not writing.done()
    assert hostlink.to_host(foreign).tolist() == [1] * 5


def test_threads_copy_and_drop_while_another_holds_the_gil_in_the_driver():
    sleep_holding_the_gil = ctypes.PyDLL(None).usleep
    stop = threading.Event()

    def hold_the_gil():
        if not EMULATED:
            cuda = ctypes.PyDLL("libcuda.so.1")
            context = ctypes.c_void_p()
            assert cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
            assert cuda.cuCtxSetCurrent(context) == 0
        while not stop.wait(0.001):
            assert (sleep_holding_the_gil(2000) if EMULATED else cuda.cuCtxSynchronize()) == 0

    def copy_and_drop(seed):
        stream = new_stream() if seed % 2 else None
        for round_number in range(40):
            source = random_array(1 + round_number * 20_000, np.int32, seed)
            on_device = hostlink.to_device(np.zeros_like(source), stream=stream)
            pinned = hostlink.pinned_empty(source.shape, source.dtype)
            hostlink.copy_async(pinned, source.copy(), stream=stream)
            hostlink.copy_async(on_device, pinned, stream=stream)
            del pinned
            assert np.array_equal(hostlink.to_host(on_device, stream=stream), source)
            if round_number % 16 == 0:
                hostlink.trim()

    with ThreadPoolExecutor(7) as threads:
        holder = threads.submit(hold_the_gil)
        try:
            list(threads.map(copy_and_drop, range(6), timeout=200))
        finally:
            stop.set()
        holder.result()


def test_a_wait_releases_the_gil_and_ctrl_c_interrupts_it_without_freeing():
    run_python("""
        import os, signal, threading, weakref
        import numpy as np, hostlink, support

        signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
        on_device = hostlink.to_device(np.ones(1_000_000))
        for size in (1, 1_000_000):
            base = np.ones(size)
            part = support.DeviceView(on_device, base, base)
            stream = support.new_stream()
            support.occupy(stream, 1.0)
            probe = hostlink.copy_async(np.zeros(1), np.ones(1), stream=stream)
            result = np.zeros(size)
            watched = weakref.ref(result)
            threading.Timer(0.05, os.kill, [os.getpid(), signal.SIGINT]).start()
            try:
                hostlink.copy(result, part, stream=stream)
                raise AssertionError("not interrupted")
            except KeyboardInterrupt:
                del result
            hostlink.pool_stats()
            assert not probe.done()
            result = watched()
            hostlink.copy(np.zeros(1), np.ones(1), stream=stream)
            assert result.all()
    """)


def test_exit_with_copies_in_flight_and_daemon_threads_is_clean():
    run_python("""
        import threading, time
        import numpy as np, hostlink, support

        def forever():
            while True:
                hostlink.to_host(hostlink.to_device(np.ones(3_000_000)))

        for _ in range(3):
            threading.Thread(target=forever, daemon=True).start()
        time.sleep(0.5)
        source = np.ones(20_000_000)
        on_device, pinned = hostlink.to_device(source), hostlink.pin(np.ones(100))
        stream = support.new_stream()
        for _ in range(5):
            hostlink.copy_async(on_device, source, stream=stream)
    """)


def test_a_forked_child_gets_an_error_and_can_drop_what_it_inherited():
    run_python(
        """
        import os, sys
        import numpy as np, hostlink

        held = [hostlink.to_device(np.ones(1_000_000)), hostlink.pinned_empty(10, "f4")]
        result = hostlink.to_host(held[0])
        if os.fork() == 0:
            try:
                hostlink.to_device(result)
            except hostlink.Error as failure:
                held.clear()
                sys.exit(0 if "spawn" in str(failure) and result.all() else 1)
            sys.exit(2)
        assert os.wait()[1] == 0
        assert hostlink.to_host(held[0]).all()
        """,
        PYTHONWARNINGS="ignore::DeprecationWarning",
    )


def test_a_forked_worker_reads_a_pinned_array():
    run_python(
        """
        import numpy as np, torch, hostlink

        rows = hostlink.pinned_empty((64, 20_000), "f4")
        rows[:] = np.arange(64)[:, None]
        loader = torch.utils.data.DataLoader(rows, 8, num_workers=1, multiprocessing_context="fork")
        assert np.array_equal(torch.cat(list(loader)), hostlink.to_host(hostlink.to_device(rows)))
        """,
        PYTHONWARNINGS="ignore::DeprecationWarning",
    )


def test_wait_for_gives_up_at_its_time_and_the_copy_goes_on():
    stream, source = new_stream(), random_array(100_000)
    device = hostlink.to_device(np.zeros_like(source))
    hostlink.copy_async(device, np.zeros_like(source), stream=stream).wait()
    occupy(stream, 0.5)
    transfer = hostlink.copy_async(device, source, stream=stream)
    assert not transfer.wait_for(0)
    with pytest.raises(ValueError, match="at least 0"):
        transfer.wait_for(float("nan"))
    assert transfer.wait_for(60)
    assert device_bytes(device) == source.tobytes()
