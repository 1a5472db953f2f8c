"""from_pretrained, beside that of diffusers."""

import json

import pytest
from pretrained_support import DEVICE, assert_same, both, check, save_with_stale_copy, torch
from support import aligned, is_on_device

import hostlink
from hostlink.torch import from_pretrained

diffusers = pytest.importorskip("diffusers")
import safetensors.torch  # noqa: E402

BLOCKS = {"block_out_channels": (8, 8), "norm_num_groups": 4, "layers_per_block": 1}


def unet():
    return diffusers.UNet2DConditionModel(
        **BLOCKS,
        sample_size=8,
        down_block_types=("DownBlock2D", "CrossAttnDownBlock2D"),
        up_block_types=("CrossAttnUpBlock2D", "UpBlock2D"),
        cross_attention_dim=8,
        attention_head_dim=2,
    )


def autoencoder():
    return diffusers.AutoencoderKL(
        **BLOCKS,
        down_block_types=["DownEncoderBlock2D"] * 2,
        up_block_types=["UpDecoderBlock2D"] * 2,
    )


@pytest.mark.parametrize("stored", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("wanted", [None, torch.float16])
@pytest.mark.parametrize("shard_size", ["30KB", "1GB"])
def test_a_model_arrives_as_one_transfer(tmp_path, reads, monkeypatch, stored, wanted, shard_size):
    unet().to(stored).save_pretrained(tmp_path, max_shard_size=shard_size)
    monkeypatch.setattr(
        "hostlink.torch._loading.pretrained.resident._finish_moving", lambda *_: None
    )
    check(diffusers.UNet2DConditionModel, tmp_path, torch_dtype=wanted)
    assert reads == [len(hostlink.open(tmp_path))]


def test_the_auto_class_a_variant_and_a_pickle(tmp_path, monkeypatch):
    unet().save_pretrained(tmp_path / "unet", safe_serialization=False)
    unet().half().save_pretrained(tmp_path / "unet", variant="fp16")
    monkeypatch.setattr(
        "hostlink.torch._loading.pretrained.resident._finish_moving", lambda *_: None
    )
    check(diffusers.AutoModel, f"{tmp_path}/unet", variant="fp16")
    check(diffusers.UNet2DConditionModel, tmp_path, subfolder="unet")


def test_weights_that_stay_in_float32_lose_no_bit(tmp_path, monkeypatch):
    unet().save_pretrained(tmp_path)
    monkeypatch.setattr(diffusers.UNet2DConditionModel, "_keep_in_fp32_modules", ["conv_in"])
    model, _ = check(diffusers.UNet2DConditionModel, tmp_path, torch_dtype=torch.bfloat16)
    assert model.conv_in.weight.dtype == torch.float32 != model.conv_out.weight.dtype


def test_old_names_are_changed_by_the_library(tmp_path, reads):
    autoencoder().save_pretrained(tmp_path)
    path = tmp_path / "diffusion_pytorch_model.safetensors"
    state = {
        name.replace("to_q", "query").replace("to_k", "key"): each.clone()
        for name, each in safetensors.torch.load_file(path).items()
    }
    safetensors.torch.save_file(state, path)
    model, _ = check(diffusers.AutoencoderKL, tmp_path)
    assert state.keys() != model.state_dict().keys()
    assert reads == [len(state)]


def test_a_quantized_model_is_left_to_the_library(tmp_path, reads, monkeypatch):
    unet().save_pretrained(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"quantization_config": {"bits": 4}}))
    # No quantizer is installed, so diffusers itself must not see that.
    monkeypatch.setattr(
        diffusers.UNet2DConditionModel, "load_config", lambda *_, **__: (config, {}, None)
    )
    with pytest.warns(UserWarning, match="since it is quantized"):
        from_pretrained(diffusers.UNet2DConditionModel, tmp_path)
    assert not reads


def test_files_that_must_not_be_mapped_are_read_once(tmp_path, reads, monkeypatch):
    cls = diffusers.UNet2DConditionModel
    unet().save_pretrained(tmp_path)
    expected = cls.from_pretrained(tmp_path, device_map=DEVICE)
    for place in ("safetensors.safe_open", "safetensors.torch.load"):
        monkeypatch.setattr(place, lambda *_, **__: pytest.fail("read again"))
    assert_same(from_pretrained(cls, tmp_path, disable_mmap=True), expected)
    assert len(reads) == 1


def test_a_model_that_the_library_must_build_on_the_host(tmp_path):
    cls, options = diffusers.UNet2DConditionModel, {"low_cpu_mem_usage": False}
    unet().save_pretrained(tmp_path)
    expected = cls.from_pretrained(tmp_path, **options).to(DEVICE)
    with pytest.warns(UserWarning, match="low_cpu_mem_usage is False"):
        assert_same(from_pretrained(cls, tmp_path, **options), expected)


def test_the_index_decides_between_a_tensor_and_its_stale_copy(tmp_path):
    model = unet()
    model.save_config(tmp_path)
    save_with_stale_copy(model.state_dict(), tmp_path / "diffusion_pytorch_model.safetensors")
    loaded = from_pretrained(type(model), tmp_path)
    torch.testing.assert_close(loaded.cpu().state_dict(), model.state_dict(), rtol=0, atol=0)


@pytest.fixture(scope="module")
def pipeline(tmp_path_factory):
    transformers = pytest.importorskip("transformers")
    text = transformers.CLIPTextConfig(
        hidden_size=8, intermediate_size=8, num_attention_heads=2, num_hidden_layers=1, vocab_size=9
    )
    path = tmp_path_factory.mktemp("pipeline")
    scheduler = diffusers.DDIMScheduler(steps_offset=1, clip_sample=False)
    parts = autoencoder(), transformers.CLIPTextModel(text), None, unet(), scheduler, None, None
    diffusers.StableDiffusionPipeline(*parts, requires_safety_checker=False).save_pretrained(path)
    return path


@pytest.mark.parametrize("cls", ["DiffusionPipeline", "AutoPipelineForText2Image"])
@pytest.mark.parametrize("dtype", [None, {"unet": torch.bfloat16, "default": torch.float16}])
def test_each_model_of_a_pipeline_arrives_as_one_transfer(pipeline, reads, cls, dtype):
    loaded, expected = both(getattr(diffusers, cls), pipeline, tokenizer=None, torch_dtype=dtype)
    assert type(loaded) is type(expected)
    assert loaded.config == expected.config
    parts = ("vae", "text_encoder", "unet")
    for name in parts:
        assert_same(getattr(loaded, name), getattr(expected, name))
    assert sorted(reads) == sorted(len(hostlink.open(pipeline / name)) for name in parts)


def test_a_pipeline_draws_the_same_image_and_takes_the_callers_parts(pipeline):
    cls, prompt = diffusers.StableDiffusionPipeline, torch.rand(1, 3, 8, device=DEVICE)
    loaded, expected = both(cls, pipeline, tokenizer=None)
    for part in (expected.vae, expected.unet):
        aligned(part)
    images = [
        each(
            prompt_embeds=prompt,
            guidance_scale=1,
            num_inference_steps=2,
            output_type="pt",
            generator=torch.Generator().manual_seed(0),
        ).images
        for each in (loaded, expected)
    ]
    assert images[0].equal(images[1])
    own = autoencoder()
    assert from_pretrained(cls, pipeline, tokenizer=None, vae=own).vae is own
    assert all(is_on_device(each) for each in own.parameters())
