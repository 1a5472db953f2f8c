"""Replays a real model's routing through the row cache, beside two policies that are simulated."""

from pathlib import Path

import numpy as np
import torch

import hostlink
from hostlink import _core
from hostlink._arrays.torch_tensors import describe
from hostlink._base.arguments import PREFERABLY_PINNED

ROW_BYTES, DECAY = 256, 0.97
_RECORDED = np.load(Path(__file__).with_name("routing.npz"))
ROUTING, LIKELY = (_RECORDED[name].astype(np.int64) for name in ("experts", "likely"))
"""Tokens x layers x choices, from record_routing.py."""
LAYERS, EXPERTS = ROUTING.shape[1], int(ROUTING.max()) + 1


def _uses(routing: np.ndarray) -> np.ndarray:
    """One row for each call of a layer, in which each layer's experts have their own numbers."""
    return (routing + EXPERTS * np.arange(LAYERS)[:, None]).reshape(-1, routing.shape[2])


def _keep_best(held: np.ndarray, worth: np.ndarray, slots: int) -> None:
    there = np.flatnonzero(held)
    held[there[np.argsort(-worth[there], kind="stable")[slots:]]] = False


def by_decaying_counts(routing: np.ndarray, slots: int) -> float:
    held, counts, hits = np.zeros(LAYERS * EXPERTS, bool), np.zeros(LAYERS * EXPERTS), 0
    for turn, used in enumerate(_uses(routing)):
        counts *= DECAY if turn % LAYERS == 0 else 1
        hits += held[used].sum()
        counts[used] += 1
        held[used] = True
        _keep_best(held, counts, slots)
    return hits / routing.size


def by_foresight(routing: np.ndarray, slots: int) -> float:
    """Keeps the experts that are needed soonest, which no policy can beat."""
    uses, hits = _uses(routing), 0
    held, due = np.zeros(LAYERS * EXPERTS, bool), np.full(LAYERS * EXPERTS, len(uses))
    later = np.empty_like(uses)
    for turn in reversed(range(len(uses))):
        later[turn], due[uses[turn]] = due[uses[turn]], turn
    for used, next_turns in zip(uses, later, strict=True):
        hits += held[used].sum()
        held[used], due[used] = True, next_turns
        _keep_best(held, -due, slots)
    return hits / routing.size


def by_hostlink(routing: np.ndarray, slots: int) -> float:
    def on_device(*shape: int) -> torch.Tensor:
        return hostlink.to_device(torch.zeros(shape, dtype=torch.uint8))

    stream = 0, 1
    layers = [describe(on_device(EXPERTS, ROW_BYTES)) for _ in range(LAYERS)]
    stored = _core.store(layers, PREFERABLY_PINNED, False, *stream)
    cache = _core.RowCache(
        [(each, EXPERTS, True) for each in stored],
        slots * ROW_BYTES,
        lambda forms: [describe(on_device(each.nbytes)) for each in forms],
        *stream,
    )
    indices = hostlink.to_device(torch.from_numpy(routing)).flatten(0, 1)
    room = on_device(routing.shape[2], ROW_BYTES)
    for turn, chosen in enumerate(indices):
        cache.fetch(turn % LAYERS, describe(chosen), room.data_ptr(), False, False, False, *stream)
    _core.synchronize(0)
    wanted_bytes, hit_bytes, _ = cache.report()
    return hit_bytes / wanted_bytes
