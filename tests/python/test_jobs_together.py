"""One job's model in the hands of another job, or of another library."""

import copy
import filecmp
import gc
import weakref

import pytest
from offload_support import layers, random_input, same_bits, size_of, torch
from residency_support import (
    STATES,
    computes_as,
    has_values,
    logits_of,
    offloaded,
    parked,
    placement_of,
    small_model,
    transformers,
)
from support import (
    EMULATED,
    each_interrupt,
    framework,
    needs_gpu,
    new_stream,
    occupy,
    trim_when_idle,
)

import hostlink
import hostlink.torch
from hostlink.torch import offload

nn = torch.nn
LAYER = (128 * 128 + 128) * 4


def device_bytes():
    """The most that PyTorch has had of a GPU since the last call, or the emulated one's use."""
    if EMULATED:
        return -hostlink._core.free_bytes(0)
    most = torch.cuda.max_memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    return most


@pytest.mark.parametrize("take_off", [offloaded, parked])
def test_saves_and_stashes_read_the_store_with_no_gpu_memory(take_off, tmp_path):
    model, expected = take_off(small_model()), small_model().state_dict()
    gc.collect()
    trim_when_idle()
    device_bytes()
    before = device_bytes()
    hostlink.save(tmp_path / "now", model.state_dict())
    later = hostlink.save_async(tmp_path / "later", model.state_dict())
    hostlink.save_checkpoint(tmp_path / "checkpoint", model.state_dict())
    kept = hostlink.stash(model.state_dict(), pack=False)
    assert device_bytes() == before
    later.wait()
    for name in ("now", "later"):
        assert has_values(hostlink.load(tmp_path / name, device="cpu", framework="torch"), expected)
    assert has_values(hostlink.load_checkpoint(tmp_path / "checkpoint", device="cpu"), expected)
    assert has_values(kept.restore(), expected)


def test_a_background_save_keeps_the_values_from_before_a_load(tmp_path):
    model = offloaded(small_model(), pack=False)
    saving = hostlink.save_async(tmp_path / "saved", model.state_dict())
    model.load_state_dict(small_model(1).state_dict())
    saving.wait()
    saved = hostlink.load(tmp_path / "saved", device="cpu", framework="torch")
    assert has_values(saved, small_model().state_dict())


def test_a_state_dict_from_before_a_park_is_saved_from_the_store(tmp_path):
    model = hostlink.to_device(small_model())
    state = model.state_dict()
    with hostlink.torch.park(model):
        hostlink.save(tmp_path / "saved", state)
    assert has_values(hostlink.load(tmp_path / "saved", device="cpu", framework="torch"), state)


def test_torch_save_holds_one_stored_weight_at_a_time(tmp_path, monkeypatch):
    alive, most, read = weakref.WeakSet(), [], hostlink._core.read_on_host
    model = layers(12, 1024)
    offload(model, device_budget="5MiB")

    def counting(dst, src):
        read(dst, src)
        most.append(len(alive))

    from hostlink.torch._residency import pickling

    fetch = pickling._read_storage
    monkeypatch.setattr(hostlink._core, "read_on_host", counting)
    monkeypatch.setattr(
        pickling, "_read_storage", lambda values: alive.add(got := fetch(values)) or got
    )
    torch.save(model.state_dict(), tmp_path / "saved")
    assert len(most) >= 12
    assert max(most) <= 1


def experts():
    torch.manual_seed(0)
    sizes = {"vocab_size": 96, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2}
    config = transformers.MixtralConfig(**sizes, num_attention_heads=2, num_key_value_heads=2)
    return transformers.MixtralForCausalLM(config).bfloat16()


def diffusion_transformer():
    torch.manual_seed(0)
    sizes = {"num_attention_heads": 2, "attention_head_dim": 16, "num_layers": 3, "sample_size": 8}
    return framework("diffusers").DiTTransformer2DModel(**sizes, num_embeds_ada_norm=10)


def same_folders(one, other):
    names = sorted(each.name for each in one.iterdir())
    assert names == sorted(each.name for each in other.iterdir())
    return filecmp.cmpfiles(one, other, names, shallow=False)[0] == names


