"""Tiny models of many architectures, with an input for each."""

import torch

TEXT = {
    "vocab_size": 96,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "max_position_embeddings": 64,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 32}
LATENT = {"kv_lora_rank": 16, "q_lora_rank": 16, "qk_rope_head_dim": 8, "qk_nope_head_dim": 8}
LATENT |= {"v_head_dim": 8, "head_dim": 8, "num_key_value_heads": 4, "first_k_dense_replace": 1}
GROUPED = {"n_routed_experts": 8, "n_group": 2, "topk_group": 1}
T5 = {"d_model": 64, "d_ff": 128, "d_kv": 16, "num_layers": 3, "num_heads": 4, "vocab_size": 96}
T5 |= {"num_decoder_layers": 3, "decoder_start_token_id": 0}
BART = {"d_model": 64, "vocab_size": 96, "max_position_embeddings": 64, "pad_token_id": 0}
for side in ("encoder", "decoder"):
    BART |= {f"{side}_layers": 2, f"{side}_attention_heads": 4, f"{side}_ffn_dim": 128}
ENCODER = {key: TEXT[key] for key in list(TEXT)[:5]} | {"max_position_embeddings": 64}
VISION = ENCODER | {"image_size": 16, "patch_size": 8}


def tokens():
    return {"input_ids": torch.tensor([[5, 9, 14, 3, 77, 41]])}


def both_sides():
    return tokens() | {"decoder_input_ids": torch.tensor([[0, 7, 8]])}


def noise(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(1))


def pixels():
    return {"pixel_values": noise(1, 3, 16, 16)}


CAUSAL = {
    **dict.fromkeys(["llama", "mistral", "qwen2", "qwen3", "gemma", "gemma2", "gemma3_text"], TEXT),
    **dict.fromkeys(["phi", "phi3", "olmo2", "granite", "starcoder2", "cohere", "stablelm"], TEXT),
    "gpt2": {"vocab_size": 96, "n_embd": 64, "n_layer": 4, "n_head": 4, "n_positions": 64},
    "gpt_neox": ENCODER,
    "opt": ENCODER | {"ffn_dim": 128, "word_embed_proj_dim": 64},
    "bloom": {"vocab_size": 96, "hidden_size": 64, "n_layer": 4, "n_head": 4},
    "falcon": {key: TEXT[key] for key in ("vocab_size", "hidden_size", "num_attention_heads")}
    | {"num_hidden_layers": 4},
    "mamba": {"vocab_size": 96, "hidden_size": 64, "num_hidden_layers": 4, "state_size": 4},
    "rwkv": {"vocab_size": 96, "hidden_size": 64, "num_hidden_layers": 4, "rescale_every": 2},
    "mixtral": TEXT | {"num_local_experts": 4},
    "qwen2_moe": TEXT | EXPERTS | {"num_experts": 4, "shared_expert_intermediate_size": 64},
    "qwen3_moe": TEXT | EXPERTS | {"num_experts": 4},
    "olmoe": TEXT | {"num_experts": 4, "num_experts_per_tok": 2, "num_key_value_heads": 4},
    "granitemoe": TEXT | {"num_local_experts": 4},
    "gpt_oss": TEXT | {"num_local_experts": 4, "num_experts_per_tok": 2},
    "deepseek_v3": TEXT | EXPERTS | LATENT | GROUPED,
    "llama4_text": TEXT | {"num_local_experts": 4, "intermediate_size_mlp": 128},
}
TRANSFORMERS = {
    **{name: ("AutoModelForCausalLM", sizes, tokens) for name, sizes in CAUSAL.items()},
    "t5": ("AutoModelForSeq2SeqLM", T5, both_sides),
    "switch_transformers": ("AutoModelForSeq2SeqLM", T5 | {"num_experts": 3}, both_sides),
    "bart": ("AutoModelForSeq2SeqLM", BART, both_sides),
    **dict.fromkeys(
        ("bert", "roberta", "deberta-v2", "electra"), ("AutoModelForMaskedLM", ENCODER, tokens)
    ),
    "vit": ("AutoModelForImageClassification", VISION, pixels),
    "dinov2": ("AutoModel", VISION, pixels),
    "resnet": ("AutoModel", {"hidden_sizes": [64] * 3, "depths": [2] * 3}, pixels),
    "wav2vec2": (
        "AutoModelForCTC",
        ENCODER | {"conv_dim": [16] * 7, "num_conv_pos_embeddings": 8},
        lambda: {"input_values": noise(1, 1600)},
    ),
    "whisper": (
        "AutoModelForSpeechSeq2Seq",
        BART | {"num_mel_bins": 8, "max_source_positions": 8, "max_target_positions": 16},
        lambda: {"input_features": noise(1, 8, 16), "decoder_input_ids": torch.tensor([[1, 7]])},
    ),
}

