"""A stash gives back what it was given, and says why when it cannot."""

import collections
import dataclasses
import gc
import os
import pickle
import weakref

import numpy as np
import pytest
from support import (
    EMULATED,
    device_bytes,
    framework,
    is_on_device,
    needs_gpu,
    new_stream,
    occupy,
    random_array,
    run_python,
)

import hostlink

torch = framework("torch")

MEMORIES = ["pageable", "pinned"]


def weights(*shape, dtype=torch.bfloat16, seed=0):
    values = torch.randn(shape, generator=torch.Generator().manual_seed(seed)) * 0.02
    return hostlink.to_device(values.to(dtype))


def bits(tensor):
    return tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().tobytes()


@dataclasses.dataclass
class Layer:
    weight: object
    name: str


Pair = collections.namedtuple("Pair", "mean step")


@pytest.mark.parametrize("memory", [*MEMORIES, "auto"])
def test_a_tree_comes_back_with_its_types_places_and_values(memory):
    image = weights(2, 8, 40, 40, dtype=torch.float32).permute(0, 3, 1, 2)
    tree = {
        "layers": [Layer(weights(300, 200), "first")],
        "state": Pair(image, torch.tensor(3.0)),
        "ids": hostlink.to_device(np.arange(7)),
        "host": np.float32([1, 2]),
        "empty": weights(0, 3),
        "rate": 0.1,
    }
    expected = bits(tree["layers"][0].weight), bits(image)
    kept = hostlink.stash(tree, memory=memory)
    tree["layers"][0].weight.zero_()
    tree["state"].step.add_(1)
    tree["host"] += 1
    tree["layers"].clear()
    assert kept.nbytes == 120_000 + 102_400 + 4 + 56 + 8
    assert kept.memory == ("pinned" if memory == "pinned" else "pageable")
    for _ in range(2):
        back = kept.restore()
        (layer,), state = back["layers"], back["state"]
        assert (type(layer), layer.name, type(state), back["rate"]) == (Layer, "first", Pair, 0.1)
        assert (bits(layer.weight), bits(state.mean)) == expected
        assert [is_on_device(each) for each in (layer.weight, *state)] == [True, True, False]
        assert (state.mean.stride(), state.step.item()) == (image.stride(), 3)
        assert device_bytes(back["ids"]) == np.arange(7).tobytes()
        assert (back["host"].tolist(), back["empty"].shape) == ([1, 2], (0, 3))
        layer.weight.zero_()
        back["layers"].clear()


@pytest.mark.parametrize("name", ["torch", "cupy", "jax", None])
@pytest.mark.parametrize("explicit", [False, True])
def test_each_framework_gets_its_own_arrays_back(name, explicit):
    if name:
        framework(name)
    values = np.random.default_rng(1).normal(size=(500, 300)).astype("f4")
    array = hostlink.to_device(values, framework=name)
    stream = new_stream() if explicit else None
    kept = hostlink.stash(array, stream=stream)
    assert kept.held_bytes < 0.86 * kept.nbytes
    back = kept.restore(stream=stream)
    assert (type(back), back.shape) == (type(array), array.shape)
    assert device_bytes(back) == values.tobytes()


def test_weights_shrink_unless_that_is_declined_and_random_bits_do_not_grow():
    def share(array, **options):
        kept = hostlink.stash(array, **options)
        assert bits(kept.restore()) == bits(array)
        return kept.held_bytes / kept.nbytes

    noise = hostlink.to_device(torch.from_numpy(random_array(1 << 20, "i2")).view(torch.bfloat16))
    assert share(weights(1 << 20)) < 0.68
    assert 1 <= share(weights(1 << 20), pack=False) <= 1.01
    assert 1 <= share(noise) <= 1.01


def test_a_published_models_weights_are_held_in_less_than_three_quarters():
    if "HOSTLINK_TEST_MODEL" not in os.environ:
        pytest.skip("HOSTLINK_TEST_MODEL names no model of the Hugging Face hub")
    hub = pytest.importorskip("huggingface_hub")
    path = hub.hf_hub_download(os.environ["HOSTLINK_TEST_MODEL"], "model.safetensors")
    model = hostlink.load(path, dtype="bfloat16")
    kept = hostlink.stash(model)
    assert kept.held_bytes <= 0.72 * kept.nbytes
    for name, each in kept.restore().items():
        assert device_bytes(each) == device_bytes(model[name]), name


