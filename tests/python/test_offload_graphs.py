"""An offloaded step is captured in a CUDA graph, whose replays mix with eager calls."""

import contextlib
import gc
import weakref

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from offload_graph_support import Shown, capturing, places_for, show
from offload_support import layers, random_input, same_bits, torch, twins
from support import LEGACY, framework, needs_gpu, occupy

import hostlink
from hostlink.torch import park

nn = torch.nn
pytestmark = pytest.mark.filterwarnings("ignore:The CUDA Graph is empty")


def shown_layers(widths=(128,) * 6):
    torch.manual_seed(0)
    return nn.ModuleList(Shown(128, width) for width in widths).requires_grad_(False)


def graph_of(model, order):
    places = places_for(model)
    show(model, order, places)
    with capturing() as graph:
        show(model, order, places)
    return graph, places


def replayed(graph, places):
    hostlink.copy(places, [torch.zeros(each.shape) for each in places])
    graph.replay()
    return hostlink.to_host(places, copy=True)


@pytest.mark.parametrize("share", [0, 0.5])
def test_each_replay_streams_the_weights_whatever_ran_before_it(share):
    resident, model, handle = twins(shown_layers(), share)
    (graph, places), x = graph_of(model, range(6)), random_input(2, 128)
    for at in (5, 0, 3):
        assert same_bits(model[at](x), resident[at](x))
        before = handle.report().moved_bytes
        assert same_bits(replayed(graph, places), [each.weight for each in resident])
        assert handle.report().moved_bytes - before == handle.report().streamed_bytes


