"""Starting a model offloaded in one call, beside the library's own resident model."""

import contextlib
import functools
import os
import re
from pathlib import Path

import pytest
from architectures import DIFFUSERS, TRANSFORMERS, built, output_of, tokens
from offload_support import is_within, same_bits, size_of, torch
from pretrained_support import DEVICE
from residency_support import has_values
from safetensors.torch import load_file, save_file
from support import (
    EMULATED,
    framework,
    needs_gpu,
    registered_bytes,
    registered_for_good,
    trim_when_idle,
)

import hostlink
from hostlink import _core
from hostlink.torch import from_pretrained, offload, offload_of

transformers = framework("transformers")
AUTO = transformers.AutoModelForCausalLM
pytestmark = pytest.mark.filterwarnings("error:hostlink")


def saved(folder, name, dtype=torch.bfloat16, **options):
    library = framework("diffusers") if name in DIFFUSERS else transformers
    model, cls, given = built(library, name)
    model.to(dtype).save_pretrained(folder, **options)
    return cls, given


@pytest.mark.parametrize("name", [*TRANSFORMERS, *DIFFUSERS])
def test_each_architecture_starts_at_half_its_size(name, tmp_path):
    cls, given = saved(tmp_path, name)
    resident = cls.from_pretrained(tmp_path, device_map=DEVICE)
    budget = size_of(resident) // 2
    model = from_pretrained(cls, tmp_path, device_budget=budget)
    assert has_values(model.state_dict(), resident.state_dict())
    for _ in range(2):
        assert same_bits(output_of(model, given), output_of(resident, given))
    assert is_within(offload_of(model), budget)
    assert offload_of(model).report().file_bytes == 0


@pytest.fixture
def most_on_device(monkeypatch):
    """The most that a model under construction has had outside the store and its files."""
    from hostlink.torch._offload.off_the_gpu import OffTheGpu

    sizes, before_reading = [0], OffTheGpu.before_reading

    def measuring(loader, size):
        weights = [] if loader._model is None else loader._model.parameters()
        sizes.append(sum(each.nbytes for each in weights if is_loaded(each)))
        before_reading(loader, size)

    def is_loaded(tensor):
        from hostlink.torch._residency.stored_tensor import has_stand_in

        return not (tensor.is_meta or has_stand_in(tensor))

    monkeypatch.setattr(OffTheGpu, "before_reading", measuring)
    return lambda: max(sizes)


@pytest.mark.parametrize("form", ["shards", "pickle"])
@pytest.mark.parametrize("name", ["llama", "mixtral", "FluxTransformer2DModel"])
def test_weights_that_are_converted_go_to_the_store_as_they_come(
    name, form, tmp_path, most_on_device
):
    cls, given = saved(
        tmp_path, name, torch.float32, max_shard_size="100KB" if form == "shards" else "1GB"
    )
    if form == "pickle":
        (path,) = tmp_path.glob("*.safetensors")
        stem = "diffusion_pytorch_model" if name in DIFFUSERS else "pytorch_model"
        torch.save(load_file(path), tmp_path / f"{stem}.bin")
        path.unlink()
    options = {"torch_dtype" if name in DIFFUSERS else "dtype": torch.float16}
    resident = cls.from_pretrained(tmp_path, device_map=DEVICE, **options)
    budget = size_of(resident) // 4
    model = from_pretrained(cls, tmp_path, device_budget=budget, **options)
    assert same_bits(output_of(model, given), output_of(resident, given))
    assert 0 < most_on_device() <= budget


def test_the_host_keeps_nothing_of_converted_weights_that_become_resident(tmp_path):
    wide_llama(tmp_path)
    before = registered_for_good()
    model = from_pretrained(AUTO, tmp_path, device_budget="6MB", dtype=torch.float32)
    trim_when_idle()
    report = offload_of(model).report()
    assert report.resident_bytes > report.streamed_bytes
    assert registered_bytes() - before < report.streamed_bytes


def test_the_weights_are_read_once_and_packed(tmp_path, monkeypatch):
    cls, _ = saved(tmp_path, "llama")
    packed, store = [], _core.store
    monkeypatch.setattr(
        _core, "store", lambda views, *rest: packed.extend(views) or store(views, *rest)
    )
    report = offload_of(from_pretrained(cls, tmp_path, device_budget="120kB")).report()
    assert sum(each.nbytes for each in packed) == pytest.approx(report.streamed_bytes, rel=0.01)
    assert report.held_bytes < 0.8 * report.streamed_bytes
    assert report.moved_bytes <= report.buffer_bytes


