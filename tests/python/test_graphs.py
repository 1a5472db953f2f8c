"""A CUDA graph is right after a park in stable memory, and is otherwise refused."""

import gc
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from park_support import batch, new_model, nn, refuses, torch, values_of
from support import EMULATED, framework, needs_gpu

import hostlink
from hostlink import _core
from hostlink._arrays import torch_graphs
from hostlink._arrays.torch_gpu import GPU
from hostlink.torch import park, stabilize, stable_memory


class EmulatedGraph:
    """Stands in for PyTorch's where there is no GPU. A replay runs the step again."""

    def capture_begin(self, pool):
        self._pool = pool or (id(self), 0)

    def capture_end(self):
        pass

    def pool(self):
        return self._pool

    def replay(self):
        self.output.copy_(self.step())


torch_graphs.watch(EmulatedGraph, (EmulatedGraph, "replay"))


@pytest.fixture
def capture(monkeypatch):
    """Gives a graph of `model(x)`, and its output."""

    def on_gpu(model, x, pool=None):
        model(x)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, pool):
            output = model(x)
        return graph, output

    def emulated(model, x, pool=None):
        graph, output = EmulatedGraph(), hostlink.to_device(model(x))
        addresses = [each.data_ptr() for each in [x, output, *model.parameters()]]
        monkeypatch.setattr(_core, "captured_addresses", lambda *stream: sorted(addresses))
        graph.capture_begin(pool)
        graph.step, graph.output = lambda: model(x), output
        graph.capture_end()
        pools[output.data_ptr()] = graph.pool()
        return graph, output

    def with_pools(device):
        return [each._replace(pool=pools.get(each.start, each.pool)) for each in segments(device)]

    pools, segments = {}, GPU.segments
    monkeypatch.setattr(GPU, "segments", with_pools)
    with torch.no_grad():
        yield emulated if EMULATED else on_gpu


def test_a_graph_is_refused_once_offload_has_taken_its_weights(capture):
    least_budget = framework("offload_support").least_budget
    model, other = new_model(), new_model()
    (graph, _), (unrelated, output) = capture(model, batch()), capture(other, x := batch())
    hostlink.torch.offload(model, device_budget=least_budget(model))
    with pytest.raises(hostlink.Error, match="Capture the graph again"):
        graph.replay()
    assert replays(unrelated, output, other(x))


def replays(graph, output, expected):
    output.zero_()
    graph.replay()
    return torch.equal(output, expected)


def names_stabilize(graph):
    with pytest.raises(hostlink.Error, match=r"hostlink\.torch\.stabilize") as caught:
        graph.replay()
    return caught.value.code == "parked"


def test_a_graph_over_ordinary_memory_is_refused_and_other_graphs_go_on(capture):
    model, other, x = new_model().eval(), new_model().eval(), batch()
    (graph, _), others = capture(model, x), capture(other, x)
    expected, replay = model(x), graph.replay
    with park(model):
        assert names_stabilize(graph)
        assert replays(*others, expected)
    assert names_stabilize(graph)
    with pytest.raises(hostlink.Error, match=r"Sequential\.0\.weight"):
        replay()
    assert replays(*others, expected)
    later = capture(model, x)
    assert replays(*later, expected)
    stabilize(model)
    assert names_stabilize(later[0])


@pytest.mark.parametrize("made_stable", ["in a block", "afterwards"])
def test_graphs_over_stable_memory_take_turns(capture, made_stable):
    x = batch()
    if made_stable == "in a block":
        with stable_memory():
            models = [new_model().eval(), new_model().eval()]
            graphs = [capture(each, x) for each in models]
    else:
        stabilize(models := [new_model().eval(), new_model().eval()])
        graphs = [capture(each, x) for each in models]
    models[1][0].bias.add_(1)
    expected = [each(x) for each in models]
    parked = [park(each) for each in models]
    for at in (0, 1, 1, 0):
        parked[at].resume()
        assert refuses(graphs[1 - at][0].replay)
        assert replays(*graphs[at], expected[at])
        parked[at] = park(models[at], unchanged=True)


def test_a_graph_that_reads_another_graphs_output_waits_for_that_pool(capture):
    x = batch()
    with stable_memory():
        encoder, decoder = new_model().eval(), new_model().eval()
        first, encoded = capture(encoder, x)
        second = capture(decoder, encoded)
    expected = decoder(encoder(x))
    first.replay()
    with park(encoder):
        assert refuses(encoded.sum)
        with pytest.raises(hostlink.Error, match="points to a CUDA graph's pool, which is parked"):
            second[0].replay()
    assert replays(*second, expected)
    with park(decoder) as parked, park(encoder):
        parked.resume()
        assert replays(*second, expected)
        assert refuses(first.replay)


def test_a_graph_whose_addresses_are_unknown_is_taken_to_point_anywhere(capture, monkeypatch):
    with stable_memory():
        model, other, x = new_model().eval(), new_model(), batch()
    graph, output = capture(model, x)
    torch_graphs._records[graph].addresses = None
    with park(other):
        assert refuses(graph.replay)
    assert replays(graph, output, model(x))
    monkeypatch.setattr(torch_graphs, "first_move", [])
    del torch_graphs._records[graph]  # As if it had been captured before hostlink's import.
    assert replays(graph, output, model(x))
    park(batch()).resume()
    assert names_stabilize(graph)