CHANGES = {
    "a write": lambda model, handle: model[1].weight.mul_(2),
    "other data": lambda model, handle: setattr(model[1].weight, "data", model[1].weight * 2),
    "a conversion": lambda model, handle: model.half(),
    "a park": lambda model, handle: park(model).resume(),
    "remove": lambda model, handle: handle.remove(),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_graph_whose_weights_have_changed_is_refused(change):
    _, model, handle = twins(shown_layers())
    graph, _ = graph_of(model, range(6))
    change(model, handle)
    with pytest.raises(hostlink.Error, match=r"Capture (it|the graph) again"):
        graph.replay()


def test_a_dropped_graph_frees_its_schedule():
    _, model, _ = twins(shown_layers())
    graph, _ = graph_of(model, range(6))
    steps = model[0].weight.record.streamer.running._steps
    record = weakref.ref(next(iter(steps)))
    del graph
    gc.collect()
    assert (record(), len(steps)) == (None, 0)


@pytest.mark.parametrize(
    ("options", "warms_up", "step", "cause"),
    [
        ({"memory": "pageable"}, True, lambda model: show(model, [1], PLACES), "pinned memory"),
        ({}, False, lambda model: show(model, [1], PLACES), "Run the step once"),
        ({}, True, lambda model: model[1].weight.mul_(2), r"1\.weight, which writes it"),
    ],
)
def test_what_a_graph_cannot_hold_is_refused_and_the_model_goes_on(options, warms_up, step, cause):
    resident, model, _ = twins(shown_layers(), **options)
    PLACES[:] = places_for(model)
    show(model, range(6) if warms_up else (), PLACES)
    with capturing(), pytest.raises(hostlink.Error, match=cause):
        step(model)
    assert same_bits(model[1](random_input(2, 128)), resident[1](random_input(2, 128)))


PLACES = []
ACTIONS = ["call", "call", "two weights", "address", "view", "write", "capture", "replay", "replay"]


@settings(max_examples=50)
@given(
    widths=st.lists(st.sampled_from([8, 96, 700]), min_size=3, max_size=7),
    share=st.floats(0, 0.9),
    memory=st.sampled_from(["pageable", "pinned", "pinned"]),
    steps=st.lists(
        st.tuples(st.sampled_from(ACTIONS), st.integers(0, 6), st.integers(0, 6), st.booleans()),
        min_size=6,
        max_size=25,
    ),
)
def test_random_calls_writes_views_and_replays_at_any_budget(widths, share, memory, steps):
    resident, model, handle = twins(shown_layers(widths), share, memory=memory)
    streamed = {int(name.partition(".")[0]) for name in handle.report().streamed}
    x, found, expected = random_input(2, 128), [], []
    graph, order, is_stale = None, [], False
    for action, first, second, delays in steps * 2:
        first, second = first % len(widths), second % len(widths)
        if delays and first == 0:
            occupy(LEGACY, 0.002)
        if action == "capture" and memory == "pinned":
            order, is_stale = [first, second, 0, first], False
            graph, places = graph_of(model, order)
        elif action == "replay" and graph is not None:
            with pytest.raises(hostlink.Error) if is_stale else contextlib.nullcontext():
                found += [replayed(graph, places)[at] for at in order[:2]]
                expected += [resident[at].weight.clone() for at in order[:2]]
        elif action == "address":
            show(model, [first], own := places_for(model))
            found.append(hostlink.to_host(own[first], copy=True))
            expected.append(resident[first].weight.clone())
        for each, results in ((model, found), (resident, expected)):
            if action == "call":
                results.append(each[first](x))
            elif action == "two weights":
                results.append(torch.cat([each[first].weight, each[second].weight]))
            elif action == "view":  # It is read at the end, after any later writes.
                results.append(each[first](rows=second + 1))
            elif action == "write":
                hostlink.to_host(x, copy=True)  # The emulated device's copies end first.
                each[first].weight[second].add_(1)
                is_stale |= first in order and first in streamed
    assert same_bits(found, expected)


@needs_gpu
@pytest.mark.parametrize("share", [0, 0.5])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_captured_forward_pass_mixed_with_eager_ones(dtype, share):
    resident, model, _ = twins(layers(8, 2048, dtype), share)
    x = random_input(4, 2048, dtype=dtype)
    with torch.no_grad():
        model(x)
        with capturing() as graph:
            result = model(x)
        for seed in range(4):
            x.copy_(random_input(4, 2048, seed=seed, dtype=dtype))
            with torch.cuda.stream(torch.cuda.Stream()) if seed % 2 else contextlib.nullcontext():
                eager = model(random_input(4, 2048, seed=9, dtype=dtype)).cpu()
            graph.replay()
            assert same_bits(result, resident(x))
            assert same_bits(eager, resident(random_input(4, 2048, seed=9, dtype=dtype)))


@needs_gpu
def test_a_captured_backward_pass():
    resident, model, _ = twins(layers().requires_grad_(False), 0.3)
    x = random_input(4, 128).requires_grad_()

    def gradient(of):
        return torch.autograd.grad(of(x).square().sum(), x)[0]

    with torch.cuda.stream(torch.cuda.Stream()):
        gradient(model)
    torch.cuda.synchronize()
    with capturing() as graph:
        result = gradient(model)
    graph.replay()
    assert same_bits(result, gradient(resident))


@needs_gpu
def test_the_compilers_own_graphs():
    resident, model, _ = twins(layers())
    with torch.no_grad():
        compiled = [torch.compile(each, mode="reduce-overhead") for each in (model, resident)]
        for seed in range(4):
            assert same_bits(*(each(random_input(4, 128, seed=seed)).clone() for each in compiled))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("breaks", [False, True])
def test_a_whole_model_is_compiled(breaks):
    framework("transformers")
    from residency_support import TOKENS, small_model
    from torch._dynamo.testing import CompileCounterWithBackend

    results, frames = [], []
    for each in twins(small_model(), 0.3)[:2]:
        if breaks:
            each.model.layers[0].mlp.act_fn.forward = torch.compiler.disable(torch.relu)
        torch.compiler.reset()
        counter = CompileCounterWithBackend("aot_eager")
        compiled = torch.compile(each, backend=counter, fullgraph=not breaks)
        with torch.no_grad():
            results.append([compiled(TOKENS.to(each.device)).logits for _ in range(2)])
        frames.append(counter.frame_count)
    assert same_bits(*results)
    assert frames[1] <= 2 * frames[0]
