"""Any use of an offloaded weight works on its values, or raises."""

import copy
import io

import pytest
from offload_support import assert_threads_share, layers, random_input, same_bits, torch, twins
from support import is_on_device, needs_gpu

import hostlink
from hostlink.torch import offload

nn = torch.nn
MODES = [torch.enable_grad, torch.no_grad, torch.inference_mode]
READS = {
    "clone": lambda w: w.clone(),
    "data": lambda w: w.data + 0,
    "transposed": lambda w: w.T[3:40:2, None, -5:],
    "reshaped": lambda w: w.t().reshape(-1),
    "flat": lambda w: w.reshape(-1)[7:].contiguous(),
    "bits": lambda w: w.detach()[1:].view(torch.int16),
    "chunks": lambda w: w.chunk(3, 1),
    "rows": lambda w: [*w[:3]],
    "expanded": lambda w: w[5].expand(3, -1),
    "indexed": lambda w: w[torch.tensor([3, 1], device=w.device)],
    "converted": lambda w: w.to(torch.float64),
    "on the host": lambda w: w.cpu(),
    "in a list": lambda w: torch.cat([w, w.t()]),
    "by keyword": lambda w: torch.clamp(w.t(), min=w),
    "itself": lambda w: nn.functional.dropout(w, training=False),
    "unsafe view": lambda w: torch.ops.aten._unsafe_view(w, [-1]),
    "permuted": lambda w: torch.einsum("ij->ji", w),
    "complex": lambda w: torch.view_as_complex(w.view(-1, 2)).conj().resolve_conj(),
    "adopted": lambda w: w.new_empty(0).set_(w.detach()),
    "numbers": lambda w: torch.tensor([w[0, 1].item(), *w[2].tolist()]),
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("read", READS.values(), ids=READS)
def test_a_read_keeps_its_values_after_the_buffer_has_moved_on(read, mode):
    resident, model, _ = twins(layers(3))
    with mode():
        found = read(model[1].weight)
        model(random_input(2, 128))
        assert same_bits(found, read(resident[1].weight))


WRITES = {
    "whole": lambda w: w.add_(1),
    "data": lambda w: w.data.zero_(),
    "assigned back": lambda w: setattr(w, "data", w.data.mul_(2)),
    "a column": lambda w: w.t()[3].fill_(1),
    "an element": lambda w: w.reshape(-1).__setitem__(0, 1),
    "out": lambda w: torch.neg(w, out=w),
    "a list": lambda w: torch._foreach_add_([w[:5], w[5:]], 1),
    "by hostlink": lambda w: hostlink.copy(w[3], torch.ones(128)),
    "from itself": lambda w: w[:64].copy_(w[64:]),
    "converted": lambda w: w.copy_(torch.arange(128)),
    "transposed": lambda w: w.t().copy_(torch.arange(128.0 * 128).view(128, 128)),
    "complex": lambda w: torch.view_as_complex(w.view(-1, 2)).mul_(1j),
}


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_a_write_in_place_reaches_the_store_and_the_buffer(write, mode):
    resident, model, _ = twins(layers(3), 0.9)
    assert type(model[1].weight) is not nn.Parameter
    x, state = random_input(2, 128), model.state_dict()
    model(x)
    with mode():
        write(model[1].weight)
        write(resident[1].weight)
    assert same_bits([model(x), state["1.weight"]], [resident(x), resident[1].weight])


@pytest.mark.filterwarnings("ignore:An output with one or more elements was resized")
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize(
    "change",
    [
        lambda w: w.t_(),
        lambda w: w.detach().resize_(3),
        lambda w: torch.neg(w[0].clone(), out=w),
        lambda w: int(w.data_ptr()),
        lambda w: w.data_ptr() % 16,
        lambda w: hex(w.data_ptr()),
    ],
)
def test_another_shape_in_place_or_a_pointer_outside_any_call_is_refused_by_name(change, mode):
    resident, model, _ = twins(layers(3))
    with mode(), pytest.raises(hostlink.Error, match=r"1\.weight.*remove\(\)") as refusal:
        change(model[1].weight)
    assert refusal.value.code == "offloaded"
    assert same_bits(model[1].weight, resident[1].weight)


@pytest.mark.filterwarnings("ignore:Sparse")
def test_a_sparse_tensor_keeps_the_values_that_it_was_given():
    resident, model, _ = twins(layers(3))
    places = hostlink.to_device(torch.arange(128)[None])
    sparse = torch.sparse_coo_tensor(places, model[1].bias.detach(), (128,))
    model(random_input(2, 128))
    assert same_bits(sparse.to_dense(), resident[1].bias)


def test_nothing_reaches_past_a_weight_or_gets_its_memory():
    _, model, _ = twins(layers(3), 0.9)
    weight = model[1].weight.detach()

    def adopted():
        other = torch.empty(0)
        other.data = weight
        return other

    for attempt, kind in [
        (lambda: weight.as_strided((128, 128), (128, 1), 1), hostlink.Error),
        (lambda: adopted().sum(), RuntimeError),
        (lambda: torch.Tensor.data_ptr(weight), RuntimeError),
        (lambda: weight.untyped_storage().data_ptr(), RuntimeError),
        (lambda: torch.from_dlpack(weight), RuntimeError),
    ]:
        with pytest.raises(kind):
            attempt()


def test_a_state_dict_gives_the_values_even_after_remove():
    resident, model, handle = twins(layers())
    state, expected = model.state_dict(), [*resident.state_dict().values()]
    saved = io.BytesIO()
    torch.save(state, saved)
    loaded = torch.load(io.BytesIO(saved.getvalue()), weights_only=True)
    other = hostlink.to_device(
        layers().apply(lambda each: getattr(each, "reset_parameters", int)())
    )
    other.load_state_dict(state)
    on_host = hostlink.to_host(state)
    assert not any(map(is_on_device, on_host.values()))
    halved = hostlink.to_device(state, float_dtype="float16")
    assert same_bits([*halved.values()], [each.half() for each in expected])
    twin = copy.deepcopy(model)
    handle.remove()
    for each in (state, loaded, other.state_dict(), on_host, twin.state_dict()):
        assert same_bits([*each.values()], expected)


def test_backward_fetches_frozen_weights():
    resident, model, _ = twins(layers(), 0.3)
    gradients = []
    for each in (resident, model):
        x = random_input(4, 128).requires_grad_()
        each.requires_grad_(False)(x).square().sum().backward()
        gradients.append(x.grad)
    assert same_bits(*gradients)


class Awkward(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(50, 64)
        self.positions = nn.Parameter(torch.randn(16, 64))
        self.twice = nn.Linear(64, 64)
        self.attention = nn.MultiheadAttention(64, 4, batch_first=True)
        self.encoder = nn.TransformerEncoderLayer(64, 4, 128, batch_first=True)
        self.normed = nn.utils.parametrizations.weight_norm(nn.Conv1d(64, 64, 3, padding=1))
        self.statistics = nn.BatchNorm1d(64)
        self.recurrent = nn.LSTM(64, 64, batch_first=True)
        self.unused = nn.Linear(64, 64)
        self.empty = nn.Parameter(torch.empty(0, 3))
        self.head = nn.Linear(64, 50, bias=False)
        self.head.weight = self.words.weight

    def forward(self, tokens, fails=False):
        x = self.twice(self.words(tokens) + self.positions[: tokens.shape[1]])
        x = self.encoder(self.attention(x, x, x, need_weights=False)[0])
        if fails:
            self.unused(x[..., :5])
        x = self.statistics(self.normed(x.mT)).mT
        return self.head(self.twice(self.recurrent(x)[0]))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("share", [0, 0.6])
def test_a_model_needs_no_changes_and_may_fail_halfway(share, mode):
    resident, model, _ = twins(Awkward(), share)
    tokens = hostlink.to_device(torch.randint(50, (3, 9)))
    with mode():
        for _ in range(2):
            assert same_bits(model(tokens), resident(tokens))
            with pytest.raises(RuntimeError, match="shapes"):
                model(tokens, fails=True)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("frozen", [False, True])
def test_pytorch_chooses_the_products_that_it_does_for_a_resident_weight(frozen, mode):
    chosen, x = [], random_input(3, 9, 128).transpose(0, 1)
    for each in twins(layers(2).requires_grad_(not frozen))[:2]:
        with mode(), torch.autograd.profiler.profile() as profile:
            each[0](x)
        chosen.append(
            {event.name for event in profile.function_events if event.name.endswith("mm")}
        )
    assert chosen[0] == chosen[1] != set()


def test_a_model_may_be_offloaded_in_inference_mode():
    with torch.inference_mode():
        resident, model = hostlink.to_device(layers()), layers()
        handle = offload(model, device_budget="200KiB")
        assert same_bits(model(random_input(4, 128)), resident(random_input(4, 128)))
        handle.remove()
    assert same_bits([*model.parameters()], [*resident.parameters()])


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=needs_gpu)])
def test_compiled_blocks_share_one_graph(backend):
    from torch._dynamo.testing import CompileCounterWithBackend

    class Block(nn.Sequential):
        def forward(self, x):
            return x + self[2](self[1](self[0](x))) + self[1].weight.data[: len(x)]

    blocks = [Block(nn.LayerNorm(128), *layers(2)) for _ in range(12)]
    for seed, each in enumerate(nn.Sequential(*blocks).parameters()):
        each.data = torch.randn(each.shape, generator=torch.Generator().manual_seed(seed)) / 8
    resident, model, handle = twins(nn.Sequential(*blocks))
    results = []
    for each in (resident, model):
        torch.compiler.reset()
        counter = CompileCounterWithBackend(backend)
        for block in each:
            block.compile(backend=counter, fullgraph=True)
        with torch.no_grad():
            results.append([each(random_input(4, 128, seed=seed)) for seed in range(2)])
        assert counter.frame_count == 1
    assert same_bits(*results)
    assert handle.report().moved_bytes >= 2 * handle.report().streamed_bytes


def test_an_operator_of_another_library_may_keep_its_argument():
    kept = []

    @torch.library.custom_op("offload_test::keep", mutates_args=())
    def keep(weight: torch.Tensor) -> torch.Tensor:
        kept.append(weight)
        return weight.sum()

    resident, model, _ = twins(layers(3))
    keep(model[0].weight.detach())
    model(random_input(2, 128))
    assert same_bits(kept[0], resident[0].weight)


def test_threads_share_a_model():
    resident, model, _ = twins(layers(), 0.2)
    assert_threads_share(model, resident, calls=5)
