"""A small model that trains, and what tests of parking ask of it."""

import pytest
from support import EMULATED, framework

import hostlink

torch = framework("torch")
nn = torch.nn


def new_model(dtype=torch.float32):
    torch.manual_seed(0)
    layers = [nn.Linear(96, 96), nn.BatchNorm1d(96), nn.ReLU(), nn.Linear(96, 96)]
    layers[3].weight = layers[0].weight
    return hostlink.to_device(nn.Sequential(*layers).to(dtype))


def batch(seed=0, dtype=torch.float32):
    values = torch.randn(8, 96, generator=torch.Generator().manual_seed(seed))
    return hostlink.to_device(values.to(dtype))


def train(model, optimizer, seed):
    optimizer.zero_grad()
    loss = model(batch(seed, model[0].weight.dtype)).square().mean()
    loss.backward()
    optimizer.step()
    if EMULATED:  # PyTorch has made these on the host.
        hostlink.to_device(model)
        for state in optimizer.state.values():
            state.update(hostlink.to_device({k: v for k, v in state.items() if k != "step"}))
    return loss.item()


def trained():
    model = new_model()
    optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9)
    train(model, optimizer, 0)
    return model, optimizer


def tensors_of(model, optimizer=None):
    grads = [each.grad for each in model.parameters() if each.grad is not None]
    states = (
        [each for state in optimizer.state.values() for each in state.values()] if optimizer else []
    )
    return [*model.parameters(), *model.buffers(), *grads, *states]


def values_of(*things):
    return [each.detach().cpu().tolist() for each in tensors_of(*things)]


def is_vacated(tensor):
    with torch._C.DisableTorchFunctionSubclass():
        return tensor.untyped_storage().nbytes() == 0


def refuses(action):
    with pytest.raises(hostlink.Error, match=r"is parked.*resume\(\)") as caught:
        action()
    return caught.value.code == "parked"


def failing_once(monkeypatch, owner, name, at, failure):
    calls, real = [], getattr(owner, name)

    def call(*arguments):
        calls.append(None)
        if len(calls) in at:
            raise failure
        return real(*arguments)

    monkeypatch.setattr(owner, name, call)
