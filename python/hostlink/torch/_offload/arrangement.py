"""One offload: the models that share a budget, and keeping them within it as they change."""

import contextvars
import copy
import functools
import weakref
from collections.abc import Callable
from typing import TypeVar, cast

import torch
from torch import nn

from ... import _core
from ..._arrays.streams import HOST
from ..._arrays.torch import FRAMEWORK
from ..._arrays.torch_gpu import GPU
from ..._transfer.move import to_device
from .._compat import compiler, tensors
from .._loading.pretrained.libraries import library_of
from .._residency.module_calls import is_loading_state, is_parked
from .._residency.stored_tensor import StoredTensor
from .._residency.streamer import WeightStreamer
from . import calls, moves
from .budget import Plan, plan_for, with_fewest_moves
from .member import dismiss, member_of
from .weights import Weight, device_of, entries_in, hold_on, is_held, size_of, weights_in

_Result = TypeVar("_Result")

WHOLE = ""
"""The name of the only part of a model that is no pipeline."""
_BUSY_PARTS = ("unet", "transformer", "controlnet", "prior", "decoder", "super_res", "motion")
"""How the names begin of the parts that a pipeline runs for each step."""

_MOST_UNUSED_SHARE = 1 / 16
"""Weights that were stored together share a block, which is freed whole. If those that have become
resident leave more than this of the blocks unused, the others are packed again."""

is_arranging = contextvars.ContextVar("hostlink_is_arranging", default=False)
"""Set while hostlink itself moves a model's weights."""


def arranging(action: Callable[[], _Result]) -> _Result:
    def run() -> _Result:
        is_arranging.set(True)
        with tensors.inference_mode(False):
            tensors.set_grad_enabled(False)
            return action()

    return contextvars.copy_context().run(run)


def parts_in(given: object) -> dict[str, nn.Module]:
    """A module by itself, or the modules of a diffusers pipeline."""
    if isinstance(given, nn.Module):
        return {WHOLE: given}
    if library_of(type(given)) != "diffusers":
        raise TypeError(
            f"Give a torch.nn.Module or a diffusers pipeline, not a {type(given).__name__}."
        )
    return {name: each for name, each in vars(given).items() if isinstance(each, nn.Module)}


def as_one(parts: dict[str, nn.Module]) -> nn.Module:
    """A module in which the weights have the names that reports give them."""
    return parts[WHOLE] if WHOLE in parts else nn.ModuleDict(parts)


