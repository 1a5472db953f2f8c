"""Whole jobs with PyTorch, of sizes and options drawn at random, which check every byte.

Any call may raise an injected refusal. It is then made again, and must have lost nothing.
"""

import contextlib
import copy
import itertools

import torch
from checkpoint_support import described
from offload_support import least_budget, same_bits, size_of
from support import EMULATED

import hostlink
import hostlink.torch
from hostlink import _core

refusals = itertools.count()


def is_injected(failure):
    return isinstance(failure, hostlink.Error) and "An injected fault" in str(failure)


@contextlib.contextmanager
def unless_refused():
    try:
        yield
    except hostlink.Error as failure:
        if not is_injected(failure):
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
    least = least_budget(model)
    budget = least + int(random.random() * 0.6 * max(0, size_of(model) - least))
    handle = insisting(hostlink.torch.offload, model, device_budget=budget, **options)
    rows = any_weights(random, 4, source[0].in_features).to(source[0].weight.dtype)
    rows = insisting(hostlink.to_device, rows)
    for _ in range(3):
        assert same_bits(insisting(model, rows), resident(rows))
        skipped = random.randrange(len(model))
        assert same_bits(insisting(model[skipped], rows), resident[skipped](rows))
    if random.random() < 0.5:
        insisting(handle.remove)
        assert same_bits(weights_of(model), weights_of(source))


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


JOBS = [copied, stashed, parked, offloaded, checkpointed, started, upkeep]
