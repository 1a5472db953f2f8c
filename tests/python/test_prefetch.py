import dataclasses
import gc
import threading
import time
import types
import weakref

import numpy as np
import pytest
from support import LEGACY, DeviceView, device_bytes, framework, new_stream, occupy, trim_when_idle

import hostlink
from hostlink._transfer import prefetch as prefetching


@pytest.mark.parametrize("allocate", [np.empty, hostlink.pinned_empty])
def test_a_slow_consumer_keeps_every_batch_of_a_producer_that_reuses_one_buffer(allocate):
    def produce():
        buffer = allocate(300_000, np.int32)
        for number in range(32):
            buffer[:] = number
            occupy(prefetching._side_stream(0), 0.003)  # The upload starts late.
            yield {"values": buffer, "number": number}

    kept = []
    for batch in hostlink.prefetch(produce()):
        time.sleep(0.001)
        kept.append(batch)
    assert [batch["number"] for batch in kept] == list(range(32))
    for number, batch in enumerate(kept):
        assert device_bytes(batch["values"]) == np.full(300_000, number, np.int32).tobytes()


@pytest.mark.parametrize("name", [None, "torch", "cupy"])
def test_every_batch_of_a_producer_that_refills_one_device_buffer_is_kept(name):
    if name is not None:
        framework(name)

    def produce():
        buffer = hostlink.to_device(np.zeros(1000, np.int32), framework=name)
        for number in range(6):
            occupy(LEGACY, 0.01)
            hostlink.copy_async(buffer, np.full(1000, number, np.int32))
            yield buffer

    kept = list(hostlink.prefetch(produce()))
    assert [set(hostlink.to_host(batch).tolist()) for batch in kept] == [{n} for n in range(6)]


class Exporter:
    """Another library's array, which DLPack orders after the stream that writes it."""

    def __init__(self, array, write):
        self.array, self.write = array, write

    def __dlpack_device__(self):
        return (2, 0)

    def __dlpack__(self, *, stream=None, max_version=None):
        if stream != -1:
            self.write.wait_on(stream)
        return self.array.__dlpack__(stream=-1, max_version=max_version)


@pytest.mark.parametrize("protocol", ["own", "dlpack", "cuda array interface"])
def test_a_device_array_is_read_after_the_stream_that_still_writes_it(protocol):
    base, producer = np.zeros(1000), new_stream()
    array = hostlink.to_device(base)
    hostlink.copy_async(array, base, stream=producer).wait()
    occupy(producer, 0.3)
    write = hostlink.copy_async(array, base + 1, stream=producer)
    given = {
        "own": array,
        "dlpack": Exporter(array, write),
        "cuda array interface": DeviceView(array, base, base, stream=producer),
    }
    (batch,) = hostlink.prefetch([given[protocol]])
    assert device_bytes(batch) == (base + 1).tobytes()


@pytest.mark.parametrize("depth", [1, 2, 5, 20])
def test_depth_batches_are_kept_ahead(depth):
    produced = []
    batches = (produced.append(number) or np.full(1, number) for number in range(10))
    for number, batch in enumerate(hostlink.prefetch(batches, depth=depth)):
        assert hostlink.to_host(batch)[0] == number
        assert len(produced) == min(10, number + 1 + depth)


@pytest.mark.parametrize("position", [0, 1, 4])
def test_a_failure_comes_after_the_batches_before_it(position):
    def failing_producer():
        yield from [np.ones(1)] * position
        raise KeyError("planted")

    unmovable = [*[np.ones(1)] * position, np.ones(1, object), np.ones(1)]
    for batches, error in [(failing_producer(), KeyError), (unmovable, TypeError)]:
        prefetched = hostlink.prefetch(batches)
        for _ in range(position):
            assert hostlink.to_host(next(prefetched)).tolist() == [1]
        with pytest.raises(error):
            next(prefetched)


def test_leaving_early_leaks_nothing():
    size, sources, closed = 1 << 20, [], []

    def produce():
        try:
            while True:
                array = np.ones(size, np.uint8)
                sources.append(weakref.ref(array))
                yield array
        finally:
            closed.append(True)

    gc.collect()
    trim_when_idle()
    threads = threading.active_count()
    gc.disable()
    try:
        for _ in hostlink.prefetch(produce(), depth=3):
            break
        del _
        assert closed == [True]
        assert [source() for source in sources] == [None] * 4
        assert hostlink.pool_stats()["recycled_device"] == 4 * size
    finally:
        gc.enable()
    assert threading.active_count() == threads


def test_arguments_are_checked_at_the_call():
    assert list(hostlink.prefetch([])) == []
    assert list(hostlink.prefetch(["text", None])) == ["text", None]
    with pytest.raises(ValueError, match="depth is 0"):
        hostlink.prefetch([], depth=0)
    with pytest.raises(TypeError, match="not iterable"):
        hostlink.prefetch(5)


@dataclasses.dataclass
class Batch:
    values: object


@pytest.mark.parametrize("holder", [Batch, types.SimpleNamespace])
def test_a_producer_may_reuse_a_batch_that_is_an_object(holder):
    def produce():
        batch = holder(values=np.zeros(3, np.int32))
        for number in range(6):
            batch.values[:] = number
            yield batch

    kept = [device_bytes(batch.values) for batch in list(hostlink.prefetch(produce()))]
    assert kept == [np.full(3, number, np.int32).tobytes() for number in range(6)]


def test_a_prefetcher_has_its_loaders_length_and_attributes_and_serves_many_epochs():
    class Loader(list):
        sampler = "the sampler"

    loader = hostlink.Prefetcher(Loader(np.full(2, n / 2) for n in range(5)), float_dtype="float16")
    assert (len(loader), loader.sampler) == (5, "the sampler")
    next(iter(loader))  # An epoch that is left early does not shorten the next.
    for _ in range(2):
        assert [device_bytes(each) for each in loader] == [
            np.full(2, n / 2, np.float16).tobytes() for n in range(5)
        ]
    with pytest.raises(TypeError, match="only one epoch"):
        hostlink.Prefetcher(each for each in loader)
    with pytest.raises(TypeError, match="only one epoch"):
        hostlink.Prefetcher(iter([1]))
    with pytest.raises(TypeError, match="not iterable"):
        hostlink.Prefetcher(5)
    with pytest.raises(ValueError, match="depth is 0"):
        hostlink.Prefetcher([], depth=0)