class Arrangement:
    """It refers to the models weakly, since their modules refer to it.

    Attributes:
        departed: The modules that have been moved out of the offload, and stay where they are.
        members: The modules that have joined it, with children before their parents.
    """

    def __init__(self, parts: dict[str, nn.Module], budget: int, streamer: WeightStreamer) -> None:
        self.budget, self.streamer = budget, streamer
        self.departed = weakref.WeakSet[nn.Module]()
        self.members = weakref.WeakKeyDictionary[nn.Module, None]()
        self._parts = {name: weakref.ref(each) for name, each in parts.items()}
        self._trainable_then = StoredTensor.made_trainable
        streamer.parameters = functools.partial(_parameters_of, weakref.ref(self))

    def __deepcopy__(self, memo: dict[int, object]) -> "Arrangement":
        """Each copied part adds itself."""
        return Arrangement({}, self.budget, copy.deepcopy(self.streamer, memo))

    def adopt_part(self, name: str, model: nn.Module) -> None:
        if name in self._parts or (self._parts and WHOLE in (name, *self._parts)):
            self._parts = {key or "first": each for key, each in self._parts.items()}
            name = f"{name}{id(model)}"
        self._parts[name] = weakref.ref(model)

    def _live_parts(self) -> dict[str, nn.Module]:
        return {name: part for name, each in self._parts.items() if (part := each()) is not None}

    def _adopt_orphans(self) -> None:
        """A program may keep a model's encoder, and drop the model."""
        if len(live := self._live_parts()) < len(self._parts):
            self._parts = {name: self._parts[name] for name in live}
            known = {module for part in live.values() for module in part.modules()}
            for each in reversed(list(self.members)):
                if each not in known:
                    self.adopt_part("kept", each)
                    known.update(each.modules())

    def let_go_of(self, model: nn.Module) -> None:
        self.departed |= set(model.modules())
        dismiss(model)

    def plan(self, weights: list[Weight]) -> Plan:
        busy = (part for name, part in self._live_parts().items() if name.startswith(_BUSY_PARTS))
        busiest = {module for part in busy for module in part.modules()}
        return plan_for(weights, self.budget, self.streamer.device, busiest)

    def place(self, plan: Plan, move_the_rest: Callable[[], None]) -> None:
        """Puts each weight where the plan has it, and starts streaming."""
        streamer, device = self.streamer, plan.device
        held = [[each for each in group if is_held(each)] for group in plan.streamed]
        unused_bytes = size_of(filter(is_held, plan.resident))
        moves.store_weights(plan.streamed, plan.buffer_bytes, device, streamer.options)
        FRAMEWORK.release_cache()
        moves.read_from_files(plan.resident, device)
        moves.make_plain(plan.resident, dict.fromkeys(plan.resident, device))
        move_the_rest()
        if unused_bytes > _MOST_UNUSED_SHARE * sum(map(size_of, held)):
            for batch in moves.batches_of(held, plan.buffer_bytes):
                moves.repack(batch, device, streamer.options)
        self.start(plan)

    def start(self, plan: Plan) -> None:
        """For a model whose weights are where the plan has them."""
        self.streamer.most_buffer_bytes = plan.buffer_bytes
        self.streamer.most_cache_bytes = plan.cache_bytes
        moves.start_streaming(plan.streamed, self.streamer)
        self.enrol(plan)

    def enrol(self, plan: Plan) -> None:
        self.streamer.added_bytes, self._trainable_then = 0, StoredTensor.made_trainable
        streaming = {
            at.module for entry in entries_in(plan.streamed_weights) for at in entry.places
        }
        for name, part in self._live_parts().items():
            calls.enrol(part, name, streaming, self)

    def move_resident(self, plan: Plan) -> None:
        """Moves the weights that are on the host, and runs no `to` of a model's or a weight's."""
        on_host = [each for each in plan.resident if device_of(each) == HOST]
        moved = to_device([each.tensor.detach() for each in on_host], device=plan.device)
        for weight, values in zip(on_host, moved, strict=True):
            for each in weight.tensors:
                each.data = values
        for module in {each.module for each in plan.resident}:
            if isinstance(module, nn.RNNBase):
                module.flatten_parameters()

    def _is_carried_out(self, plan: Plan) -> bool:
        return (
            all(
                each.record
                and each.record.streamer is self.streamer
                and each.record.routing == each.routing
                for each in plan.streamed_weights
            )
            and plan.buffer_bytes == self.streamer.most_buffer_bytes
            and plan.cache_bytes == self.streamer.most_cache_bytes
            and not any(
                each.record or (each.tensor.numel() and device_of(each) == HOST)
                for each in plan.resident
            )
        )

    def weights_within(self, model: nn.Module) -> list[Weight]:
        """Those that a new plan may move. What the user has put elsewhere stays there."""
        device = GPU.torch_device(self.streamer.device)
        weights = [
            each
            for each in weights_in(model)
            if each.module not in self.departed and each.tensor.device == device
        ]
        for each in weights:
            each.obstacle = each.obstacle or hold_on(each)
        return weights

    def _replan(self, whole: nn.Module) -> None:
        weights = self.weights_within(whole)
        plan = with_fewest_moves(self.plan(weights), weights)
        if self._is_carried_out(plan):
            self.enrol(plan)
            return
        self.streamer.stop()
        _core.enter()  # Lets go of the buffer.
        self.place(plan, lambda: self.move_resident(plan))

    def replan(self) -> None:
        """Fits the models to the budget again, after their weights have changed."""
        self._adopt_orphans()
        whole = as_one(self._live_parts())
        is_unfit = any(is_parked(each) or each.is_meta for each in whole.parameters())
        if not (is_unfit or FRAMEWORK.is_capturing()):
            with self.streamer.lock:
                arranging(lambda: self._replan(whole))

    @compiler.never_traced
    def before_outermost_call(self) -> None:
        may_train = self._trainable_then != StoredTensor.made_trainable and torch.is_grad_enabled()
        if (may_train or self.streamer.added_bytes) and not tensors.is_observed():
            self.replan()

    def before_new_parameter(self, parameter: torch.Tensor) -> None:
        """Merging a LoRA into quantized layers gives each a new parameter, which is resident. The
        earlier ones go to the store before they add up to more than the buffer.
        """
        is_due = self.streamer.added_bytes > self.streamer.most_buffer_bytes
        if is_due and _core.innermost_scope() is None and not is_loading_state.get():
            self.replan()
        self.streamer.added_bytes += size_of([Weight([parameter])]) or 1


def _parameters_of(reference: "weakref.ref[Arrangement]") -> list[nn.Parameter]:
    shared = reference()
    return [] if shared is None else list(as_one(shared._live_parts()).parameters())


def arrangement_of(module: nn.Module) -> Arrangement | None:
    member = member_of(module)
    return None if member is None else cast(Arrangement, member.owner)
