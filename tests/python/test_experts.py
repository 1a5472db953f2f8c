"""Transformers' mixtures of experts move only the experts that they use, and give the same bits."""

import copy
import functools
import os
import types

import pytest
from architectures import TRANSFORMERS
from offload_graph_support import capturing
from offload_support import (
    bytes_moved_by,
    generated,
    is_within,
    random_input,
    read_at,
    same_bits,
    settled_report,
    size_of,
    torch,
    twins,
)
from pretrained_support import DEVICE
from support import framework, needs_gpu

import hostlink
from hostlink.torch import from_pretrained, offload, offload_of
from hostlink.torch._offload import next_experts
from hostlink.torch._residency.rows import Rows

transformers = framework("transformers")
AUTO = transformers.AutoModelForCausalLM
EXPERTS = 16
WAYS = ["eager", "batched_mm", "grouped_mm"]
FUSED = ["mixtral", "qwen3_moe", "deepseek_v3", "gpt_oss"]


def mixture(name, way=None):
    """Four layers, of which the experts are most of the bytes."""
    auto, sizes, _ = TRANSFORMERS[name]
    counts = ("num_experts", "num_local_experts", "n_routed_experts")
    sizes = sizes | {key: EXPERTS for key in counts if key in sizes}
    wider = {"moe_intermediate_size": 128, "first_k_dense_replace": 0}
    sizes |= {key: size for key, size in wider.items() if key in sizes}
    sizes |= {"max_position_embeddings": 512} | ({"experts_implementation": way} if way else {})
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(name, **sizes)
    return getattr(transformers, auto).from_config(config).bfloat16().eval()


def prompt(*shape, seed=0):
    return torch.randint(3, 96, shape, generator=torch.Generator().manual_seed(seed))


def logits(model, tokens):
    tokens = tokens.to(model.device)
    sides = {"decoder_input_ids": tokens} if model.config.is_encoder_decoder else {}
    with torch.no_grad():
        return model(tokens, **sides).logits


def expert_bytes(model):
    return sum(each.nbytes for name, each in model.named_parameters() if ".experts." in name)


@pytest.mark.parametrize("share", [0, 0.5])
@pytest.mark.parametrize(
    ("name", "way"),
    [
        *((name, way) for name in FUSED for way in WAYS),
        ("llama4_text", None),
        ("switch_transformers", None),
    ],
)
def test_prompts_and_single_tokens_in_any_order(name, way, share):
    resident, model, handle = twins(mixture(name, way), share)
    budget = sum(
        getattr(handle.report(), f"{each}_bytes") for each in ("resident", "buffer", "cache")
    )
    for seed, shape in enumerate([(1, 1), (1, 300), (1, 1), (3, 1), (2, 9), (1, 1), (1, 300)]):
        tokens = prompt(*shape, seed=seed)
        with torch.inference_mode(seed % 3 == 2):
            assert same_bits(logits(model, tokens), logits(resident, tokens)), shape
    assert same_bits(generated(model, prompt(2, 5), 3), generated(resident, prompt(2, 5), 3))
    assert is_within(handle, budget)
    assert (settled_report(handle).expert_hit_rate > 0) == (share > 0)


@pytest.mark.parametrize(
    ("name", "way", "chosen"),
    [
        *(("qwen3_moe", way, 2) for way in WAYS),
        ("gpt_oss", "eager", 2),
        ("llama4_text", None, 1),
    ],
)
def test_a_token_moves_the_experts_that_the_cache_lacks_and_no_others(name, way, chosen):
    resident, model, handle = twins(mixture(name, way), 0.6)
    report, token = handle.report(), prompt(1, 1)
    assert all(".experts." in each or "embed_tokens" in each for each in report.streamed)
    weights = dict(model.named_parameters())
    experts = sum(weights[each].nbytes for each in report.streamed if ".experts." in each)
    assert experts > 0.95 * expert_bytes(model)
    if name != "llama4_text":  # Its first call looks at whole weights, to see that they are finite.
        _, moved = bytes_moved_by(handle, lambda: logits(model, token))
        assert 0 <= moved - experts * chosen // EXPERTS <= 128  # A row of the table.
    logits(model, token)
    result, moved = bytes_moved_by(handle, lambda: logits(model, token))
    assert moved <= 128
    assert same_bits(result, logits(resident, token))


