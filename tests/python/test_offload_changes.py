"""An offloaded model is converted, resized, adapted and moved as a resident one is."""

import copy
import gc
import pickle
import weakref

import pytest
from offload_support import is_within, layers, least_budget, random_input, same_bits, torch, twins
from residency_support import has_values, logits_of, small_model
from support import framework, is_on_device

import hostlink
from hostlink.torch import offload, offload_of

nn = torch.nn
LAYER = (128 * 128 + 128) * 4


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_a_conversion_and_its_reverse_keep_the_budget_and_the_parameters(mode):
    resident, model = hostlink.to_device(layers(12).half()), layers(12).half()
    handle, parameters = offload(model, device_budget=4 * LAYER), [*model.parameters()]
    before = handle.report().streamed
    for dtype in (torch.float32, torch.bfloat16, torch.float16):
        resident.to(dtype)
        with mode():
            assert model.to(dtype) is model
        x = random_input(4, 128, dtype=dtype)
        assert same_bits(model(x), resident(x))
        assert is_within(handle, 4 * LAYER)
    assert len(handle.report().streamed) == len(before)
    handle.remove()
    assert [*map(id, model.parameters())] == [*map(id, parameters)]
    assert has_values(model.state_dict(), resident.state_dict())


def test_converting_one_streamed_layer_moves_no_other():
    _, model, handle = twins(layers(40), 0.5)
    before = handle.report().resident
    model[0].half()
    assert handle.report().resident == before


def test_layers_that_outlive_their_model_keep_its_budget():
    offload(model := layers(12), device_budget=5 * LAYER)
    kept, dropped = model[2:], weakref.ref(model)
    del model
    assert dropped() is None
    resident = hostlink.to_device(layers(12)[2:])
    assert same_bits(*(each.half().float()(random_input(4, 128)) for each in (kept, resident)))
    report = offload_of(kept).report()
    assert (report.resident_bytes + report.buffer_bytes, report.moved_bytes > 0) == (
        5 * LAYER,
        True,
    )


def test_a_memory_format_is_taken_and_a_budget_that_is_outgrown_rises_to_the_least():
    def convolutions():
        torch.manual_seed(0)
        return nn.Sequential(*(nn.Conv2d(64, 64, 3, padding=1) for _ in range(3))).bfloat16()

    resident, model, handle = twins(convolutions())
    for each in (resident, model):
        each.to(torch.float32, memory_format=torch.channels_last)
    assert model[1].weight.stride() == resident[1].weight.stride()
    assert same_bits(model(random_input(1, 64, 8, 8)), resident(random_input(1, 64, 8, 8)))
    assert is_within(handle, least_budget(convolutions().float()))


MOVES = [
    hostlink.to_host,
    pytest.param(
        nn.Module.cpu, marks=pytest.mark.skipif(hostlink._core.emulated(), reason="needs a GPU")
    ),
]


@pytest.mark.parametrize("move", MOVES)
def test_a_move_to_the_host_ends_the_offload(move):
    resident, model, _ = twins(layers(), 0.6)
    move(model)
    assert {(type(each), is_on_device(each)) for each in model.parameters()} == {
        (nn.Parameter, False)
    }
    assert has_values(model.state_dict(), resident.state_dict())
    assert [vars(each).keys() for each in model.modules()] == [
        vars(each).keys() for each in resident.modules()
    ]
    with pytest.raises(ValueError, match="not offloaded"):
        offload_of(model)


def test_a_move_to_the_meta_device_ends_it_too():
    _, model, _ = twins(layers(), 0.6)
    assert all(each.is_meta for each in model.to("meta").parameters())


def test_a_part_that_has_left_for_the_host_stays_there():
    resident, model, _ = twins(layers(), 0.6)
    hostlink.to_host(model[0])
    rest = model[1:].half().float()
    assert not is_on_device(model[0].weight)
    assert same_bits(rest(random_input(4, 128)), resident[1:].half().float()(random_input(4, 128)))


def set_and_change(weight):
    values = random_input(128, 128)
    weight.data = values
    values.mul_(2)


def swap_and_restore(weight):
    backup = weight.data
    weight.data = torch.zeros_like(weight)
    weight.data = backup


ASSIGNMENTS = {
    "computed": lambda w: setattr(w, "data", w.data * 2),
    "its own transpose": lambda w: setattr(w, "data", w.data.t()),
    "a transposed copy": lambda w: setattr(w, "data", w.data.clone().t()),
    "changed afterwards": set_and_change,
    "put back": swap_and_restore,
}


