"""Compares states exactly: types, places, bits and sharing."""

import struct
from collections import Counter, OrderedDict

import numpy as np

import hostlink
from hostlink._arrays import registry


def is_array(value):
    return registry.of_own_class(value) is not None


def bits_of(array):
    if hasattr(array, "requires_grad"):
        import torch

        flat = hostlink.to_host(array.detach()).resolve_conj().reshape(-1)
        return flat.clone(memory_format=torch.contiguous_format).view(torch.uint8).numpy().tobytes()
    return np.asarray(hostlink.to_host(array)).tobytes()


def described(value, seen=None):
    """Equal for two states only if no program could tell them apart."""
    seen = {} if seen is None else seen
    if isinstance(value, np.generic):
        return type(value), value.tobytes()
    if type(value) is float:
        return float, struct.pack("d", value)
    if not is_array(value) and not isinstance(value, dict | list | tuple):
        return type(value), value
    if id(value) in seen and not isinstance(value, tuple):
        return "the same as", seen[id(value)]
    if not isinstance(value, tuple):
        seen[id(value)] = len(seen)
    if is_array(value):
        place = registry.of(value).device_of(value) if 0 not in value.shape else None
        tracks = getattr(value, "requires_grad", None)
        return type(value), place, value.dtype, tuple(value.shape), tracks, bits_of(value)
    if isinstance(value, dict):
        items = [(described(key), described(each, seen)) for key, each in value.items()]
        return type(value), items, getattr(value, "__dict__", None)
    return type(value), [described(each, seen) for each in value]


def version_1_state():
    """What tests/fixtures/0.1/checkpoint holds."""
    import torch

    weight = torch.nn.Parameter(torch.arange(6.0).reshape(2, 3))
    model = OrderedDict(weight=weight, tied=weight.detach(), row=weight.detach()[1])
    model._metadata = {"": {"version": 2}}
    shared = [None, True, 7, -(2**70), 0.1, float("-inf"), "naïve", "\udcff", b"\0\xff"]
    return {
        "model": model,
        "on_gpu": hostlink.to_device(torch.tensor([0.5, -1.5], dtype=torch.bfloat16)),
        "own": hostlink.to_device(np.array([1 + 2j])),
        "numpy": (np.array([1, 2], ">i2"), np.float32(0.25), np.empty((0, 3))),
        "transposed": torch.arange(6).reshape(2, 3).T,
        "plain": {"$key": shared, 3: shared, "counts": Counter({10: 1})},
    }