def test_of_experts_that_are_modules_only_those_that_are_called_move():
    switch = mixture("switch_transformers")
    logits(switch, prompt(1, 1))  # Its routers convert their weights in the first call.
    resident, model, handle = twins(switch, 0.7)
    called = set()
    for name, each in resident.named_modules():
        if name.rpartition(".")[2].startswith("expert_"):
            each.register_forward_pre_hook(lambda module, _: called.add(module))
    for seed in range(4):
        earlier = set(called)
        expected = logits(resident, tokens := prompt(1, 3, seed=seed))
        result, moved = bytes_moved_by(handle, functools.partial(logits, model, tokens))
        assert same_bits(result, expected)
        assert moved == sum(map(size_of, called - earlier))
    assert called
    assert settled_report(handle).limit is None
    logits(model, prompt(1, 300))
    assert settled_report(handle).limit is not None


def test_a_long_prompt_is_streamed_and_leaves_the_cache_alone():
    _, model, handle = twins(mixture("mixtral", "grouped_mm"), 0.4)
    logits(model, prompt(1, 1))
    for seed in range(3):
        logits(model, prompt(1, 300, seed=seed))
    assert settled_report(handle).limit is not None
    logits(model, prompt(1, 1))
    assert settled_report(handle).expert_hit_rate == 0.5


def test_llama_4_has_the_nan_of_an_expert_that_no_token_chose():
    resident, model, _ = twins(mixture("llama4_text"), 0.5)
    assert logits(model, prompt(1, 1)).isfinite().all()
    for each in (model, resident):
        with torch.no_grad():
            each.model.layers[0].feed_forward.experts.down_proj[:, 0, 0] = 0
    logits(model, prompt(1, 1))
    chosen = resident.model.layers[0].feed_forward.router
    chosen.register_forward_hook(lambda _, args, result: scores.append(result[0]))
    scores = []
    logits(resident, prompt(1, 1))
    for each in (model, resident):
        with torch.no_grad():
            each.model.layers[0].feed_forward.experts.down_proj[scores[0].argmin(), 0, 0] = (
                torch.inf
            )
        assert logits(each, prompt(1, 1)).isnan().all()


@pytest.mark.parametrize("way", WAYS)
def test_adapters_train_through_the_experts(way):
    peft, results = framework("peft"), []
    resident, model, handle = twins(mixture("qwen3_moe", way), 0.6)
    tokens = prompt(1, 2).to(resident.device)
    for each in (resident, model):
        torch.manual_seed(0)
        config = peft.LoraConfig(target_modules=["q_proj", "v_proj"], init_lora_weights=False)
        tuned = peft.get_peft_model(each, config)
        trained = [weight for weight in tuned.parameters() if weight.requires_grad]
        for _ in range(2):
            loss = tuned(input_ids=tokens, labels=tokens).loss
            step = functools.partial(torch.autograd.grad, loss, trained)
            gradients, moved = bytes_moved_by(handle, step)
        results.append(gradients)
    assert same_bits(*results)
    assert moved == 0  # Backward found in the cache what forward had put there.


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("source", ["files", "pageable"])
def test_the_host_fetches_what_kernels_cannot_reach(way, source, tmp_path):
    resident = mixture("qwen3_moe", way)
    model, budget = copy.deepcopy(resident), size_of(resident) // 2
    resident.save_pretrained(tmp_path)
    options = {"weights": tmp_path} if source == "files" else {"memory": "pageable"}
    handle = offload(model, device_budget=budget, **options)
    assert handle.report().pinned_bytes == 0
    hostlink.to_device(resident)
    _, moved = bytes_moved_by(handle, lambda: logits(model, prompt(1, 1)))
    assert 0 <= moved - expert_bytes(model) * 2 // EXPERTS <= 128
    for seed, shape in enumerate([(1, 1), (1, 300), (2, 3), (1, 1)]):
        tokens = prompt(*shape, seed=seed)
        assert same_bits(logits(model, tokens), logits(resident, tokens))
    assert settled_report(handle).expert_hit_rate > 0


@pytest.mark.parametrize("way", WAYS[1:])
def test_a_compiled_model_moves_only_its_tokens_experts(way):
    resident, model, handle = twins(mixture("mixtral", way), 0.6)
    results = []
    for each in (resident, model):
        torch.compiler.reset()
        compiled = torch.compile(each, backend="aot_eager", fullgraph=True)
        result, moved = bytes_moved_by(handle, functools.partial(logits, compiled, prompt(1, 1)))
        results.append(result)
    assert same_bits(*results)
    assert 0 <= moved - expert_bytes(model) * 2 // EXPERTS <= 128


