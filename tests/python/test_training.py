"""Streamed weights train, alone and with the other two calls, to the resident run's bits."""

import copy
import functools
import gc
import os
import runpy
import sys

import pytest
from offload_support import layers, random_input, same_bits, torch
from support import EMULATED, ROOT, framework, registered_bytes, registered_for_good, run_ranks
from training_models import architecture, deterministic, language_loss, tokens_for
from training_support import CALLS, Run, is_stored

import hostlink
from hostlink import _core
from hostlink.torch import from_pretrained, offload_activations, offload_optimizer

optim, partial = torch.optim, functools.partial


@pytest.fixture(autouse=True)
def _deterministic():
    with deterministic():
        yield


@pytest.mark.parametrize("calls", [CALLS[:1], CALLS], ids=["weights", "all"])
@pytest.mark.parametrize("reentrant", [None, False, True])
@pytest.mark.parametrize("autocast", [False, True])
def test_accumulation_ties_autocast_and_checkpointing(autocast, reentrant, calls):
    model, results = copy.deepcopy(architecture("llama")[0]), []
    model.lm_head.weight = model.model.embed_tokens.weight
    for each in ((), calls):
        run = Run(model, each, partial(optim.AdamW, foreach=True), language_loss, share=0)
        if reentrant is not None:
            run.model.gradient_checkpointing_enable({"use_reentrant": reentrant})
        norms = []
        for step in range(3):
            for part in range(3):
                with torch.autocast(run.model.device.type, torch.bfloat16, enabled=autocast):
                    loss = run.forward(3 * step + part)
                loss.backward()
            assert is_stored(run.model.lm_head.weight.grad) == bool(each)
            norms.append(torch.nn.utils.clip_grad_norm_(run.weights, 0.1, foreach=step > 0))
            torch.nn.utils.clip_grad_value_(run.weights, 0.01)
            run.optimizer.step()
            run.optimizer.zero_grad(set_to_none=step == 1)
        results.append([norms, run.weights, run.gradients])
    assert same_bits(*results)


def test_operators_over_lists_take_a_piece_at_a_time(monkeypatch):
    from hostlink.torch._residency.spiller import Spiller

    def everything(run):
        run.forward(0).backward()
        gradients, weights = run.gradients, [each.detach() for each in run.weights]
        norms = torch._foreach_norm(gradients)
        torch._foreach_mul_(gradients, list(range(16)))
        torch._foreach_addcmul_(weights, gradients, gradients, torch.arange(16.0))
        return [norms, torch._foreach_add(gradients, weights), gradients, weights]

    def noting(self, arrays, later):
        counts.append(len(arrays))
        return fetch(self, arrays, later)

    counts, fetch = [], Spiller.fetch
    monkeypatch.setattr(Spiller, "fetch", noting)
    monkeypatch.setattr(_core, "piece_bytes", 2 * 128 * 128 * 4)
    assert same_bits(everything(Run(calls=["weights"], share=0)), everything(Run()))
    assert max(counts) == 2


def test_clipping_takes_the_kernels_that_it_takes_for_resident_gradients():
    from torch.utils._foreach_utils import _foreach_supported_types

    run = Run(calls=["weights"], share=0)
    run.forward(0).backward()
    assert {type(each) for each in (*run.gradients, *run.weights)} <= {*_foreach_supported_types}


def test_gradients_are_stored_as_backward_goes_and_the_users_hooks_run():
    results = []
    for is_streamed in (False, True):
        model, seen = hostlink.to_device(layers()), []
        model[0].weight.register_hook(lambda gradient: gradient * 2)
        model[0].weight.register_post_accumulate_grad_hook(
            lambda at: at.grad.neg_() is None or None
        )
        if is_streamed:
            hostlink.torch.offload(model, device_budget=70_000)
        model[1].weight.register_hook(lambda _, at=model, to=seen: to.append(at[2].weight.grad))
        model[1].weight.register_post_accumulate_grad_hook(
            lambda at: at.grad.add_(1) is None or None
        )
        x = random_input(4, 128)
        asked = torch.autograd.grad(model(x).sum(), model[3].weight)
        assert model[3].weight.grad is None
        model(x).sum().backward()
        assert is_stored(seen[-1]) == is_streamed
        results.append([asked, [each.grad for each in model.parameters()]])
    assert same_bits(*results)