@pytest.mark.parametrize("shard_size", ["40kB", "1GB"])
@pytest.mark.parametrize("state", ["parked", "offloaded"])
@pytest.mark.parametrize("build", [small_model, experts, diffusion_transformer])
def test_save_pretrained_writes_the_resident_models_folder_over_an_older_one(
    build, state, shard_size, tmp_path
):
    for name in ("resident", "ours"):
        build().save_pretrained(tmp_path / name, max_shard_size="25kB")
    hostlink.to_device(build()).save_pretrained(tmp_path / "resident", max_shard_size=shard_size)
    model = build()
    if state == "parked":
        parked(model)
    else:
        assert offload(model, device_budget=size_of(model) // 2).report().streamed
    model.save_pretrained(tmp_path / "ours", max_shard_size=shard_size)
    assert same_folders(tmp_path / "resident", tmp_path / "ours")


def test_save_pretrained_may_replace_the_files_that_the_model_streams_from(tmp_path):
    small_model().save_pretrained(tmp_path, max_shard_size="25kB")
    model = offloaded(small_model(1), weights=tmp_path)
    model.save_pretrained(tmp_path, max_shard_size="40kB", state_dict=model.state_dict())
    assert computes_as(model, small_model())
    assert computes_as(type(model).from_pretrained(tmp_path).bfloat16(), small_model())


def trainer_of(model, folder):
    arguments = transformers.TrainingArguments(folder, use_cpu=EMULATED, report_to=[])
    return transformers.Trainer(model, arguments)


def test_trainer_saves_and_resumes_an_offloaded_model(tmp_path):
    trainer_of(hostlink.to_device(small_model()), tmp_path).save_model(tmp_path / "resident")
    trainer_of(offloaded(small_model()), tmp_path).save_model(tmp_path / "ours")
    assert same_folders(tmp_path / "resident", tmp_path / "ours")
    model = offloaded(small_model(1))
    trainer_of(model, tmp_path)._load_from_checkpoint(str(tmp_path / "ours"))
    assert has_values(model.state_dict(), small_model().state_dict())


@needs_gpu
def test_safetensors_own_writer_takes_an_offloaded_model(tmp_path):
    library, model = framework("safetensors.torch"), layers()
    offload(model, device_budget=3 * LAYER)
    library.save_file(model.state_dict(), tmp_path / "saved")
    assert has_values(library.load_file(tmp_path / "saved"), layers().state_dict())


@needs_gpu
def test_peft_saves_its_adapter_and_the_streamed_embeddings_under_it(tmp_path):
    peft = framework("peft")
    for name, place in (("resident", hostlink.to_device), ("ours", offloaded)):
        base = place(small_model())
        torch.manual_seed(0)
        model = peft.get_peft_model(base, peft.LoraConfig(target_modules=["q_proj"]))
        model.save_pretrained(tmp_path / name, save_embedding_layers=True)
    assert same_folders(tmp_path / "resident", tmp_path / "ours")


@pytest.mark.parametrize("take_off", [offloaded, parked])
def test_load_state_dict_and_load_model_replace_every_weight(take_off, tmp_path):
    model = take_off(small_model())
    model.load_state_dict(small_model(1).state_dict())
    assert has_values(model.state_dict(), small_model(1).state_dict())
    small_model(2).save_pretrained(tmp_path)
    assert hostlink.torch.load_model(model, tmp_path).missing_keys == []
    assert computes_as(model, small_model(2))


@pytest.mark.parametrize("start", ["host", "device"])
def test_an_optimizer_trains_its_model_after_offload_whatever_held_the_parameters(start):
    results = []
    for offloads in (False, True):
        model = layers() if start == "host" else hostlink.to_device(layers())
        optimizer, parameters = torch.optim.SGD(model.parameters(), 0.1), [*model.parameters()]
        kept = model(torch.ones(2, 128).to(parameters[0].device)), [*map(weakref.ref, parameters)]
        if offloads:
            handle = offload(model, device_budget=3 * LAYER)
            streamed_output = model(random_input(2, 128))
            handle.remove()
            with pytest.raises(RuntimeError, match=r"cannot be trained|device"):
                streamed_output.sum().backward()
        else:
            hostlink.to_host(model)
        assert all(each is own for each, own in zip(model.parameters(), parameters, strict=True))
        del kept
        optimizer.zero_grad()
        model(torch.ones(2, 128)).square().sum().backward()
        optimizer.step()
        results.append([*model.parameters()])
    assert same_bits(*results)
    assert not any(map(torch.equal, results[1], layers().parameters()))


def test_a_graph_from_before_offload_is_refused_meanwhile_and_gives_gradients_afterwards():
    model, plain = layers(3), layers(3)
    loss = model(torch.ones(2, 128)).sum()
    handle = offload(model, device_budget=LAYER)
    with pytest.raises(RuntimeError, match=r"cannot be trained|modified|inplace"):
        loss.backward(retain_graph=True)
    handle.remove()
    model.zero_grad()
    loss.backward()
    plain(torch.ones(2, 128)).sum().backward()
    assert same_bits(*([each.grad for each in one.parameters()] for one in (model, plain)))


@pytest.mark.parametrize("state", ["offloaded", "offloaded from files"])
def test_a_deep_copy_is_a_model_of_its_own(state, tmp_path):
    model = STATES[state](small_model(), tmp_path)
    average, newer = copy.deepcopy(model), small_model(1).to(model.device)
    expected = small_model().to(model.device)
    with torch.no_grad():
        for each in (average, expected):
            torch._foreach_lerp_([*each.parameters()], [*newer.parameters()], 0.25)
    handle, original = hostlink.torch.offload_of(average), hostlink.torch.offload_of(model)
    assert same_bits(logits_of(average), logits_of(expected))
    assert handle.report().streamed == original.report().streamed
    assert handle.report().moved_bytes >= handle.report().streamed_bytes
    handle.remove()
    assert {type(each) for each in average.parameters()} == {nn.Parameter}
    assert has_values(average.state_dict(), expected.state_dict())
    assert computes_as(model, small_model())


def normed():
    model = layers(4).append(nn.BatchNorm1d(128)).eval()
    model[2].weight = model[0].weight
    return model


@pytest.mark.parametrize("start", ["host", "device", "files"])
def test_an_interrupt_at_any_call_of_offload_leaves_the_model_as_it_was(start, tmp_path):
    model, expected = normed(), normed().state_dict()
    options = {"weights": tmp_path / "saved"} if start == "files" else {}
    hostlink.save(tmp_path / "saved", {key: each + 1 for key, each in expected.items()})
    before = placement_of(hostlink.to_device(model) if start == "device" else model)
    for _ in each_interrupt(lambda: offload(model, device_budget="150KiB", **options)):
        assert placement_of(model) == before
        assert (torch.is_grad_enabled(), torch.overrides.has_torch_function([model[0].bias])) == (
            True,
            False,
        )
        assert has_values(model.state_dict(), expected)
    assert hostlink.torch.offload_of(model).report().streamed


@pytest.mark.parametrize("start", ["memory", "files"])
def test_an_interrupt_at_any_call_of_remove_leaves_the_model_running_or_ordinary(start, tmp_path):
    model, x = normed(), random_input(4, 128)
    options = {
        "device_budget": "150KiB",
        "weights": tmp_path / "saved" if start == "files" else None,
    }
    hostlink.save(tmp_path / "saved", model.state_dict())
    handles, expected = [offload(model, **options)], hostlink.to_device(normed())(x)
    streamed = handles[0].report().streamed
    for _ in each_interrupt(lambda: handles[0].remove()):
        if all(type(each) is nn.Parameter for each in model.parameters()):
            handles[0].remove()
            assert has_values(model.state_dict(), normed().state_dict())
            handles[0] = offload(model, **options)
        assert same_bits(model(x), expected)
        report = handles[0].report()
        assert (report.streamed, report.held_bytes > 0) == (streamed, start == "memory")
        assert report.buffer_bytes > 0
    assert has_values(model.state_dict(), normed().state_dict())


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_an_interrupt_at_any_call_of_a_forward_pass_leaves_it_fit_to_run(mode):
    model, x = normed(), random_input(4, 128)
    handle = offload(model, device_budget="150KiB")
    with mode():
        expected = hostlink.to_device(normed())(x)
        for _ in each_interrupt(lambda: model(x)):
            assert torch.is_inference_mode_enabled() == (mode is torch.inference_mode)
            assert same_bits(model(x), expected)
    moved = handle.report().moved_bytes
    model(x)
    assert handle.report().moved_bytes > moved


def test_a_parked_model_of_transformers_tells_its_type_and_size():
    model = parked(small_model())
    assert (model.dtype, model.num_parameters()) == (torch.bfloat16, small_model().num_parameters())


def test_a_model_that_was_built_in_inference_mode_is_offloaded():
    with torch.inference_mode():
        model = normed()
    parameters, x = [*model.parameters()], random_input(4, 128)
    handle = offload(model, device_budget="150KiB")
    assert handle.report().streamed
    for mode in (torch.inference_mode, torch.no_grad):
        with mode():
            assert same_bits(model(x), hostlink.to_device(normed())(x))
    handle.remove()
    assert all(each is own for each, own in zip(model.parameters(), parameters, strict=True))
    assert has_values(model.state_dict(), normed().state_dict())


@pytest.mark.parametrize("resized", ["source", "destination"])
@pytest.mark.parametrize("way", ["upload", "download"])
def test_a_storage_may_be_resized_to_nothing_under_a_copy(way, resized):
    size = 16 << 20
    ends = [torch.zeros(size), torch.arange(size, dtype=torch.float32)]
    ends[way == "download"] = hostlink.to_device(ends[way == "download"])
    (destination, source), stream = ends, new_stream()
    witness = torch.zeros(size)
    hostlink.copy(witness, destination, stream=stream)
    occupy(stream, 0.3)
    hostlink.copy_async(destination, source, stream=stream)
    last = hostlink.copy_async(witness, destination, stream=stream)
    freed = source if resized == "source" else destination
    device = freed.device
    freed.untyped_storage().resize_(0)
    assert freed.untyped_storage().nbytes() == 0
    others = [
        torch.full((size,), -1.0, device=device),
        hostlink.to_device(torch.full((size,), -1.0)),
    ]
    last.wait()
    assert torch.equal(witness, torch.arange(size, dtype=torch.float32))
    assert all(each.eq(-1).all() for each in others)


def test_weights_in_channels_last_keep_their_order_through_loads_and_saves(tmp_path):
    def convolutions(seed):
        torch.manual_seed(seed)
        model = nn.Sequential(*(nn.Conv2d(64, 64, 3) for _ in range(3)))
        return model.to(memory_format=torch.channels_last)

    model, expected = convolutions(0), convolutions(1).state_dict()
    offload(model, device_budget="200kB")
    hostlink.save(tmp_path / "new", expected)
    hostlink.load(tmp_path / "new", into=model.state_dict())
    torch.save(model.state_dict(), tmp_path / "pickle")
    hostlink.save_checkpoint(tmp_path / "checkpoint", model.state_dict())
    for state in (
        torch.load(tmp_path / "pickle"),
        hostlink.load_checkpoint(tmp_path / "checkpoint"),
    ):
        assert has_values(state, expected)
        assert state["1.weight"].stride() == expected["1.weight"].stride()


def test_a_pipeline_and_read_bytes_write_parts_of_an_offloaded_weight(tmp_path):
    model, expected = layers(3).requires_grad_(False), layers(3)[0].weight.detach()
    offload(model, device_budget=LAYER)
    hostlink.pipeline(lambda chunk, rows: rows.mul_(2), [], [], inouts=model[0].weight)
    hostlink.write_bytes(tmp_path / "row", torch.ones(128))
    hostlink.read_bytes(model[0].weight[3], tmp_path / "row")
    expected.mul_(2)[3] = 1
    assert same_bits(model[0].weight, expected)


def test_a_parked_optimizers_state_is_saved(tmp_path):
    model = hostlink.to_device(layers(2))
    optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9)
    for seed, each in enumerate(model.parameters()):
        optimizer.state[each]["momentum_buffer"] = random_input(*each.shape, seed=seed)
    with hostlink.torch.park(model, optimizer):
        hostlink.save_checkpoint(tmp_path / "checkpoint", optimizer.state_dict())
        torch.save(optimizer.state_dict(), tmp_path / "pickle")
    for saved in (
        hostlink.load_checkpoint(tmp_path / "checkpoint"),
        torch.load(tmp_path / "pickle"),
    ):
        assert has_values(saved["state"][2], optimizer.state[model[1].weight])
