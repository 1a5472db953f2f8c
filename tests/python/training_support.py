"""Trains a model beside its resident twin."""

import contextlib
import copy

from offload_support import layers, least_budget, random_input, size_of, torch

import hostlink
from hostlink.torch import offload, offload_activations, offload_optimizer

CALLS = ["weights", "optimizer", "activations"]


def squares(model, step):
    return model(random_input(64, 128, seed=step, dtype=next(model.parameters()).dtype)).square()


class Run:
    """A model, its optimizer and a loop, with some of the three calls."""

    def __init__(self, model=None, calls=(), make=torch.optim.AdamW, loss=squares, share=0.2):
        self.model = copy.deepcopy(model) if model is not None else layers()
        self.calls, self.loss, self.handle = calls, loss, None
        if "weights" in calls:
            least = least_budget(self.model)
            budget = least + int(share * (size_of(self.model) - least))
            self.handle = offload(self.model, device_budget=budget)
            assert self.handle.report().streamed
        else:
            hostlink.to_device(self.model)
        self.optimizer = make([each for each in self.model.parameters() if each.requires_grad])
        if "optimizer" in calls:
            largest = max(each.numel() for each in self.model.parameters())
            budget = largest * (24 if "weights" in calls else 13)
            assert offload_optimizer(self.optimizer, device_budget=budget) is self.optimizer

    def forward(self, step):
        torch.manual_seed(step)
        saving = "activations" in self.calls
        with offload_activations(least_bytes=512) if saving else contextlib.nullcontext():
            return self.loss(self.model, step).mean()

    def train(self, steps, first=0):
        for step in range(first, first + steps):
            self.forward(step).backward()
            torch.nn.utils.clip_grad_norm_(self.model.parameters(), 0.5)
            self.optimizer.step()
            self.optimizer.zero_grad()
        return self

    @property
    def weights(self):
        return list(self.model.parameters())

    @property
    def gradients(self):
        return [each.grad for each in self.model.parameters()]

    @property
    def state(self):
        """The optimizer's tensors, in a fixed order."""
        states = (self.optimizer.state.get(each, {}) for each in self.weights)
        values = (value for each in states for _, value in sorted(each.items()))
        return [each for each in values if torch.is_tensor(each)]


def is_stored(tensor):
    return type(tensor).__name__ == "StreamedTensor"
