"""A diffusers pipeline is offloaded as one, and takes a LoRA as a resident one does."""

import copy

import pytest
from architectures import built
from offload_support import is_within, same_bits, size_of, torch
from pretrained_support import DEVICE
from support import aligned, framework, is_on_device

import hostlink
from hostlink.torch import from_pretrained, offload, offload_of

diffusers, transformers = framework("diffusers"), framework("transformers")
PIPELINE, PARTS = diffusers.StableDiffusionPipeline, ("text_encoder", "unet", "vae")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    sizes = {"hidden_size": 32, "intermediate_size": 256, "num_attention_heads": 2, "vocab_size": 9}
    text = transformers.CLIPTextModel(transformers.CLIPTextConfig(**sizes, num_hidden_layers=3))
    vae, unet = (built(diffusers, name)[0] for name in ("AutoencoderKL", "UNet2DConditionModel"))
    scheduler = diffusers.DDIMScheduler(steps_offset=1, clip_sample=False)
    path = tmp_path_factory.mktemp("pipeline")
    PIPELINE(vae, text, None, unet, scheduler, None, None, None, False).save_pretrained(path)
    return path


def resident_pipeline(folder, **options):
    pipeline = PIPELINE.from_pretrained(folder, tokenizer=None, **options).to(DEVICE)
    for name in PARTS:
        aligned(getattr(pipeline, name))
    return pipeline


def started(way, folder, budget, **options):
    if way == "one call":
        return from_pretrained(PIPELINE, folder, tokenizer=None, device_budget=budget, **options)
    offload(
        pipeline := PIPELINE.from_pretrained(folder, tokenizer=None, **options),
        device_budget=budget,
    )
    return pipeline


def image_of(pipeline):
    pipeline.set_progress_bar_config(disable=True)
    with torch.no_grad():
        prompt = pipeline.text_encoder(torch.tensor([[1, 4, 2]], device=DEVICE))[0]
    options = {"guidance_scale": 1, "num_inference_steps": 2, "output_type": "pt"}
    generator = torch.Generator().manual_seed(0)
    return pipeline(prompt_embeds=prompt, generator=generator, **options).images


both_ways = pytest.mark.parametrize("way", ["one call", "offload"])


@both_ways
@pytest.mark.parametrize("share", [0.6, 1.3])
def test_the_parts_share_one_budget_and_the_denoiser_gets_it(share, way, folder):
    resident = resident_pipeline(folder)
    budget = int(share * size_of(resident.unet))
    pipeline = started(way, folder, budget)
    assert pipeline.to(DEVICE) is pipeline
    assert same_bits(image_of(pipeline), image_of(resident))
    handle = offload_of(pipeline)
    streamed = {name.partition(".")[0] for name in handle.report().streamed}
    assert streamed == {"text_encoder", "vae", *["unet"] * (share < 1)}
    assert is_within(handle, budget)
    if share < 1:
        assert all(
            name.startswith("unet.")
            for name in handle.report().resident
            if "position_ids" not in name
        )
    assert same_bits(image_of(copy.deepcopy(pipeline)), image_of(resident))
    handle.remove()
    assert not any(
        is_on_device(each) for name in PARTS for each in getattr(pipeline, name).parameters()
    )


@both_ways
def test_a_lora_is_loaded_fused_and_unfused(way, folder):
    peft = framework("peft")
    trained = resident_pipeline(folder)
    trained.unet.add_adapter(
        peft.LoraConfig(target_modules=["to_q", "to_v", "conv1"], init_lora_weights=False)
    )
    lora = {
        f"unet.{key}": each for key, each in peft.get_peft_model_state_dict(trained.unet).items()
    }
    pipelines, images = [resident_pipeline(folder), started(way, folder, "300KiB")], []
    for change in (
        lambda each: each.load_lora_weights(dict(lora)),
        lambda each: each.fuse_lora(lora_scale=0.7),
        lambda each: each.unfuse_lora(),
        lambda each: each.fuse_lora(safe_fusing=True),
        lambda each: each.unload_lora_weights(),
    ):
        for each in pipelines:
            change(each)
        images.append(image_of(pipelines[1]))
        assert same_bits(images[-1], image_of(pipelines[0]))
    assert not same_bits(images[0], images[1])
    assert not same_bits(images[-1], image_of(resident_pipeline(folder)))
    assert is_within(offload_of(pipelines[1]), 300 << 10)


def test_converting_the_autoencoder_and_back_moves_none_of_the_denoiser(folder):
    options = {"torch_dtype": torch.bfloat16}
    resident, pipeline = (
        resident_pipeline(folder, **options),
        started("one call", folder, "700KiB", **options),
    )
    before = offload_of(pipeline).report().resident
    for dtype in (torch.float32, torch.bfloat16):
        latent = hostlink.to_device(torch.ones(1, 4, 4, 4, dtype=dtype))
        with torch.no_grad():
            assert same_bits(
                *(each.vae.to(dtype).decode(latent).sample for each in (pipeline, resident))
            )
        assert offload_of(pipeline).report().resident == before
    assert is_within(offload_of(pipeline), 700 << 10)


def test_weights_is_refused_for_a_pipeline(folder):
    with pytest.raises(TypeError, match="from_pretrained"):
        offload(PIPELINE.from_pretrained(folder, tokenizer=None), weights=folder)