def test_it_keeps_no_array_alive():
    layer = Layer(torch.nn.Parameter(weights(100, 100)), "")
    alive = weakref.ref(layer.weight), weakref.ref(layer.weight.untyped_storage())
    kept = hostlink.stash({"layer": layer, "pair": Pair(layer.weight.T, 1)})
    del layer
    gc.collect()
    assert [each() for each in alive] == [None, None]
    assert kept.restore()["pair"].mean.shape == (100, 100)


def test_tied_arrays_are_held_once_and_restored_under_any_of_their_names():
    model = torch.nn.Sequential(*(torch.nn.Linear(90, 90, bias=False) for _ in range(2)))
    model[1].weight = model[0].weight
    hostlink.to_device(model)
    expected = bits(model[0].weight)
    kept = hostlink.stash(model.state_dict())
    assert kept.nbytes == model[0].weight.nbytes
    back = kept.restore()
    assert back["0.weight"] is back["1.weight"]
    for into in (model.state_dict(), {"1.weight": model[1].weight}):
        model[0].weight.data.zero_()
        assert kept.restore(into=into) is into
        assert bits(model[0].weight) == expected
    apart = {name: torch.zeros_like(each) for name, each in back.items()}
    assert list(map(bits, kept.restore(into=apart).values())) == [expected] * 2


def test_a_part_is_restored_and_the_rest_left_alone():
    layers = [{"w": weights(5000, seed=seed), "b": weights(3, seed=seed)} for seed in range(3)]
    kept = hostlink.stash({"layers": layers})
    first, second = weights(5000, seed=7), weights(2, 5000, seed=8).T
    beside = bits(second[:, 0])
    kept.restore(into={"layers": [None, {"w": first}, {"w": second[:, 1]}]})
    assert [bits(first), bits(second[:, 1])] == [bits(each["w"]) for each in layers[1:]]
    assert bits(second[:, 0]) == beside
    part = kept["layers"][2]
    assert (part.nbytes, part.held_bytes) == (10_006, kept.held_bytes)
    del kept
    assert bits(part.restore()["b"]) == bits(layers[2]["b"])
    assert bits(part["w"].restore(into=first)) == bits(layers[2]["w"])


@pytest.mark.parametrize("memory", MEMORIES)
def test_restore_async_follows_the_stream_and_outlives_the_stash(memory):
    tree = [weights(3 << 20), weights(9, dtype=torch.float16)]
    into = [weights(3 << 20, seed=1), weights(9, dtype=torch.float16, seed=1)]
    kept, stream = hostlink.stash(tree, memory=memory), new_stream()
    kept.restore(into=into, stream=stream)  # A first launch may wait for the device.
    hostlink.copy(into, [torch.zeros_like(each, device="cpu") for each in into])
    occupy(stream, 0.5)
    restoring = kept.restore_async(into=into, stream=stream)
    del kept
    assert not restoring.done()
    restoring.wait()
    assert list(map(bits, into)) == list(map(bits, tree))


@needs_gpu
def test_it_reads_and_writes_in_the_current_stream():
    source, into = weights(1 << 20), weights(1 << 20, seed=1)
    expected = bits(source * 4)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        kept = hostlink.stash(source.mul_(2))
        torch.cuda._sleep(100_000_000)
        into.zero_()
        kept.restore_async(into=into)
        assert bits(into * 2) == expected


def test_autograd_notices_a_restore_into_what_it_saved():
    weight = torch.nn.Parameter(weights(10, dtype=torch.float32))
    loss = (weight * weight).sum()
    hostlink.stash(weight).restore(into=weight)
    with pytest.raises(RuntimeError, match="modified by an inplace"):
        loss.backward()


