"""What autograd saves goes to the store, and backward gets the same values."""

import contextlib
import gc
import weakref

import pytest
from offload_support import layers, random_input, same_bits, torch
from support import registered_bytes, registered_for_good
from torch.utils.checkpoint import checkpoint

import hostlink
from hostlink import _core
from hostlink.torch import offload_activations

SIZE = 256 * 128 * 4
functional = torch.nn.functional


def saving(is_on=True):
    return offload_activations(least_bytes="16KiB") if is_on else contextlib.nullcontext()


def given(seed=0):
    return random_input(256, 128, seed=seed).requires_grad_()


@pytest.fixture
def taken():
    """Tells how much host memory has been taken since the test began."""
    before = registered_for_good()
    return lambda: registered_bytes() - before


def chain(x, count=6):
    for _ in range(count):
        x = x.sin()
    return x


def in_place_before_saving(x):
    y = x * 2
    first = y.sin().detach()
    y.add_(1)
    return chain(y.cos() * first)


GRAPHS = {
    "a chain": chain,
    "views": lambda x: chain(torch.mul(*(x * 2).chunk(2, 1)) * (x * 3)[:, 1:65].t().t()),
    "a small part": lambda x: chain((x * 2).repeat(8, 1)[301:400].cos()),
    "expanded": lambda x: chain((x * 2).expand(3, -1, -1) * x),
    "other types": lambda x: chain(
        x.double().exp().bfloat16().relu().float().masked_fill(x > 1, 0)
    ),
    "complex": lambda x: chain((torch.complex(x, x).conj() * torch.complex(x, -x)).abs()),
    "random": lambda x: chain(functional.rrelu(functional.dropout(x.sin()), training=True)),
    "an unused branch": lambda x: [chain(x), chain(x * 2)][0],
    "changed between saves": in_place_before_saving,
    "checkpoints": lambda x: checkpoint(
        chain, checkpoint(chain, chain(x), use_reentrant=False), 2, use_reentrant=True
    ),
    # A GPU adds a sparse product's terms in any order, so each sum has one.
    "sparse": lambda x: chain(torch.sparse.mm(x.detach()[:, 0].diag().to_sparse(), chain(x))),
}


@pytest.mark.parametrize("backward_is_inside", [False, True])
@pytest.mark.parametrize("graph", GRAPHS.values(), ids=GRAPHS)
def test_gradients_are_the_same(graph, backward_is_inside, taken):
    gradients = []
    for is_on in (False, True):
        x = given()
        torch.manual_seed(0)
        with saving(is_on):
            loss = graph(x).square().sum()
        with saving(is_on and backward_is_inside):
            loss.backward(retain_graph=True)
            loss.backward()
        gradients.append(x.grad)
    assert same_bits(*gradients)
    assert taken() > 0


def test_a_second_derivative():
    results = []
    for is_on in (False, True):
        x = given()
        with saving(is_on):
            (first,) = torch.autograd.grad(chain(x).sum(), x, create_graph=True)
            results.append(torch.autograd.grad(first.square().sum(), x))
    assert same_bits(*results)


def test_device_memory_is_given_up_until_backward_and_again_after_it():
    x, storages = given(), []
    with saving():
        for _ in range(6):
            x = x.sin()
            storages.append(weakref.ref(x.untyped_storage()))
    _core.synchronize(0)
    _core.enter()
    # The last that was saved stays, and the result is `x`.
    assert [each() is not None for each in storages] == [False] * 4 + [True] * 2
    x.sum().backward(retain_graph=True)
    node = x.grad_fn.next_functions[0][0].next_functions[0][0]
    fetched = weakref.ref(node._saved_self.untyped_storage())
    _core.enter()
    assert fetched() is None


@pytest.mark.parametrize("fails", [False, True])
def test_what_was_fetched_ahead_goes_with_a_graph_whose_backward_stopped_short(fails):
    def stop_short():
        with saving():
            middle = chain(given(), 4)
            loss = chain(middle, 3).sum()
        if not fails:
            return torch.autograd.grad(loss, middle)
        middle.register_hook(lambda _: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            return loss.backward()

    before = registered_for_good()
    stop_short()
    assert registered_for_good() == before


def test_a_shared_storage_is_stored_once_and_weights_and_small_tensors_never(taken):
    model = hostlink.to_device(layers(4))
    x, small = given(), random_input(4, 128)
    with saving():
        shared = x * 2
        results = [each(shared) for each in model] + [shared[:200].sin(), model(small)]
        results.append(chain(x, 1))
    assert taken() == SIZE
    del results


@pytest.mark.parametrize("rows", [4, 256], ids=["small", "stored"])
@pytest.mark.parametrize("what", ["an activation", "a view", "a weight"])
def test_a_saved_tensor_that_is_changed_in_place_is_noticed(what, rows):
    (layer,) = hostlink.to_device(layers(1))
    with saving():
        saved = given()[:rows] * 2
        loss = chain(layer(saved)).sum()
    with torch.no_grad():
        {"an activation": saved, "a view": saved[1], "a weight": layer.weight}[what].add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_backward_finds_each_tensor_on_its_way(monkeypatch):
    from hostlink.torch._residency.spiller import Spiller

    with saving():
        loss = chain(given()).sum()
    asked, fetch = [], Spiller.fetch

    def noting(self, arrays, later):
        asked.append((len(arrays), len(later)))
        return fetch(self, arrays, later)

    gc.collect()
    monkeypatch.setattr(Spiller, "fetch", noting)
    loss.backward()
    assert asked == [(0, 5), (1, 4), (1, 3), (1, 2), (1, 1), (1, 0)]


def test_host_memory_is_reused_whatever_the_lengths_until_trim(taken):
    with saving():
        for rows in [*range(64, 257, 8), *range(256, 63, -8)] * 2:
            chain(given()[:rows] * 2).sum().backward()
    assert 0 < taken() <= 5 * SIZE * 5 // 4
    hostlink.trim()
    assert taken() == 0


def test_a_forward_pass_between_two_parts_of_a_backward():
    results = []
    for is_on in (False, True):
        x = given()
        with saving(is_on):
            shared = x * 2
            first, second = shared.sin().sum(), shared.cos().sum()
            first.backward(retain_graph=True)
            (second + chain(x).sum()).backward()
        results.append(x.grad)
    assert same_bits(*results)


def test_a_compiled_model(taken):
    results = []
    for is_on in (False, True):
        model = hostlink.to_device(layers(4))
        with saving(is_on):
            torch.compile(model, backend="aot_eager")(given()).square().sum().backward()
        results.append([each.grad for each in model.parameters()])
    assert same_bits(*results)
    assert taken() > 0


def test_an_operation_that_writes_what_it_has_saved(monkeypatch):
    from hostlink.torch._training.activations import _Span

    store, results = _Span.store, []
    monkeypatch.setattr(_Span, "store", lambda span: (store(span), _core.synchronize(0)))
    for is_on in (False, True):
        x = given()
        torch.manual_seed(0)
        with saving(is_on):
            chain(functional.rrelu(x * 2, training=True)).sum().backward()
        results.append(x.grad)
    assert same_bits(*results)