@pytest.mark.parametrize("assign", ASSIGNMENTS.values(), ids=ASSIGNMENTS)
def test_assigning_data_leaves_earlier_views_their_values(assign):
    resident, model, handle = twins(layers(4))
    x, budget = random_input(4, 128), handle.report().buffer_bytes
    model(x)
    views = [each[1].weight.detach()[2:] for each in (model, resident)]
    for each in (model, resident):
        assign(each[1].weight)
    assert same_bits([model(x), views[0]], [resident(x), views[1]])
    assert is_within(handle, budget)
    handle.remove()
    assert has_values(model.state_dict(), resident.state_dict())


def test_data_that_another_tensor_shares_stays_resident_while_it_does():
    _, model, handle = twins(layers(4))
    values = random_input(2, 128, 128)
    model[1].weight.data = values[1]
    model(random_input(4, 128))
    values.fill_(5)
    assert model[1].weight.eq(5).all()
    del values
    model.half().float()
    assert "1.weight" in handle.report().streamed


class Rescaling(nn.Linear):
    def forward(self, x):
        self.weight.data = self.weight.data.clamp(-0.05, 0.05) * 1.5
        self.bias.data.div_(2)
        return super().forward(x)


def test_a_model_may_rescale_its_weights_in_forward():
    resident, model, handle = twins(nn.Sequential(*(Rescaling(128, 128) for _ in range(4))))
    for _ in range(3):
        assert same_bits(model(random_input(4, 128)), resident(random_input(4, 128)))
    assert is_within(handle, LAYER)
    assert handle.report().moved_bytes >= 12 * LAYER


def test_new_parameters_go_to_the_store_and_the_old_ones_are_freed():
    resident, model, handle = twins(layers(12))
    old, most = weakref.ref(model[0].weight.record), 0
    for own, other in zip(model, resident, strict=True):
        for each in (own, other):
            each.weight = nn.Parameter(hostlink.to_device(each.weight.detach() * 2))
        most = max(most, handle.report().resident_bytes)
    assert same_bits(model(random_input(4, 128)), resident(random_input(4, 128)))
    gc.collect()
    assert (most <= 3 * LAYER, is_within(handle, LAYER), old()) == (True, True, None)


@pytest.mark.parametrize("tied", [False, True])
def test_resize_token_embeddings(tied):
    model = small_model()
    if not tied:
        model.config.tie_word_embeddings = False
        model.lm_head.weight = nn.Parameter(model.lm_head.weight.detach().flip(0))
    resident, model, handle = twins(model, 0.2)
    report = handle.report()
    for each in (resident, model):
        torch.manual_seed(0)
        each.resize_token_embeddings(101, mean_resizing=False)
    assert same_bits(logits_of(model), logits_of(resident))
    assert (model.lm_head.weight is model.model.embed_tokens.weight) == tied
    assert is_within(handle, report.resident_bytes + report.buffer_bytes)


def adapted(model, **options):
    peft = framework("peft")
    torch.manual_seed(0)
    config = peft.LoraConfig(target_modules="all-linear", init_lora_weights=False, **options)
    return peft.get_peft_model(model, config)


@pytest.mark.parametrize("safely", [False, True])
def test_merge_and_unload_writes_through_and_leaves_the_files_alone(safely, tmp_path):
    hostlink.save(tmp_path / "weights", small_model().state_dict())
    saved, model = (tmp_path / "weights").read_bytes(), small_model()
    handle = offload(model, device_budget="60KiB", weights=tmp_path / "weights")
    models = model, hostlink.to_device(small_model())
    merged = [adapted(each).merge_and_unload(safe_merge=safely) for each in models]
    assert same_bits(*map(logits_of, merged))
    assert not same_bits(logits_of(merged[0]), logits_of(hostlink.to_device(small_model())))
    assert is_within(handle, 60 << 10)
    assert (tmp_path / "weights").read_bytes() == saved


def test_peft_does_not_take_an_offloaded_model_for_a_compiled_one():
    framework("peft")
    from peft.utils.hotswap import prepare_model_for_compiled_hotswap

    resident, model, _ = twins(adapted(small_model()), 0.3)
    prepare_model_for_compiled_hotswap(model, target_rank=16, check_compiled="error")
    assert same_bits(logits_of(model), logits_of(resident))


