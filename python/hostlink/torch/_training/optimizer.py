"""The call that offloads an optimizer.

Schedulers and trainers keep their own references to `step`, so it is not replaced. One hook has it
step an optimizer with no parameters, which runs the closure. Another then steps the pieces.
"""

import functools
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch.optim import Optimizer

from ... import _core
from ..._arrays.torch_gpu import GPU
from ..._base.arguments import parse_bytes
from ..._base.error import Error
from ..._base.messages import size_text, warn
from ..._base.patches import wrap_for_good
from .._compat import compiler, optimizers, tensors
from .._inventory import parts_of
from .._residency.gradients import training_bytes
from .._residency.pieces import Memories, pieces_of, run_pieces
from .._residency.record import StorageRecord, refuse_capture
from .._residency.spiller import Spiller, require_host_memory
from .._residency.stored_tensor import StreamedTensor, require_stand_ins
from . import state
from .head_start import HeadStart
from .lending import while_plain
from .piecewise import PiecewiseStep, parameters_in, twin_of
from .trial import habits_of

_Optimizer = TypeVar("_Optimizer", bound=Optimizer)
_Arguments = tuple[tuple[object, ...], dict[str, object]]

_MOST_WINDOW_BYTES = 1 << 30
"""What may be under way in each direction, to overlap the link with a very large parameter."""
_PIECES_IN_BUDGET = 4

_offloaded: "weakref.WeakKeyDictionary[Optimizer, _Offload]" = weakref.WeakKeyDictionary()