class Wide(nn.Linear):
    """Its graph's pool is far larger than its weights."""

    def __init__(self):
        super().__init__(96, 96, device="cuda")

    def forward(self, x):
        return super().forward(x).repeat(16384, 1).sin()[:8].clone()


@needs_gpu
def test_a_pool_is_parked_with_its_model_and_keeps_values_that_no_tensor_holds(capture):
    x = batch()
    with stable_memory():
        model, second = Wide(), torch.cuda.CUDAGraph()
        first, passed = capture(model, x)
        with torch.cuda.graph(second, first.pool()):
            output = passed.double() + model.bias
    expected = model(x).double() + model.bias
    del passed
    first.replay()
    for unchanged in (True, True, False):
        with park(model, unchanged=unchanged) as parked:
            assert parked.report().freed_bytes >= 96 << 20
            assert refuses(output.sum)
            assert refuses(second.replay)
            torch.full((1 << 26,), 7.0, device="cuda")
        assert replays(second, output, expected)


@needs_gpu
def test_a_shared_pool_leaves_with_the_last_model_and_returns_for_any(capture):
    x = batch()
    with stable_memory():
        models, pool = [Wide(), Wide(), Wide()], torch.cuda.graph_pool_handle()
        graphs = [capture(each, x, pool) for each in models[:2]]
    expected = [each(x) for each in models]
    first = park(models[0])
    assert "not parked shares the pool" in repr(first.report())
    assert replays(*graphs[1], expected[1])
    second = park(models[1])
    assert second.report().freed_bytes >= 96 << 20
    first.resume()
    assert replays(*graphs[0], expected[0])
    first = park(models[0])
    assert replays(*capture(models[2], x, pool), expected[2])
    first.resume()
    second.resume()
    assert all(replays(*graphs[at], expected[at]) for at in (0, 1))


@needs_gpu
def test_a_pool_that_is_not_stable_is_named_and_an_output_outlives_its_parked_graph(capture):
    stabilize(model := Wide())
    graph, _ = capture(model, x := batch())
    with park(model) as parked:
        (stayed,) = [each for each in parked.report().stayed if "pool" in each.name]
    assert (stayed.nbytes >= 96 << 20, "outside stable_memory" in stayed.reason) == (True, True)
    with stable_memory():
        graph, output = capture(model, x)
    graph.replay()
    with park(model):
        del graph
        gc.collect()
        torch.cuda.empty_cache()
    assert torch.equal(output, model(x))


@needs_gpu
def test_a_captured_training_step_goes_on_as_if_it_had_never_been_parked():
    def weights_after(parking):
        with stable_memory():
            model, x, graph = new_model(), batch(), torch.cuda.CUDAGraph()
            optimizer = torch.optim.AdamW(model.parameters(), 0.01, capturable=True)

            def step():
                optimizer.zero_grad()
                model(x).square().mean().backward()
                optimizer.step()

            torch.cuda.synchronize()
            with torch.cuda.stream(torch.cuda.Stream()):
                step()
            with torch.cuda.graph(graph):
                step()
        for _ in range(4):
            graph.replay()
            if parking:
                gradient = model[0].weight.grad
                expected = gradient.cpu()
                with park(model, optimizer, unchanged=True):
                    assert torch.equal(gradient.detach().cpu(), expected)
        return values_of(model, optimizer)

    assert weights_after(True) == weights_after(False)


@needs_gpu
@pytest.mark.parametrize("is_stable", [False, True])
def test_a_park_and_a_resume_succeed_while_another_thread_captures(is_stable, tmp_path):
    weights, x, graph = torch.zeros(16 << 20, device="cuda"), batch(), torch.cuda.CUDAGraph()
    other, side = torch.zeros(16 << 20, device="cuda"), torch.cuda.Stream()
    stabilize(weights if is_stable else None)
    begun, finished = threading.Event(), threading.Event()
    torch.cuda._sleep(1)

    def capturing():
        with torch.cuda.graph(graph):
            doubled = x * 2
            begun.set()
            assert finished.wait(60)
            return doubled + 1

    with ThreadPoolExecutor(1) as pool:
        output = pool.submit(capturing)
        try:
            assert begun.wait(60)
            with torch.cuda.stream(side):
                torch.cuda._sleep(400_000_000)
                weights.fill_(2)
            park(weights).resume()
            hostlink.save_async(tmp_path / "w", {"w": weights}).wait()
            parked, reserved = park(other), torch.cuda.memory_reserved()
        finally:
            finished.set()
    assert replays(graph, output.result(), x * 2 + 1)
    assert weights.unique().tolist() == [2]
    assert "capture has ended" in repr(parked.report())
    assert torch.cuda.memory_reserved() != reserved


@needs_gpu
@pytest.mark.parametrize("job", ["by_hand", "generate", "two_compiled", "ordinary_compiled"])
def test_models_in_graphs_are_equal_after_many_parks(job):
    """The compiler keeps one pool for a whole process, so each job has a process of its own."""
    program = Path(__file__).with_name("graph_jobs.py")
    subprocess.run([sys.executable, program, job], check=True, timeout=600)