CHANGES = {
    "remove": lambda run: run.handle.remove() if run.handle else hostlink.to_host(run.model),
    "to the host": lambda run: hostlink.to_host(run.model),
    "another type": lambda run: run.model.bfloat16(),
    "other data": lambda run: [setattr(each, "data", each.data * 2) for each in run.weights],
    "a park": lambda run: hostlink.torch.park(run.model).resume(),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_no_change_to_the_model_loses_a_gradient(change):
    results = []
    for run in (Run(), Run(calls=["weights"])):
        run.forward(0).backward()
        change(run)
        x = torch.ones(2, 128).to(run.weights[0].device, run.weights[0].dtype)
        run.model(x).sum().backward()
        results.append([run.weights, run.gradients])
    assert same_bits(*results)
    assert any(map(is_stored, run.gradients)) == any(map(is_stored, run.weights))


def test_a_graph_from_before_a_step_is_refused():
    run = Run(calls=CALLS[:2], share=0)
    run.model[-1].requires_grad_(False)
    loss = run.forward(0)
    loss.backward(retain_graph=True)
    run.optimizer.step()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_too_little_host_memory_is_told_at_the_first_gradient(monkeypatch):
    run = Run(layers(16), ["weights"], share=0)
    monkeypatch.setattr(_core, "available_memory", lambda: 1 << 19)
    with pytest.raises(hostlink.Error, match=r"streamed weights would take 1\.\d MiB more of host"):
        run.train(1)
    assert same_bits(run.weights, list(layers(16).parameters()))


def test_weights_from_files_train_and_leave_the_files_alone(tmp_path):
    hostlink.save(path := tmp_path / "model.safetensors", layers().state_dict())
    before, run = path.read_bytes(), Run()
    run.model = layers()
    hostlink.torch.offload(run.model, device_budget=70_000, weights=path)
    run.optimizer = offload_optimizer(optim.AdamW(run.model.parameters()))
    assert same_bits(run.train(3).weights, Run().train(3).weights)
    assert path.read_bytes() == before


def test_generating_between_steps_has_the_new_experts():
    model, loss = architecture("mixtral")
    results = [[], []]
    for calls, found in zip(((), CALLS), results, strict=True):
        run = Run(model, calls, loss=loss, share=0.6)
        for step in range(3):
            with torch.no_grad():
                found.append(run.model(tokens_for(0, run.model.device)[:1, :1]).logits)
            run.train(1, first=step)
    assert same_bits(*results)


def test_memory_does_not_grow_in_two_hundred_steps():
    def memory():
        _core.synchronize(0)
        gc.collect()
        _core.enter()
        emulated = -_core.free_bytes(0) - hostlink.pool_stats()["recycled_device"]
        on_device = emulated if EMULATED else torch.cuda.memory_allocated()
        return registered_bytes(), on_device, sum(map(torch.is_tensor, gc.get_objects()))

    run = Run(layers(4), CALLS, share=0).train(10)
    before = memory()
    run.train(200)
    assert all(now <= then for now, then in zip(memory(), before, strict=True)), (memory(), before)


@pytest.mark.parametrize("ending", ["zero_grad", "park"])
def test_gradients_that_were_fetched_ahead_in_vain_are_not_kept(ending):
    run = Run(layers(6), ["weights"], share=0)
    run.forward(0).backward()
    spiller = run.weights[-2].grad.record.spiller
    run.forward(1).backward(inputs=run.weights[-2:])
    fetched = spiller._by_address
    assert fetched
    if ending == "park":
        hostlink.torch.park(run.model)
    else:
        run.model.zero_grad()
    registered_for_good()
    assert not fetched


def test_qlora_on_a_streamed_base(tmp_path):
    transformers, peft, results = framework("transformers"), framework("peft"), []
    framework("bitsandbytes")
    from pretrained_support import DEVICE

    sizes = {"vocab_size": 96, "hidden_size": 256, "intermediate_size": 512, "num_hidden_layers": 2}
    torch.manual_seed(0)
    config = transformers.LlamaConfig(**sizes, num_attention_heads=2)
    transformers.LlamaForCausalLM(config).save_pretrained(tmp_path)
    auto = transformers.AutoModelForCausalLM
    for calls, load in (
        ((), partial(auto.from_pretrained, device_map=DEVICE)),
        (CALLS, partial(from_pretrained, auto, device_budget="1MB")),
    ):
        four_bits = transformers.BitsAndBytesConfig(load_in_4bit=True)
        model = peft.prepare_model_for_kbit_training(load(tmp_path, quantization_config=four_bits))
        torch.manual_seed(0)
        run = Run(loss=language_loss)
        run.model = peft.get_peft_model(model, peft.LoraConfig(target_modules="all-linear", r=16))
        run.model.train()
        trained = [each for each in run.weights if each.requires_grad]
        run.optimizer, run.calls = optim.AdamW(trained), calls
        if calls:
            offload_optimizer(run.optimizer)
        run.train(20)
        results.append(trained)
    assert same_bits(*results)
    assert any(map(is_stored, run.state))


def test_transformers_trainer_trains_saves_and_resumes(tmp_path):
    transformers = framework("transformers")
    framework("accelerate")
    data = [
        {"input_ids": each, "labels": each} for at in range(12) for each in tokens_for(at, "cpu")
    ]

    def trained(calls, folder, checkpoint=None):
        options = {"max_steps": 6, "save_steps": 3, "gradient_accumulation_steps": 2}
        options |= {"per_device_train_batch_size": 2, "gradient_checkpointing": True}
        options |= {"learning_rate": 1e-3, "warmup_steps": 2, "disable_tqdm": True}
        arguments = transformers.TrainingArguments(tmp_path / folder, **options)
        model = Run(architecture("llama")[0], calls[:1]).model
        trainer = transformers.Trainer(model, arguments, train_dataset=data)
        if not calls:
            trainer.train(checkpoint)
            return list(model.parameters())
        optimizer = offload_optimizer(trainer.create_optimizer())
        with offload_activations(least_bytes=512):
            trainer.train(checkpoint)
        assert any(is_stored(each.get("exp_avg")) for each in optimizer.state.values())
        return list(model.parameters())

    expected = trained((), "resident")
    assert same_bits(trained(CALLS, "offloaded"), expected)
    assert same_bits(trained(CALLS, "resumed", str(tmp_path / "offloaded/checkpoint-3")), expected)
    assert same_bits(trained((), "plain", str(tmp_path / "offloaded/checkpoint-3")), expected)


@pytest.mark.parametrize("job", ["adapters", "by_hand", "shards"])
def test_ranks_of_torch_distributed(job, tmp_path):
    framework("peft")
    run_ranks("training_rank.py", job, 2 if EMULATED else 1, tmp_path)


def test_the_example(tmp_path, monkeypatch, capsys):
    transformers = framework("transformers")
    if (name := os.environ.get("HOSTLINK_TEST_MODEL")) is None:
        from tokenizers import Tokenizer, models, pre_tokenizers

        words = Tokenizer(models.WordLevel({str(each): each for each in range(96)}, "0"))
        words.pre_tokenizer = pre_tokenizers.Whitespace()
        name = tmp_path / "model"
        transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(name)
        architecture("llama")[0].save_pretrained(name)
    (tmp_path / "text").write_text("5 9 14 3 77 41 " * 4)
    budget = "256MiB" if "HOSTLINK_TEST_MODEL" in os.environ else "200kB"
    options = ["--model", name, "--budget", budget, "--steps", 3]
    given = ["fine_tune.py", tmp_path / "text", tmp_path / "tuned", *options]
    monkeypatch.setattr(sys, "argv", list(map(str, given)))
    runpy.run_path(str(ROOT / "examples/fine_tune.py"), run_name="__main__")
    first, _, last = (float(line.split()[-1]) for line in capsys.readouterr().out.splitlines())
    tuned = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "tuned")
    tokens = transformers.AutoTokenizer.from_pretrained(tmp_path / "tuned")(
        (tmp_path / "text").read_text(), return_tensors="pt"
    ).input_ids
    assert tuned(tokens, labels=tokens).loss < last < first