def gradients_of(model):
    tokens = torch.tensor([[3, 1, 4, 1, 5]], device=model.device)
    model(input_ids=tokens, labels=tokens).loss.backward()
    return [each.grad for each in model.parameters() if each.requires_grad]


@pytest.mark.parametrize("order", ["adapted first", "offloaded first"])
def test_what_requires_grad_beside_frozen_weights_trains(order):
    options = {"r": 64, "modules_to_save": ["o_proj"]}
    resident = hostlink.to_device(adapted(small_model(), **options))
    trained = sum(each.nbytes for each in resident.parameters() if each.requires_grad)
    if order == "adapted first":
        handle = offload(model := adapted(small_model(), **options), device_budget=trained + 20_000)
    else:
        handle = offload(model := small_model(), device_budget="50KiB")
        options |= {"r": 1}
        resident = adapted(hostlink.to_device(small_model()), **options)
        model = adapted(model, **options)
    assert same_bits(gradients_of(model), gradients_of(resident))
    assert handle.report().streamed


def test_under_autocast_backward_keeps_no_converted_weight():
    def run(model):
        saved, x = [], random_input(4, 128).requires_grad_()
        device = x.device.type
        keeping = torch.autograd.graph.saved_tensors_hooks(
            lambda t: saved.append(t) or t, lambda t: t
        )
        with torch.autocast(device, torch.bfloat16), keeping:
            result = model.requires_grad_(False)(x)
        model[0].weight.data.zero_()
        result.float().square().sum().backward()
        return [result, x.grad], sum(each.nbytes for each in saved if type(each) is torch.Tensor)

    resident, model, _ = twins(layers())
    (expected, kept_by_resident), (found, kept) = run(resident), run(model)
    assert same_bits(found, expected)
    assert kept < 128 * 128 <= kept_by_resident / 16


def test_a_conversion_under_autocast_is_a_tensor_of_its_own():
    resident, model, _ = twins(layers(3).requires_grad_(False))
    with torch.autocast(resident[0].weight.device.type, torch.bfloat16):
        found, expected = (each[1].weight.t().to(torch.float16) for each in (model, resident))
    assert found.stride() == expected.stride()
    for each in (found, expected):
        each[0].mul_(2)
    assert same_bits([found, hostlink.to_host(found)], [expected, expected])
    assert same_bits(model[1].weight, resident[1].weight)


class WithBuffers(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("table", torch.randn(128, 128) / 8)
        self.register_buffer("calls", torch.zeros(()))
        self.recurrent = nn.GRU(128, 128, 2)

    def forward(self, x):
        self.recurrent.flatten_parameters()
        self.table[0] += self.calls.add_(1)
        return self.recurrent(x @ self.table)[0]


@pytest.mark.filterwarnings("error:RNN module weights")
def test_buffers_and_rnns_stream_when_they_must_and_the_report_names_what_cannot():
    model = nn.Sequential(*(WithBuffers() for _ in range(3)))
    model[0].nothing = nn.Parameter(torch.zeros(0, 4))
    resident = hostlink.to_device(copy.deepcopy(model.requires_grad_(False)))
    handle = offload(model, device_budget=least_budget(model))
    own = copy.deepcopy(model)
    for _ in range(2):
        results = [each(random_input(4, 128)) for each in (model, own, resident)]
        assert same_bits(results[:2], results[2:] * 2)
    report = handle.report()
    assert {"0.table", "2.recurrent.weight_hh_l1"} <= set(report.streamed)
    assert report.cannot_stream.keys() == {"0.calls", "1.calls", "2.calls", "0.nothing"}
    assert '"0.nothing". It is empty' in str(report)
    assert "less than 16 KiB" in report.cannot_stream["0.calls"]
    handle.remove()
    assert [*dict(model.named_buffers())] == [*dict(resident.named_buffers())]
    assert {type(each) for each in model.buffers()} == {torch.Tensor}


def test_buffers_stay_resident_while_the_budget_allows():
    model = nn.Sequential(WithBuffers(), *layers(20))
    streamed = offload(model, device_budget=20 * LAYER).report().streamed
    assert streamed
    assert not any(name.startswith("0.") for name in streamed)


def test_a_pickled_model_is_ordinary_and_names_no_code_of_hostlinks():
    resident, model, _ = twins(nn.Sequential(WithBuffers(), *layers(2)))
    pickled = pickle.dumps(model)
    assert b"hostlink." not in pickled
    loaded = hostlink.to_device(pickle.loads(pickled))
    assert same_bits(loaded(random_input(4, 128)), resident(random_input(4, 128)))