@needs_gpu
@pytest.mark.parametrize("share", [0, 0.5])
@pytest.mark.parametrize("name", [*FUSED, "llama4_text"])
@pytest.mark.parametrize("way", WAYS[1:])
def test_a_captured_layer_follows_its_router_and_writes_to_experts(way, name, share):
    if name == "llama4_text" and way != WAYS[1]:
        pytest.skip("Llama 4 has one implementation")
    whole = mixture(name, None if name == "llama4_text" else way)
    layers = [getattr(each, "mlp", None) or each.feed_forward for each in whole.model.layers]
    resident, model, _ = twins(torch.nn.ModuleList(layers).requires_grad_(False), share)
    x = random_input(1, 1, 64, dtype=torch.bfloat16)
    model[0](x)
    with capturing() as graph:
        result = model[0](x)
    is_whole_in_the_cache = name != "llama4_text"
    for seed in range(6):
        x.copy_(random_input(1, 1, 64, seed=seed // 2, dtype=torch.bfloat16))
        for each in (model, resident) if seed == 3 and is_whole_in_the_cache else ():
            each[0].experts.down_proj.mul_(2)
        model[1](random_input(1, 200 if seed % 2 else 1, 64, dtype=torch.bfloat16))
        graph.replay()
        assert same_bits(result, resident[0](x))


@needs_gpu
@pytest.mark.parametrize("way", WAYS[1:])
@pytest.mark.parametrize("name", FUSED)
@pytest.mark.parametrize("count", [2, 4])
def test_a_graph_prefetches_the_next_layers_experts(name, way, count, monkeypatch):
    """With two layers, the capture ends before the fetch that the last prefetch is for."""

    def run(layers):
        results = [each(x) for each in layers[:count]]
        return [each[0] if isinstance(each, tuple) else each for each in results]

    layers = torch.nn.ModuleList(each.mlp for each in mixture(name, way).model.layers)
    resident, model, _ = twins(layers.requires_grad_(False), 0.5)
    x, guesses = random_input(1, 1, 64, dtype=torch.bfloat16), noting_prefetches(monkeypatch)
    run(model)
    with capturing() as graph:
        results = run(model)
    assert len(guesses) == min(count, 3)
    for seed in range(6):
        x.copy_(random_input(1, 1, 64, seed=seed, dtype=torch.bfloat16))
        graph.replay()
        assert same_bits(results, run(resident))


def noting_prefetches(monkeypatch):
    def noting(rows, likely, most_rows):
        guesses.append((rows.record.name, likely))
        prefetch(rows, likely, most_rows)

    guesses, prefetch = [], Rows.prefetch
    monkeypatch.setattr(Rows, "prefetch", noting)
    return guesses


@pytest.mark.parametrize("name", FUSED)
def test_a_prefetch_asks_the_next_layers_router_and_only_in_a_graph(name, monkeypatch):
    layers = torch.nn.ModuleList(each.mlp for each in mixture(name, "batched_mm").model.layers)
    resident, model, handle = twins(layers.requires_grad_(False), 0.5)
    x, guesses = random_input(1, 1, 64, dtype=torch.bfloat16), noting_prefetches(monkeypatch)
    model[3](x), model[0](x)
    assert not guesses
    graph = types.SimpleNamespace(before_end=[])
    monkeypatch.setattr(next_experts, "capture_here", lambda: graph)
    model[3](x), model[1](x)
    ((weight, likely),) = guesses
    router = resident[2].router if name == "gpt_oss" else resident[2].gate
    assert weight == "2.experts.gate_up_proj"
    assert likely[0] == (router.weight.float() @ x.flatten().float()).argmax()
    graph.before_end.pop()()
    assert not bytes_moved_by(handle, lambda: model[2].experts.gate_up_proj[likely])[1]
    assert same_bits(model[2](x), resident[2](x))


def by_address(x, weight, scales, experts):
    """A kernel that reads each token's expert through the weight's address."""
    results = []
    for row, expert in zip(x, experts.tolist(), strict=True):
        values = read_at(weight.data_ptr() + expert * weight[0].nbytes, weight[0])
        results.append(values.to(x.dtype) @ row * scales[expert, 0, 0].to(x.dtype))
    return torch.stack(results)


@pytest.mark.parametrize("way", WAYS)
def test_fp8_experts_whose_kernels_take_addresses(way, monkeypatch):
    """The kernels here stand in for those that Transformers fetches from the Hub."""
    from transformers.integrations import finegrained_fp8 as fp8

    kernels = fp8.FineGrainedFP8(
        lambda x, weight, scales, *_, **__: by_address(
            x, weight[None], scales[None], torch.zeros(len(x), dtype=torch.long)
        ),
        lambda x, weight, scales, expert_ids, **_: by_address(x, weight, scales, expert_ids),
        lambda x, weight, scales, tokens_per_expert, **_: by_address(
            x, weight, scales, torch.repeat_interleave(tokens_per_expert.long())
        ),
    )
    monkeypatch.setattr(fp8, "_FINEGRAINED_FP8", kernels)
    config = mixture("mixtral", way).config
    kind = type("Experts", (fp8.FP8Experts,), {})
    kind = fp8.use_experts_implementation(kind, experts_interface=fp8.ALL_FP8_EXPERTS_FUNCTIONS)
    layers = torch.nn.ModuleList(kind(config, (64, 64)) for _ in range(3)).requires_grad_(False)
    for each in layers.parameters():
        each.copy_(torch.randn(each.shape))
    resident, model, handle = twins(layers, 0.4)
    x, shares = random_input(1, 64, dtype=torch.bfloat16), random_input(1, 2, dtype=torch.bfloat16)
    moves = []
    for experts in ([0, 1], [3, 15], [15, 4], [4, 3]):
        given = x, hostlink.to_device(torch.tensor([experts])), shares
        result, moved = bytes_moved_by(handle, functools.partial(model[1], *given))
        assert same_bits(result, resident[1](*given))
        moves.append(moved)
    # The first call has whole weights, which shows that the kernels do not write them.
    assert moves[-1] == 0
    assert max(moves[1:]) <= 2 * (model[1].gate_up_proj[0].nbytes + model[1].down_proj[0].nbytes)


def test_torchaos_experts(tmp_path):
    framework("torchao")
    from torchao import quantization

    def quantized():
        model = mixture("mixtral", "eager")
        int8 = quantization.Int8WeightOnlyConfig(version=2)
        by_name = {r"re:.*experts\.(gate_up|down)_proj": int8}
        quantization.quantize_(model, quantization.FqnToConfig(by_name), filter_fn=None)
        assert type(model.model.layers[0].mlp.experts.down_proj).__name__ == "Int8Tensor"
        return model

    resident, model = hostlink.to_device(quantized()), quantized()
    handle = offload(model, device_budget=expert_bytes(model) * 2 // 5)
    result, moved = bytes_moved_by(handle, lambda: logits(model, prompt(1, 1)))
    assert same_bits(result, logits(resident, prompt(1, 1)))
    assert 0 < moved < 1.1 * (expert_bytes(model) // 2) * 2 / EXPERTS


def test_the_report_tells_what_a_larger_budget_would_hit():
    def report_after_tokens(budget):
        model = mixture("mixtral", "batched_mm")
        handle = offload(model, device_budget=budget)
        assert handle.report().expert_hit_rate is None
        for seed in range(150):
            logits(model, prompt(1, 1, seed=seed))
        return settled_report(handle)

    small = report_after_tokens(size_of(mixture("mixtral")) * 5 // 8)
    budget, estimate = next(iter(small.hit_rate_by_budget.items()))
    assert small.expert_hit_rate + 0.2 < estimate
    assert report_after_tokens(budget).expert_hit_rate == pytest.approx(estimate, abs=0.15)
    assert list(small.hit_rate_by_budget.values())[-1] == 1
    assert f"Experts: {small.expert_hit_rate:.0%} were in a cache" in repr(small)


def test_real_weights():
    if (name := os.environ.get("HOSTLINK_TEST_MIXTURE")) is None:
        pytest.skip("HOSTLINK_TEST_MIXTURE names no model of the Hugging Face hub")
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    tokens = tokenizer("The capital of France is", return_tensors="pt").input_ids
    expected = generated(AUTO.from_pretrained(name, device_map=DEVICE), tokens, 8)
    model = from_pretrained(AUTO, name, device_budget="1GiB")
    assert same_bits(generated(model, tokens, 8), expected)
    report = settled_report(offload_of(model))
    assert report.expert_hit_rate > 0.2
    assert report.moved_bytes < 0.4 * 8 * report.streamed_bytes