def test_the_resident_weights_are_read_together(tmp_path, monkeypatch):
    from hostlink.torch._residency.record import StorageRecord

    cls, given = saved(tmp_path, "llama")
    resident = cls.from_pretrained(tmp_path, device_map=DEVICE)
    with monkeypatch.context() as patch:
        patch.delattr(StorageRecord, "read_to_device")
        model = from_pretrained(cls, tmp_path, device_budget=size_of(resident) * 3 // 4)
    plain = [each for each in model.parameters() if type(each) is torch.nn.Parameter]
    assert sum(each.nbytes for each in plain) > size_of(resident) // 2
    assert all(each.untyped_storage().nbytes() == each.nbytes for each in plain)
    assert same_bits(output_of(model, given), output_of(resident, given))


@pytest.mark.parametrize("budget", [1000, 120_000])
def test_memory_is_reserved_for_packing_and_freed_whatever_happens(budget, tmp_path, monkeypatch):
    from hostlink.torch._offload import off_the_gpu

    def mapped_bytes():
        """Of the mappings that forked children lack, as they do the store's."""
        maps = re.findall(r"^Size: +(\d+).*?^VmFlags:(.*?)$", smaps.read_text(), re.M | re.S)
        return sum(int(kib) << 10 for kib, flags in maps if " dc " in flags)

    def noting(loader, model):
        meanwhile.append(mapped_bytes())
        filling(loader, model)

    cls, _ = saved(tmp_path, "llama")
    from_pretrained(cls, tmp_path, device_budget=120_000)  # The pools map their memory.
    streamed = (tmp_path / "model.safetensors").stat().st_size - budget
    smaps, meanwhile, filling = Path("/proc/self/smaps"), [], off_the_gpu.OffTheGpu.filling
    monkeypatch.setattr(off_the_gpu.OffTheGpu, "filling", noting)
    monkeypatch.setattr(off_the_gpu, "_PACKED_SHARE", (512 << 20) / streamed)
    refusal = pytest.raises(ValueError, match="least that would do")
    with refusal if budget == 1000 else contextlib.nullcontext():
        from_pretrained(cls, tmp_path, device_budget=budget)
    assert mapped_bytes() < meanwhile[0] - (256 << 20)


@pytest.fixture
def little_memory(monkeypatch):
    """The host has room for about 100 kB more, whatever is in the store."""
    taken, store = [], _core.store

    def storing(views, *rest):
        taken.extend(each.nbytes for each in views)
        return store(views, *rest)

    monkeypatch.setattr(_core, "store", storing)
    monkeypatch.setattr(_core, "available_memory", lambda: (1 << 30) + 100_000 - sum(taken))


@pytest.mark.parametrize("name", ["llama", "mixtral", "qwen3_moe"])
def test_what_the_host_has_no_room_for_streams_from_its_files(name, tmp_path, little_memory):
    cls, given = saved(tmp_path, name, max_shard_size="50KB")
    model = from_pretrained(cls, tmp_path, device_budget="60kB" if name != "mixtral" else "140kB")
    assert same_bits(
        *(
            output_of(each, given)
            for each in (model, cls.from_pretrained(tmp_path, device_map=DEVICE))
        )
    )
    report = offload_of(model).report()
    assert 0 < report.held_bytes <= 100_000 < report.file_bytes < report.streamed_bytes
    assert "from files" in str(report)


def test_a_changed_file_under_a_fused_weight_raises(tmp_path, little_memory):
    cls, _ = saved(tmp_path, "mixtral")
    experts = from_pretrained(cls, tmp_path, device_budget="140kB").model.layers[3].mlp.experts
    experts.gate_up_proj.sum()
    experts.down_proj.sum()
    os.truncate(tmp_path / "model.safetensors", 1000)
    with pytest.raises(ValueError, match="shrank"):
        experts.gate_up_proj.sum()


def by_torchao(name):
    framework("torchao")
    from torchao import quantization

    return transformers.TorchAoConfig(getattr(quantization, name)())


def by_bitsandbytes(**options):
    framework("bitsandbytes")
    return transformers.BitsAndBytesConfig(bnb_4bit_compute_dtype=torch.bfloat16, **options)


QUANTIZERS = {
    "4 bits": lambda: by_bitsandbytes(load_in_4bit=True, bnb_4bit_use_double_quant=True),
    "8 bits": lambda: by_bitsandbytes(load_in_8bit=True),
    "torchao int8": lambda: by_torchao("Int8WeightOnlyConfig"),
    "torchao float8": lambda: by_torchao("Float8WeightOnlyConfig"),
    "fp8": transformers.FineGrainedFP8Config,
}


def wide_llama(folder):
    torch.manual_seed(0)
    sizes = {"vocab_size": 96, "hidden_size": 256, "intermediate_size": 512, "num_hidden_layers": 3}
    config = transformers.LlamaConfig(**sizes, num_attention_heads=2)
    transformers.LlamaForCausalLM(config).bfloat16().save_pretrained(folder)


@pytest.mark.parametrize("is_stored_so", [False, True])
@pytest.mark.parametrize(
    "name", [pytest.param(each, marks=needs_gpu if each == "fp8" else ()) for each in QUANTIZERS]
)
def test_a_quantized_model(name, is_stored_so, tmp_path, most_on_device, monkeypatch):
    if name == "fp8":
        from transformers.integrations import finegrained_fp8
        from triton_layers import fp8_product

        kernels = finegrained_fp8.FineGrainedFP8(fp8_product, None, None)
        monkeypatch.setattr(finegrained_fp8, "_FINEGRAINED_FP8", kernels)
    wide_llama(tmp_path / "model")
    folder, options = tmp_path / "model", {"quantization_config": QUANTIZERS[name]()}
    resident = AUTO.from_pretrained(folder, device_map=DEVICE, **options)
    if is_stored_so:
        resident.save_pretrained(folder := tmp_path / "quantized")
        options = {}
    model = from_pretrained(AUTO, folder, device_budget="600kB", **options)
    for _ in range(2):
        assert same_bits(output_of(model, tokens), output_of(resident, tokens))
    assert is_within(offload_of(model), 600_000)
    assert most_on_device() <= 600_000


@pytest.mark.parametrize("name", ["4 bits", "8 bits", "torchao int8"])
def test_a_quantized_model_is_saved_and_its_adapters_train(name, tmp_path):
    peft, results = framework("peft"), []
    wide_llama(tmp_path)
    for load in (
        functools.partial(AUTO.from_pretrained, device_map=DEVICE),
        functools.partial(from_pretrained, AUTO, device_budget="900kB"),
    ):
        model = load(tmp_path, quantization_config=QUANTIZERS[name]())
        model.save_pretrained(tmp_path / "saved")
        state = load_file(tmp_path / "saved" / "model.safetensors")
        model = peft.prepare_model_for_kbit_training(model) if "bits" in name else model
        torch.manual_seed(0)
        model = peft.get_peft_model(model, peft.LoraConfig(target_modules="all-linear", r=2))
        given = hostlink.to_device(tokens())["input_ids"]
        model.train()(input_ids=given, labels=given).loss.backward()
        gradients = [each.grad for each in model.parameters() if each.requires_grad]
        results.append([*(state[key].clone() for key in sorted(state)), *gradients])
    assert same_bits(*results)
    assert offload_of(model).report().streamed


def test_a_quantized_model_streams_from_its_files_too(tmp_path, little_memory):
    wide_llama(tmp_path)
    resident = AUTO.from_pretrained(
        tmp_path, device_map=DEVICE, quantization_config=QUANTIZERS["4 bits"]()
    )
    resident.save_pretrained(tmp_path / "quantized")
    model = from_pretrained(AUTO, tmp_path / "quantized", device_budget="300kB")
    assert offload_of(model).report().file_bytes > 500_000
    assert same_bits(output_of(model, tokens), output_of(resident, tokens))


@pytest.mark.parametrize("is_stored_so", [False, True])
def test_a_quantized_model_of_diffusers(is_stored_so, tmp_path):
    diffusers = framework("diffusers")
    framework("bitsandbytes")
    if EMULATED:
        pytest.skip("diffusers quantizes only on a GPU")
    cls, given = saved(folder := tmp_path / "model", "FluxTransformer2DModel")
    options = {"torch_dtype": torch.bfloat16}
    config = diffusers.BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_compute_dtype=torch.bfloat16)
    resident = cls.from_pretrained(folder, device_map=DEVICE, quantization_config=config, **options)
    if is_stored_so:
        resident.save_pretrained(folder := tmp_path / "quantized")
    else:
        options["quantization_config"] = config
    model = from_pretrained(cls, folder, device_budget=size_of(resident), **options)
    assert offload_of(model).report().streamed
    assert same_bits(output_of(model, given), output_of(resident, given))


