"""A Llama-shaped model in bfloat16, whose random weights are distributed as trained ones are."""

from typing import Any

import torch
from torch import nn

WIDTH, HIDDEN, WORDS = 4096, 14336, 32000


def _layer() -> Any:
    shapes = {"q": (WIDTH, WIDTH), "k": (WIDTH, 1024), "v": (WIDTH, 1024), "o": (WIDTH, WIDTH)}
    shapes |= {"gate": (WIDTH, HIDDEN), "up": (WIDTH, HIDDEN), "down": (HIDDEN, WIDTH)}
    linear = {name: nn.Linear(*shape, bias=False) for name, shape in shapes.items()}
    return nn.ModuleDict(linear | {"norm1": nn.RMSNorm(WIDTH), "norm2": nn.RMSNorm(WIDTH)})


def _values(count: int, seed: int) -> Any:
    generator = torch.Generator("cuda").manual_seed(seed)
    return torch.randn(count, generator=generator, device="cuda").mul_(0.02).bfloat16()


def llama(device: str, layers: int = 14) -> Any:
    """Its weights alone: 6.6 GB by default. On the CPU they are in PyTorch's ordinary memory."""
    with torch.device("meta"):
        ends = {"embed": nn.Embedding(WORDS, WIDTH), "head": nn.Linear(WIDTH, WORDS, bias=False)}
        model = nn.ModuleDict(ends | {"layers": nn.ModuleList(_layer() for _ in range(layers))})
    return filled(model, device)


def causal_llama(device: str, layers: int = 14) -> Any:
    """Transformers' model of the same shape, which can run. On "meta" it has no weights."""
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"vocab_size": WORDS, "hidden_size": WIDTH, "intermediate_size": HIDDEN}
    config = LlamaConfig(**sizes, num_hidden_layers=layers, num_key_value_heads=8)
    with torch.device("meta"):
        model = LlamaForCausalLM(config).eval()
    model = filled(model, device)
    rotary = type(model.model.rotary_emb)(config)
    model.model.rotary_emb = rotary.cuda() if device == "cuda" else rotary
    return model


def filled(model: Any, device: str) -> Any:
    model = model.bfloat16().to_empty(device=device).requires_grad_(False)
    if device == "meta":
        return model
    for seed, each in enumerate(model.parameters()):
        each.zero_().view(-1).copy_(_values(each.numel(), seed))
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    return model


def size_of(model: Any) -> int:
    return sum(each.nbytes for each in model.parameters())


def is_intact(model: Any) -> bool:
    """Whether every weight is on the GPU, with the values that `llama` gave it."""
    return all(
        each.is_cuda and torch.equal(each.view(-1), _values(each.numel(), seed))
        for seed, each in enumerate(model.parameters())
    )