BLOCKS = {"block_out_channels": (32, 32), "norm_num_groups": 4, "layers_per_block": 1}
JOINT = {"attention_head_dim": 16, "num_attention_heads": 2, "joint_attention_dim": 16}
JOINT |= {"pooled_projection_dim": 16, "in_channels": 4, "num_layers": 3}
STEP = torch.tensor([3])
DIFFUSERS = {
    "UNet2DConditionModel": (
        BLOCKS
        | {"down_block_types": ("DownBlock2D", "CrossAttnDownBlock2D"), "sample_size": 8}
        | {"up_block_types": ("CrossAttnUpBlock2D", "UpBlock2D"), "cross_attention_dim": 32},
        lambda: {
            "sample": noise(1, 4, 8, 8),
            "timestep": STEP,
            "encoder_hidden_states": noise(1, 3, 32),
        },
    ),
    "AutoencoderKL": (
        BLOCKS
        | {
            "down_block_types": ["DownEncoderBlock2D"] * 2,
            "up_block_types": ["UpDecoderBlock2D"] * 2,
        },
        lambda: {"sample": noise(1, 3, 16, 16)},
    ),
    "DiTTransformer2DModel": (
        {"num_attention_heads": 2, "attention_head_dim": 16, "num_layers": 4, "sample_size": 8}
        | {"num_embeds_ada_norm": 10},
        lambda: {"hidden_states": noise(1, 4, 8, 8), "timestep": STEP, "class_labels": STEP},
    ),
    "SD3Transformer2DModel": (
        JOINT
        | {
            "sample_size": 8,
            "caption_projection_dim": 32,
            "out_channels": 4,
            "pos_embed_max_size": 16,
        },
        lambda: (
            {"hidden_states": noise(1, 4, 8, 8), "timestep": STEP}
            | {"encoder_hidden_states": noise(1, 3, 16), "pooled_projections": noise(1, 16)}
        ),
    ),
    "FluxTransformer2DModel": (
        JOINT | {"num_single_layers": 2, "axes_dims_rope": (4, 4, 8)},
        lambda: (
            {"hidden_states": noise(1, 6, 4), "timestep": STEP / 4}
            | {"encoder_hidden_states": noise(1, 3, 16), "pooled_projections": noise(1, 16)}
            | {"img_ids": noise(6, 3), "txt_ids": noise(3, 3)}
        ),
    ),
}


def built(library, name):
    """A model with random weights, the class that loads it, and what makes its input."""
    torch.manual_seed(0)
    if library.__name__ == "diffusers":
        sizes, given = DIFFUSERS[name]
        return getattr(library, name)(**sizes), getattr(library, name), given
    auto, sizes, given = TRANSFORMERS[name]
    auto = getattr(library, auto)
    return auto.from_config(library.AutoConfig.for_model(name, **sizes)), auto, given


def output_of(model, given):
    arguments = {
        name: each.to(model.device, model.dtype if each.is_floating_point() else None)
        for name, each in given().items()
    }
    with torch.no_grad():
        return model(**arguments)[0]
