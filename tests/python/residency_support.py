"""A small model of Transformers in each state that hostlink can put it in."""

import copy
import functools

from offload_support import least_budget, same_bits, size_of, torch
from support import framework, tensors_of

import hostlink
import hostlink.torch

transformers = framework("transformers")
TOKENS = torch.tensor([[3, 1, 4, 1, 5]])


@functools.cache
def _built(seed):
    torch.manual_seed(seed)
    sizes = {"vocab_size": 96, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2}
    config = transformers.LlamaConfig(**sizes, num_attention_heads=2, tie_word_embeddings=True)
    model = transformers.LlamaForCausalLM(config).bfloat16().eval()
    model.model.register_buffer("steps", torch.randint(99, (3,)))
    for each in model.parameters():
        each.data.normal_()
    return model


def small_model(seed=0):
    """On the host. It has tied weights and a buffer, and every weight depends on the seed."""
    return copy.deepcopy(_built(seed))


def half_budget(model):
    return (least_budget(small_model()) + size_of(model)) // 2


def offloaded(model, **options):
    report = hostlink.torch.offload(model, device_budget=half_budget(model), **options).report()
    assert report.streamed
    assert any(name.endswith("weight") for name in report.resident)
    return model


def parked(model):
    hostlink.torch.park(hostlink.to_device(model))
    return model


def from_files(model, folder):
    hostlink.save(folder / "streamed.safetensors", model.state_dict())
    return offloaded(model, weights=folder / "streamed.safetensors")


STATES = {
    "on the host": lambda model, folder: model,
    "resident": lambda model, folder: hostlink.to_device(model),
    "parked": lambda model, folder: parked(model),
    "offloaded": lambda model, folder: offloaded(model),
    "offloaded from files": from_files,
}


def has_values(state, expected):
    """Of two state dicts."""
    return state.keys() == expected.keys() and all(
        same_bits(state[key], expected[key]) for key in state
    )


def placement_of(model):
    """What a refusal must leave as it is, beside the values."""
    named = tensors_of(model).items()
    return {
        name: (id(each), type(each), each.dtype, each.device, each.requires_grad)
        for name, each in named
    }


def logits_of(model):
    with torch.no_grad():
        return model(TOKENS.to(model.device)).logits


def computes_as(model, twin):
    """Whether a model in any state computes as a plain one does in the same place."""
    with hostlink.torch.park(model):
        pass
    return same_bits(logits_of(model), logits_of(copy.deepcopy(twin).to(model.device)))
