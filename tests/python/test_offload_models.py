"""Models of Transformers and diffusers give the same bits when they are offloaded."""

import os

import pytest
from offload_support import generated, random_input, same_bits, torch, twins
from support import framework

import hostlink
from hostlink.torch import offload

transformers = framework("transformers")
SMALL = {"vocab_size": 200, "hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 3}
SMALL |= {"num_attention_heads": 4, "num_key_value_heads": 2}


def llama():
    return transformers.LlamaForCausalLM(
        transformers.LlamaConfig(**SMALL, tie_word_embeddings=True)
    )


def experts(**options):
    config = transformers.MixtralConfig(**SMALL, num_local_experts=6, **options)
    return transformers.MixtralForCausalLM(config)


def t5():
    sizes = {"vocab_size": 200, "d_model": 128, "d_ff": 256, "num_layers": 2, "num_heads": 2}
    config = transformers.T5Config(**sizes, decoder_start_token_id=0)
    return transformers.T5ForConditionalGeneration(config)


@pytest.mark.parametrize("share", [0, 0.5])
@pytest.mark.parametrize(
    "build",
    [llama, experts, lambda: experts(experts_implementation="eager"), t5],
    ids=["llama", "experts", "experts one by one", "t5"],
)
def test_generate(build, share):
    torch.manual_seed(0)
    resident, model, _ = twins(build().bfloat16(), share)
    assert (model.device, model.dtype) == (resident.device, torch.bfloat16)
    for tokens in torch.randint(3, 200, (2, 2, 5)):
        assert same_bits(generated(model, tokens), generated(resident, tokens))


def test_a_diffusion_transformer():
    diffusers = framework("diffusers")
    torch.manual_seed(0)
    sizes = {"num_attention_heads": 2, "attention_head_dim": 64, "num_layers": 3, "sample_size": 8}
    resident, model, _ = twins(diffusers.DiTTransformer2DModel(**sizes).bfloat16(), 0.3)
    assert (model.device, model.dtype) == (resident.device, torch.bfloat16)
    labels = hostlink.to_device(torch.tensor([1, 7]))
    for step in range(3):
        given = random_input(2, 4, 8, 8, seed=step, dtype=torch.bfloat16), labels * step, labels
        with torch.no_grad():
            assert same_bits(model(*given).sample, resident(*given).sample)


def test_real_weights_from_memory_and_from_their_folder():
    if "HOSTLINK_TEST_MODEL" not in os.environ:
        pytest.skip("HOSTLINK_TEST_MODEL names no model of the Hugging Face hub")
    hub, accelerate = framework("huggingface_hub"), framework("accelerate")
    name, auto = os.environ["HOSTLINK_TEST_MODEL"], transformers.AutoModelForCausalLM
    folder = hub.snapshot_download(name, allow_patterns=["config.json", "model.safetensors"])
    tokens = torch.tensor([[504, 3575, 282, 4649, 314]])
    expected = generated(hostlink.to_device(auto.from_pretrained(folder)), tokens, 2)

    model = auto.from_pretrained(folder)
    report = offload(model, device_budget="96MiB").report()
    assert report.held_bytes < 0.72 * report.streamed_bytes
    assert same_bits(generated(model, tokens, 2), expected)

    with accelerate.init_empty_weights():
        model = auto.from_config(transformers.AutoConfig.from_pretrained(folder)).eval()
    model.tie_weights()
    offload(model, weights=folder, device_budget="96MiB")
    assert same_bits(generated(model, tokens, 2), expected)
