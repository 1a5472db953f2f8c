"""The models and optimizers that are trained beside their resident twins."""

import contextlib
import functools

from architectures import built
from offload_support import random_input, torch
from support import framework
from training_support import Run

import hostlink

OPTIMIZERS = {
    "AdamW": torch.optim.AdamW,
    "SGD": functools.partial(torch.optim.SGD, lr=0.05, momentum=0.9, foreach=True),
    "RMSprop": functools.partial(torch.optim.RMSprop, lr=1e-3, foreach=False),
}


@contextlib.contextmanager
def deterministic():
    """The resident run must equal itself."""
    torch.use_deterministic_algorithms(True, warn_only=True)
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        yield
    torch.use_deterministic_algorithms(False)


def tokens_for(step, device):
    return torch.randint(3, 96, (2, 12), generator=torch.Generator().manual_seed(step)).to(device)


def language_loss(model, step):
    tokens = tokens_for(step, model.device)
    return model(input_ids=tokens, labels=tokens, use_cache=False).loss


def denoising_loss(model, step):
    labels = hostlink.to_device(torch.tensor([step, 7]))
    return model(random_input(2, 4, 8, 8, seed=step), labels, labels).sample.square()


@functools.cache
def architecture(name):
    """The model, and its loss."""
    if name != "diffusion":
        return built(framework("transformers"), name)[0].train(), language_loss
    torch.manual_seed(0)
    sizes = {"num_attention_heads": 2, "attention_head_dim": 32, "num_layers": 2, "sample_size": 8}
    model = framework("diffusers").DiTTransformer2DModel(**sizes, num_embeds_ada_norm=20)
    return model.train(), denoising_loss


def run_of(name, calls, optimizer):
    model, loss = architecture(name)
    return Run(model, calls, OPTIMIZERS[optimizer], loss)
