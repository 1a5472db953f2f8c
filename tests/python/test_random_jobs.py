"""Random sequences of jobs, some of them interrupted, against a plain twin of the model."""

import copy
import functools
import io
import itertools
import tempfile
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st
from offload_support import same_bits, torch
from residency_support import computes_as, half_budget, has_values, logits_of, small_model
from support import interrupted, is_on_device

import hostlink
import hostlink.torch


class Pair:
    """Each method is a call on the model. `twin` stays on the host, and gets the same changes."""

    def __init__(self, folder):
        self.model, self.twin, self.folder = small_model(), small_model(), folder
        self.parameters, self.budget = [*self.model.parameters()], half_budget(self.model)
        self.candidate = None  # What the twin becomes if the call in progress takes effect.

    def state(self):
        kinds = {type(each).__name__ for each in self.model.parameters()}
        if "ParkedParameter" in kinds:
            assert "Parameter" not in kinds
            return "parked"
        if "StreamedTensor" in kinds:
            return "offloaded"
        (on_device,) = set(map(is_on_device, self.model.parameters()))
        return "resident" if on_device else "host"

    def to_device(self, seed):
        hostlink.to_device(self.model)

    def park(self, seed):
        hostlink.torch.park(self.model, unchanged=seed % 2, pack=seed % 3)

    def resume(self, seed):
        hostlink.torch.park(self.model).resume(unchanged=seed % 2)

    def offload(self, seed):
        hostlink.torch.offload(self.model, device_budget=self.budget, pack=seed % 2)

    def offload_from_files(self, seed):
        self.candidate = small_model(seed)
        hostlink.save(self.folder / "weights", self.candidate.state_dict())
        hostlink.torch.offload(
            self.model, device_budget=self.budget, weights=self.folder / "weights"
        )

    def remove(self, seed):
        if self.state() == "offloaded":
            hostlink.torch.offload_of(self.model).remove()

    def forward(self, seed):
        found = logits_of(self.model)
        assert same_bits(found, logits_of(copy.deepcopy(self.twin).to(found.device)))

    def convert(self, seed):
        if self.state() in ("parked", "offloaded"):
            for each in (self.model, self.twin):
                each.float().bfloat16()

    def load_state_dict(self, seed):
        self.candidate = small_model(seed)
        self.model.load_state_dict(self.candidate.state_dict())

    def load_model(self, seed):
        self.candidate = small_model(seed)
        hostlink.save(self.folder / "new", self.candidate.state_dict())
        hostlink.torch.load_model(self.model, self.folder / "new")

    def write(self, seed):
        self.candidate = copy.deepcopy(self.twin)
        for each in (self.candidate, self.model):
            [*each.parameters()][seed * 3].data[seed].neg_()

    def deepcopy(self, seed):
        own = copy.deepcopy(self.model)
        self.model, self.parameters = own, [*own.parameters()]

    def save(self, seed):
        hostlink.save_checkpoint_async(self.folder / "saved", self.model.state_dict()).wait()
        assert has_values(hostlink.load_checkpoint(self.folder / "saved"), self.twin.state_dict())

    def torch_save(self, seed):
        torch.save(self.model.state_dict(), saved := io.BytesIO())
        assert has_values(torch.load(io.BytesIO(saved.getvalue())), self.twin.state_dict())

    def stash(self, seed):
        assert has_values(hostlink.stash(self.model.state_dict()).restore(), self.twin.state_dict())


CALLS = [name for name in vars(Pair) if not name.startswith("_") and name != "state"]
REFUSED = {
    "parked": {"to_device", "offload", "offload_from_files", "forward", "convert"},
    "offloaded": {"offload", "offload_from_files"},
}
PYTORCHS_OWN = {"to_device", "load_state_dict", "load_model"}
"""On an ordinary model these stop halfway if they are interrupted, as they do without hostlink."""


def at_call(number):
    calls = itertools.count()
    return lambda frame: next(calls) == number


steps = st.tuples(st.sampled_from(CALLS), st.integers(0, 5), st.none() | st.integers(0, 2500))


@settings(max_examples=60)
@given(st.lists(steps, min_size=8, max_size=16))
def test_the_model_always_has_its_twins_values_and_its_own_parameters(program):
    with tempfile.TemporaryDirectory() as folder:
        pair = Pair(Path(folder))
        for name, seed, interrupt_at in program:
            state, pair.candidate = pair.state(), None
            stops_halfway = name in PYTORCHS_OWN and state in ("host", "resident")
            if interrupt_at is None or stops_halfway or name == "convert":
                interrupt_at = 10**9
            try:
                stopped = interrupted(
                    functools.partial(getattr(pair, name), seed), at_call(interrupt_at)
                )
                assert stopped or name not in REFUSED.get(state, ())
            except hostlink.Error:
                assert name in REFUSED.get(state, ())
                stopped, pair.candidate = True, None
            torch.set_grad_enabled(True)  # An interrupt can leave PyTorch's own no_grad entered.
            values = pair.model.state_dict()
            if pair.candidate and not (stopped and has_values(values, pair.twin.state_dict())):
                pair.twin = pair.candidate
            assert has_values(values, pair.twin.state_dict())
            assert [*map(id, pair.model.parameters())] == [*map(id, pair.parameters)]
        assert computes_as(pair.model, pair.twin)