@pytest.mark.parametrize(
    ("make", "error", "words"),
    [
        (lambda _: {"b": weights(5001)}, ValueError, r'For \["b"\]: .*shape'),
        (lambda _: {"b": weights(5000, dtype=torch.float16)}, TypeError, r'\["b"\]: .*float16'),
        (lambda _: {"c\n": weights(5000)}, ValueError, r'For \["c\\n"\]: .*no array here'),
        (lambda _: {"b": [weights(5000)]}, TypeError, r'For \["b"\]: .*not a list'),
        (lambda _: {"b": 1.5}, TypeError, r'For \["b"\]: .*not a float'),
        (lambda a: {"b": a}, ValueError, r'\["a"\] and \["b"\] overlap'),
        (lambda _: {"host": np.zeros(3)}, ValueError, r'For \["host"\]: .*shape'),
    ],
)
def test_a_destination_that_does_not_match_is_named_before_any_is_written(make, error, words):
    kept = hostlink.stash({"a": weights(5000), "b": weights(5000, seed=1), "host": np.zeros(2)})
    good = weights(5000, seed=2)
    before = bits(good)
    with pytest.raises(error, match=words):
        kept.restore(into={"a": good} | make(good))
    assert bits(good) == before


class Holder:
    def __init__(self):
        self.inside = weights(3)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: torch.nn.Linear(2, 2), "state_dict"),
        (lambda: torch.eye(2).to_sparse(), "sparse"),
        (lambda: weights(2).as_subclass(type("Tagged", (torch.Tensor,), {})), "Tagged"),
        (Holder, "inside this Holder"),
        (lambda: np.array(["text"]), "str128"),
    ],
)
def test_what_it_could_not_give_back_is_refused_by_its_path(make, words):
    with pytest.raises(TypeError, match=rf'For \["x"\]\[0\]: .*{words}'):
        hostlink.stash({"x": [make()]})


def test_other_mistakes_are_named():
    kept = hostlink.stash([weights(3)])
    for action, error, words in [
        (lambda: hostlink.stash([], memory="locked"), ValueError, '"locked", but must be'),
        (lambda: kept.restore_async(into=None), TypeError, "needs arrays"),
        (lambda: kept.restore(into=torch.nn.Linear(2, 2)), TypeError, "state_dict"),
        (lambda: kept[0][0], TypeError, "not within one"),
        (lambda: pickle.dumps(kept), TypeError, "memory alone"),
    ]:
        with pytest.raises(error, match=words):
            action()
    with pytest.raises(hostlink.Error, match="64 TiB") as caught:
        hostlink.stash(weights(1, dtype=torch.float16).expand(1 << 45))
    assert caught.value.code == "out_of_host_memory"
    assert hostlink.stash({"rate": 1}).restore_async(into={"rate": 2}).done()


@pytest.mark.skipif(not EMULATED, reason="needs two devices")
def test_arrays_on_several_devices_are_all_packed_and_go_back_to_their_own():
    run_python(
        """
        import hostlink, numpy as np
        values = np.random.default_rng(0).normal(size=(2, 100_000)).astype("f4")
        arrays = [hostlink.to_device(values[at], device=at) for at in (0, 1)]
        kept = hostlink.stash(arrays)
        assert kept.held_bytes < 0.86 * kept.nbytes
        back = kept.restore()
        assert [each.device for each in back] == [0, 1]
        assert kept.restore_async(into=arrays[::-1]).wait_for(60)
        assert np.array_equal(hostlink.to_host(back), values)
        assert np.array_equal(hostlink.to_host(arrays[::-1]), values)
        """,
        HOSTLINK_DEVICE="emulated:2",
    )


@pytest.mark.parametrize("memory", MEMORIES)
def test_a_program_may_fork_and_exit_with_a_restore_in_flight(memory):
    printed = run_python(
        f"""
        import os, sys, warnings, hostlink, numpy as np, support
        warnings.simplefilter("ignore")  # Python warns of a fork beside threads.
        array = hostlink.to_device(np.ones(1 << 22, "f4"))
        kept, stream = hostlink.stash(array, memory={memory!r}), support.new_stream()
        support.occupy(stream, 1)
        kept.restore_async(into=array, stream=stream)
        if (child := os.fork()) == 0:
            try:
                kept.restore()
            except hostlink.Error as failure:
                del kept
                print(failure.code)
            sys.exit()
        print(os.waitpid(child, 0)[1])
        """
    )
    assert printed.split() == ["process_state", "0"]