def test_convolutions_keep_their_order_of_axes_and_their_statistics():
    def loss(model, step):
        images = random_input(2, 32, 8, 8, seed=step)
        return model(images.to(memory_format=torch.channels_last)).square()

    torch.manual_seed(0)
    pairs = ((torch.nn.Conv2d(32, 32, 3, padding=1), torch.nn.BatchNorm2d(32)) for _ in range(5))
    model = torch.nn.Sequential(*(each for pair in pairs for each in pair))
    model.to(memory_format=torch.channels_last)
    runs = (Run(model, each, loss=loss).train(3) for each in ((), CALLS))
    assert same_bits(*(list(each.model.state_dict().values()) for each in runs))


def test_a_compiled_model_trains():
    results = []
    for run in (Run(), Run(calls=CALLS)):
        torch.compiler.reset()
        run.model.compile(backend="aot_eager")
        results.append(run.train(3).weights)
    assert same_bits(*results)


def test_stepping_within_backward_and_averaging_the_model(request):
    results = []
    for calls in ((), CALLS[:1]):
        run, averaging = Run(calls=calls, share=0), optim.swa_utils.get_ema_multi_avg_fn(0.9)
        average = optim.swa_utils.AveragedModel(run.model, multi_avg_fn=averaging)
        for weight in run.weights:
            own = offload_optimizer(optim.Adam([weight])) if calls else optim.Adam([weight])
            hook = weight.register_post_accumulate_grad_hook(
                lambda _, own=own: own.step() or own.zero_grad()
            )
            request.addfinalizer(hook.remove)  # PyTorch never collects a cycle through this hook.
        for step in range(3):
            run.forward(step).backward()
            average.update_parameters(run.model)
        results.append([run.weights, list(average.parameters())])
    assert same_bits(*results)