def test_the_librarys_options_and_a_budget_that_holds_everything(tmp_path):
    cls, given = saved(tmp_path, "llama")
    model, outcome = from_pretrained(cls, tmp_path, device_budget="auto", output_loading_info=True)
    assert (offload_of(model).report().streamed, outcome["missing_keys"]) == ((), set())
    assert {type(each) for each in model.parameters()} == {torch.nn.Parameter}
    output_of(model.train(), given)
    model(**hostlink.to_device(tokens())).logits.sum().backward()
    assert all(each.grad is not None for each in model.parameters())


def test_a_model_may_start_in_inference_mode(tmp_path):
    cls, given = saved(tmp_path, "mixtral")
    expected = output_of(cls.from_pretrained(tmp_path, device_map=DEVICE).float(), given)
    with torch.inference_mode():
        model = from_pretrained(cls, tmp_path, device_budget="400kB", dtype=torch.bfloat16).float()
        assert same_bits(output_of(model, given), expected)
    assert same_bits(output_of(model, given), expected)
    offload_of(model).remove()


def test_what_cannot_start_within_a_budget_is_refused_with_the_cause(tmp_path):
    cls, _ = saved(tmp_path, "llama")
    for options, kind, cause in [
        ({"device_budget": 100}, ValueError, r"least that would do is \d+ bytes"),
        ({"device_budget": "much"}, ValueError, "device_budget"),
        ({"device_budget": "1MB", "device_map": "cpu"}, ValueError, "does not name one GPU"),
        (
            {"device_budget": "1MB", "max_memory": {0: 1}},
            ValueError,
            "max_memory and device_budget",
        ),
    ]:
        with pytest.raises(kind, match=cause):
            from_pretrained(cls, tmp_path, **options)


