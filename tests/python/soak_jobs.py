"""Whole jobs with PyTorch, of sizes and options drawn at random, which check every byte.

Any call may raise an injected refusal. It is then made again, and must have lost nothing.
"""

import contextlib
import copy
import functools
import itertools

import torch
from checkpoint_support import described
from offload_support import least_budget, same_bits, size_of
from support import EMULATED

import hostlink
import hostlink.torch
from hostlink import _core

refusals = itertools.count()


@contextlib.contextmanager
def unless_refused():
    try:
        yield
    except RuntimeError as failure:  # `load_state_dict` passes on only the text of an error.
        if "An injected fault" not in str(failure):
            raise
        next(refusals)


def insisting(call, *arguments, **options):
    for _ in range(200):
        with unless_refused():
            return call(*arguments, **options)
    raise AssertionError(f"{call} was refused every time")


def any_weights(random, *shape):
    generator = torch.Generator().manual_seed(random.getrandbits(32))
    return torch.randn(shape, generator=generator) / 16


def any_model(random):
    """On the host. Its first and last layers are tied."""
    width = random.choice([8, 72, 256, 520])
    with torch.device("meta"):
        layers = [torch.nn.Linear(width, width) for _ in range(random.randint(3, 7))]
    model = torch.nn.Sequential(*layers)
    values = {name: any_weights(random, *each.shape) for name, each in model.state_dict().items()}
    model.load_state_dict(values, assign=True)
    model[-1].weight = model[0].weight
    return model.to(random.choice([torch.bfloat16, torch.float32]))


def on_device(model):
    return insisting(hostlink.to_device, copy.deepcopy(model))


def stash_options(random):
    return {"memory": random.choice(["auto", "pageable", "pinned"]), "pack": random.random() < 0.8}


def weights_of(model):
    return list(model.state_dict().values())


def offload_some(random, model, **options):
    least = least_budget(model)
    budget = least + int(random.random() * 0.6 * max(0, size_of(model) - least))
    return insisting(hostlink.torch.offload, model, device_budget=budget, **options)


def copied(random, _):
    values = any_weights(random, 4 + random.getrandbits(random.randint(1, 22)))
    moved = insisting(hostlink.to_device, {"x": values, "y": values[::3]})
    assert same_bits(list(insisting(hostlink.to_host, moved).values()), [values, values[::3]])


def stashed(random, _):
    source = any_model(random)
    weights = weights_of(on_device(source))
    kept = insisting(hostlink.stash, weights, **stash_options(random))
    torch._foreach_zero_(weights)
    insisting(lambda: kept.restore_async(into=weights).wait())
    assert same_bits(weights, weights_of(source))
    assert same_bits(insisting(kept.restore), weights_of(source))


def parked(random, _):
    source = any_model(random)
    model, unchanged = on_device(source), random.random() < 0.5
    if random.random() < 0.5:
        insisting(hostlink.torch.stabilize, model)
    for _ in range(2):
        handle = insisting(hostlink.torch.park, model, unchanged=unchanged, **stash_options(random))
        insisting(handle.resume)
        assert same_bits(weights_of(model), weights_of(source))
        if random.random() < 0.5:
            with torch.no_grad():
                torch._foreach_neg_([model[1].weight])
                source[1].weight.neg_()


def offloaded(random, folder):
    source = any_model(random).requires_grad_(False)
    resident, model, options = on_device(source), copy.deepcopy(source), stash_options(random)
    if random.random() < 0.4:
        options = {"weights": folder / "model.safetensors"}
        insisting(hostlink.save, options["weights"], source.state_dict())
    handle = offload_some(random, model, **options)
    rows = any_weights(random, 4, source[0].in_features).to(source[0].weight.dtype)
    rows = insisting(hostlink.to_device, rows)
    for _ in range(3):
        assert same_bits(insisting(model, rows), resident(rows))
        skipped = random.randrange(len(model))
        assert same_bits(insisting(model[skipped], rows), resident[skipped](rows))
    if random.random() < 0.5:
        insisting(handle.remove)
        assert same_bits(weights_of(model), weights_of(source))


class Mixture(torch.nn.Module):
    def __init__(self, random):
        super().__init__()
        width, count = random.choice([8, 64, 136]), random.randint(2, 24)
        self.table = torch.nn.Embedding.from_pretrained(any_weights(random, 300, width))
        self.layers = torch.nn.ModuleList(torch.nn.Module() for _ in range(random.randint(2, 4)))
        for each in self.layers:
            each.weight = torch.nn.Parameter(any_weights(random, count, width, width))
            hostlink.torch.declare_routing(each, "weight")

    def forward(self, tokens):
        rows = self.table(tokens)[..., None]
        for number, each in enumerate(self.layers):
            rows = each.weight[(tokens + number) % len(each.weight)] @ rows
        return rows