class _Offload:
    """One optimizer's budget, and how far its last step came. The optimizer's hooks keep it alive.

    Attributes:
        unfinished: Set from a step's first change until its last.
    """

    def __init__(self, optimizer: Optimizer, budget: int | None) -> None:
        self._state_bytes, self._writes_gradients = habits_of(optimizer)
        self._spiller: Spiller | None = None
        self._head_start: HeadStart | None = None
        self._is_resident: dict[int, bool] = {}  # By the id of a parameter.
        self.unfinished: str | None = None
        trained = [each for each in parameters_in(optimizer) if each.requires_grad]
        largest = max(map(self._size_of, trained), default=0)
        self._piece_bytes, self._room = _core.piece_bytes, 0
        self._window_bytes = min(max(largest, _core.spill_window_bytes), _MOST_WINDOW_BYTES)
        if budget is not None:
            self._spend(budget, largest, sum(map(self._size_of, trained)))
        to_store = sum(map(self._state_size_of, trained)) - self._room
        stored = state.stand_ins_among(
            at for own in trained for at in state.state_of(optimizer, own)
        )
        require_host_memory(
            to_store - sum(each.nbytes for each in stored) + training_bytes(trained),
            f"Training with {type(optimizer).__name__}'s state on the host",
        )

    def _spend(self, budget: int, largest: int, total: int) -> None:
        if budget < largest:
            raise ValueError(
                f"device_budget is {budget} bytes, and the least that would do is {largest} bytes "
                f"({size_text(largest)}), for the step of the largest parameter."
            )
        self._piece_bytes = min(self._piece_bytes, budget // _PIECES_IN_BUDGET)
        spare = budget - max(largest, self._piece_bytes)
        self._window_bytes = min(self._window_bytes, spare // 2)
        self._room = budget if total <= budget else spare - 2 * self._window_bytes

    def _state_size_of(self, parameter: torch.Tensor) -> int:
        """A sharded parameter has state for its own shard."""
        usual = max(self._state_bytes.values(), default=0)
        return int(parts_of(parameter)[0].numel() * self._state_bytes.get(parameter.dtype, usual))

    def _size_of(self, parameter: torch.Tensor) -> int:
        """What its step needs on the device. A streamed one comes with its gradient."""
        is_streamed = isinstance(parameter, StreamedTensor)
        return self._state_size_of(parameter) + (2 * parameter.nbytes if is_streamed else 0)

    def spiller_for(self, optimizer: Optimizer) -> Spiller | None:
        """None while the parameters are on the host."""
        devices = {GPU.computing_device(parts_of(at)[0]) for at in parameters_in(optimizer)} - {
            None
        }
        if len(devices) > 1:
            raise ValueError(
                "The optimizer has parameters on several GPUs. Give each GPU a process, as "
                "torch.distributed does, or an optimizer."
            )
        if (device := next(iter(devices), None)) is None:
            return None
        if self._spiller is None or self._spiller.device != device:
            self._spiller = Spiller(device, window_bytes=self._window_bytes, least_arrays=0)
            self._head_start = None
        return self._spiller

    def place(self, optimizer: Optimizer, parameter: torch.Tensor, spiller: Spiller) -> None:
        """The parameters whose state comes first keep it resident, while there is room."""
        if not (parts := state.state_of(optimizer, parameter)):
            return
        if id(parameter) not in self._is_resident:
            size = sum(each.nbytes for each in parts)
            self._is_resident[id(parameter)] = fits = size <= self._room
            self._room -= size if fits else 0
        if self._is_resident[id(parameter)]:
            state.make_resident(state.stand_ins_among(parts))
        else:
            state.store(parts, spiller)

    def place_all(self, optimizer: Optimizer) -> None:
        if (spiller := self.spiller_for(optimizer)) is not None:
            for each in parameters_in(optimizer):
                self.place(optimizer, each, spiller)

    def refuse_if_unfinished(self, optimizer: Optimizer) -> None:
        if self.unfinished is not None:
            raise Error(self.unfinished, "unfinished_step")

    @compiler.never_traced
    def before_step(self, optimizer: Optimizer, args: Any, kwargs: Any) -> _Arguments:
        self.refuse_if_unfinished(optimizer)
        refuse_capture("offloaded or stepped")
        return (twin_of(optimizer, [[] for _ in optimizer.param_groups]), *args[1:]), kwargs

    @compiler.never_traced
    def after_step(self, optimizer: Optimizer, args: Any, kwargs: Any) -> None:
        if args[0] is optimizer:  # Another hook has had the optimizer itself step.
            return
        placed = (None if callable(each) else each for each in args[1:])
        named = {key: each for key, each in kwargs.items() if key != "closure"}
        whole = PiecewiseStep(optimizer, *placed, **named)
        try:
            whole.run(functools.partial(self._step_pieces, optimizer, whole))
        except BaseException as failure:
            if self.unfinished is None:
                raise
            if isinstance(failure, Exception):
                cause = f"{type(failure).__name__}: {failure}"
                raise Error(f"{self.unfinished} {cause}", "unfinished_step") from failure
            warn(self.unfinished)
            raise

    def _step_pieces(self, optimizer: Optimizer, whole: PiecewiseStep) -> None:
        if (spiller := self.spiller_for(optimizer)) is None:
            whole.step(list(whole.gradients))
            return
        self.place_all(optimizer)
        pieces = pieces_of(whole.gradients, self._size_of, self._piece_bytes)
        gradients = [state.stand_ins_among(map(whole.gradients.get, piece)) for piece in pieces]
        changed = [
            state.stand_ins_among(
                at for own in piece for at in (own, *state.state_of(optimizer, own))
            )
            for piece in pieces
        ]

        def work(number: int, memories: Memories) -> list[StorageRecord]:
            def step() -> list[bool]:
                self.unfinished = (
                    f"A step of {type(optimizer).__name__} stopped after "
                    f"{sum(map(len, pieces[:number]))} of its {len(whole.gradients)} parameters, "
                    "so the model and the optimizer are partly updated. Load both again."
                )
                whole.step(pieces[number])
                # A fused step unscales the gradients, and leaves their versions alone.
                writes = (
                    self._writes_gradients or getattr(optimizer, "grad_scale", None) is not None
                )
                return [writes or bool(tensors.version_of(each)) for each in gradients[number]]

            are_written = while_plain([*changed[number], *gradients[number]], memories, step)
            written = [
                each for each, yes in zip(gradients[number], are_written, strict=True) if yes
            ]
            for each in (*changed[number], *written):
                torch.autograd.graph.increment_version(each)
            for parameter in pieces[number]:
                self.place(optimizer, parameter, spiller)
            return [each.record for each in (*changed[number], *written)]

        records = [
            [at.record for at in (*one, *other)]
            for one, other in zip(changed, gradients, strict=True)
        ]
        run_pieces(spiller, records, work)
        self.unfinished = None
        self._head_start = self._head_start or HeadStart(list(whole.gradients), spiller)
        self._head_start.note_step(at.record for each in changed for at in each)


def _load(
    original: Callable[..., object], optimizer: Optimizer, *args: object, **kwargs: object
) -> object:
    load = functools.partial(original, optimizer, *args, **kwargs)
    if (offload := _offloaded.get(optimizer)) is None:
        return load()
    if (spiller := offload.spiller_for(optimizer)) is None:
        result = load()
    else:
        result = tensors.run_under(state.StoringMoves(spiller), load)
        spiller.native.wait()  # The caller may change its tensors now.
    offload.place_all(optimizer)
    offload.unfinished = None
    return result


def offload_optimizer(
    optimizer: _Optimizer, *, device_budget: int | str | None = None
) -> _Optimizer:
    """Keeps an optimizer's state on the host, and steps on the GPU a piece at a time.

    The optimizer's own kernels run, so the weights get the same bits. It is changed in place, and
    returned. Its state is never whole on the GPU.

    Args:
        optimizer: One whose step treats each parameter by itself, which a trial on small
            parameters checks. Those of PyTorch, bitsandbytes and torchao do, apart from L-BFGS.
        device_budget: The GPU memory for the state, and for the streamed parameters and gradients
            that are being stepped: bytes, or text such as "2GiB". State that it has room for stays
            resident. None takes only what keeps the link busy, from 640 MiB up.

    Raises:
        ValueError: The optimizer needs all of its parameters together, or the budget is too small.
        hostlink.Error: It is offloaded already, or the host has too little memory.
    """
    if not isinstance(optimizer, Optimizer):
        raise TypeError(f"Give a torch.optim.Optimizer, not a {type(optimizer).__name__}.")
    inner = vars(optimizer).get("optimizer") or vars(optimizer).get("_optimizer")
    if isinstance(inner, Optimizer) and "param_groups" not in vars(optimizer):
        offload_optimizer(inner, device_budget=device_budget)  # A trainer's wrapper.
        return optimizer
    require_stand_ins()
    refuse_capture("offloaded or stepped")
    if optimizer in _offloaded:
        raise Error("The optimizer is offloaded already.", "offloaded")
    budget = None if device_budget is None else parse_bytes(device_budget, "device_budget")
    offload = _Offload(optimizer, budget)
    offload.place_all(optimizer)
    for kind in type(optimizer).__mro__:
        wrap_for_good(kind, "load_state_dict", _load)
    _offloaded[optimizer] = offload
    optimizer.register_state_dict_pre_hook(offload.refuse_if_unfinished)
    # The user's hooks after a step must find it done.
    stepping = optimizer.register_step_post_hook(offload.after_step)
    optimizers.hooks_after_step(optimizer).move_to_end(stepping.id, last=False)
    optimizer.register_step_pre_hook(offload.before_step)
    return optimizer