def on_meta(cls, folder, dtype):
    with torch.device("meta"):
        if hasattr(cls, "load_config"):
            return cls.from_config(cls.load_config(folder)).to(dtype).eval()
        return cls.from_config(transformers.AutoConfig.from_pretrained(folder), dtype=dtype).eval()


def renamed(folder, change):
    path = folder / "model.safetensors"
    save_file(
        {change(name): each for name, each in load_file(path).items()}, path, {"format": "pt"}
    )


@pytest.mark.parametrize(
    ("name", "dtype", "change"),
    [
        ("gpt2", torch.bfloat16, lambda key: key.removeprefix("transformer.")),
        ("bert", torch.bfloat16, lambda key: key.replace("LayerNorm.weight", "LayerNorm.gamma")),
        ("llama", torch.float32, str),
        *[(each, torch.bfloat16, str) for each in ("mixtral", "qwen3_moe", "deepseek_v3", "vit")],
    ],
)
def test_weights_takes_a_folder_that_from_pretrained_does(name, dtype, change, tmp_path):
    cls, given = saved(tmp_path, name)
    renamed(tmp_path, change)
    resident = cls.from_pretrained(tmp_path, device_map=DEVICE, dtype=dtype)
    model = on_meta(cls, tmp_path, dtype)
    handle = offload(model, weights=tmp_path, device_budget=size_of(resident) // 2)
    assert same_bits(output_of(model, given), output_of(resident, given))
    assert is_within(handle, size_of(resident) // 2)


def test_weights_converts_a_model_of_diffusers(tmp_path):
    cls, given = saved(tmp_path, "DiTTransformer2DModel")
    resident = cls.from_pretrained(tmp_path, device_map=DEVICE, torch_dtype=torch.float32)
    model = on_meta(cls, tmp_path, torch.float32)
    offload(model, weights=tmp_path, device_budget=size_of(resident) // 2)
    assert same_bits(output_of(model, given), output_of(resident, given))


@pytest.mark.parametrize("fault", ["missing", "untied"])
def test_weights_refuses_what_the_library_would_make_up_or_untie(fault, tmp_path):
    cls, _ = saved(tmp_path, "gpt2")
    state = load_file(tmp_path / "model.safetensors")
    if fault == "missing":
        del state["transformer.h.1.ln_1.weight"]
    else:
        state["lm_head.weight"] = state["transformer.wte.weight"] + 1
    save_file(state, tmp_path / "model.safetensors", {"format": "pt"})
    model = on_meta(cls, tmp_path, torch.bfloat16)
    with pytest.raises(ValueError, match=r'lacks "transformer.h.1.ln_1|ties "lm_head.weight"'):
        offload(model, weights=tmp_path)
    assert all(each.is_meta for each in model.parameters())


def test_real_weights():
    if "HOSTLINK_TEST_MODEL" not in os.environ:
        pytest.skip("HOSTLINK_TEST_MODEL names no model of the Hugging Face hub")
    name = os.environ["HOSTLINK_TEST_MODEL"]
    resident = AUTO.from_pretrained(name, device_map=DEVICE)
    model = from_pretrained(AUTO, name, device_budget=size_of(resident) // 2)
    assert same_bits(output_of(model, tokens), output_of(resident, tokens))
    report = offload_of(model).report()
    assert report.held_bytes < 0.72 * report.streamed_bytes