def routed(random, folder):
    """Tokens and prompts, between writes to the experts and parks."""
    model = Mixture(random).to(random.choice([torch.bfloat16, torch.float32])).requires_grad_(False)
    resident, options = on_device(model), stash_options(random)
    if random.random() < 0.25:
        options = {"weights": folder / "model.safetensors"}
        insisting(hostlink.save, options["weights"], model.state_dict())
    offload_some(random, model, **options)
    for _ in range(6):
        tokens = torch.tensor(random.choices(range(300), k=random.choice([1, 1, 3, 60])))
        tokens = insisting(hostlink.to_device, tokens)
        assert same_bits(insisting(model, tokens), resident(tokens))
        if (chance := random.random()) < 0.3:
            number = random.randrange(len(model.layers))
            changed = resident.layers[number].weight.neg_()
            insisting(model.layers[number].weight.copy_, changed)
        elif chance < 0.4:
            insisting(insisting(hostlink.torch.park, model).resume)


def trained(random, _):
    """A step that is refused either says that it is unfinished, or has changed nothing."""
    model = any_model(random)
    resident = on_device(model)
    if random.random() < 0.7:
        offload_some(random, model, **stash_options(random))
    else:
        model = on_device(model)
    kind = random.choice([torch.optim.AdamW, functools.partial(torch.optim.SGD, momentum=0.9)])
    usual, optimizer = kind(resident.parameters()), kind(model.parameters())
    if random.random() < 0.8:
        budget = random.choice([None, 5 * model[0].weight.nbytes])
        insisting(hostlink.torch.offload_optimizer, optimizer, device_budget=budget)
    else:
        optimizer = None
    rows = any_weights(random, 32, model[0].in_features).to(model[0].weight.dtype)
    rows, least_bytes = insisting(hostlink.to_device, rows), random.choice([256, "1MiB"])

    def find_gradients(each, saving):
        each.zero_grad()
        with saving:
            loss = each(rows).square().mean()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(each.parameters(), 0.01)

    def step():
        find_gradients(model, hostlink.torch.offload_activations(least_bytes=least_bytes))
        try:
            optimizer and optimizer.step()
        except hostlink.Error as failure:
            if failure.code == "unfinished_step":
                insisting(model.load_state_dict, resident.state_dict())
                insisting(optimizer.load_state_dict, copy.deepcopy(usual.state_dict()))
            raise

    for _ in range(3):
        insisting(step)
        find_gradients(resident, contextlib.nullcontext())
        gradients = ([at.grad for at in each.parameters()] for each in (model, resident))
        assert insisting(same_bits, *gradients)
        optimizer and usual.step()
        assert insisting(same_bits, weights_of(model), weights_of(resident))


def numbered(random, folder):
    """A save that fails must remove no step."""
    run, expected = hostlink.CheckpointManager(folder, keep=2), {}
    state = on_device(any_model(random)).state_dict()
    for step in range(4):
        state["1.weight"].add_(1)
        values = insisting(described, state)
        with unless_refused():
            run.save_async(step, state).wait() if random.random() < 0.5 else run.save(step, state)
            expected = dict(list((expected | {step: values}).items())[-2:])
        assert {at: insisting(described, insisting(run.load, at)) for at in run.steps()} == expected


def checkpointed(random, folder):
    """A save that fails must leave the one before."""
    state = {"model": on_device(any_model(random)).state_dict(), "step": 0}
    options = {"shard_size": random.choice([None, "100kB"])}
    insisting(hostlink.save_checkpoint, folder, state, **options)
    expected = insisting(described, state)
    for state["step"] in (1, 2):
        state["model"]["1.weight"].add_(1)
        newer, budget = insisting(described, state), random.choice([0, "1MiB", "16MiB"])
        saving = insisting(
            hostlink.save_checkpoint_async, folder, state, device_budget=budget, **options
        )
        if EMULATED:  # PyTorch computes on the host there, in no stream.
            _core.synchronize(0)
        state["model"]["1.weight"].neg_()
        with unless_refused():
            saving.wait()
            expected = newer
        assert insisting(described, insisting(hostlink.load_checkpoint, folder)) == expected


def started(random, folder):
    source = any_model(random)
    model = on_device(source)
    torch._foreach_zero_(weights_of(model))
    insisting(hostlink.save, folder / "model", source.state_dict(), shard_size="300kB")
    insisting(hostlink.torch.load_model, model, folder / "model")
    assert same_bits(weights_of(model), weights_of(source))
    torch.save(weights_of(source), folder / "model.pt")
    loaded = insisting(hostlink.torch.load, folder / "model.pt", map_location="cuda")
    assert same_bits(loaded, weights_of(source))


def upkeep(random, _):
    if random.random() < 0.25:
        hostlink.configure(threads=random.randint(1, 8))
    if random.random() < 0.25:
        insisting(hostlink.trim)


JOBS = [
    copied,
    stashed,
    parked,
    offloaded,
    routed,
    trained,
    checkpointed,
    numbered,
    started,
    upkeep,
]
