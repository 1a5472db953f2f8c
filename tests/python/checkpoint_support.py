"""Compares states exactly: types, places, bits and sharing."""

import argparse
import json
import struct
from collections import Counter, OrderedDict, defaultdict, deque, namedtuple
from pathlib import Path
from types import SimpleNamespace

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
    """What the checkpoints in tests/fixtures hold."""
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


def version_2_values():
    """What the steps of tests/fixtures/0.3/run hold, beside their numbers."""
    import torch

    return [
        {1, "a", (2, 3)},
        frozenset([0.5]),
        deque([1, 2], maxlen=5),
        defaultdict(list, a=[1]),
        {1.5: 0, None: 2, (1, "a"): 3, b"k": 4},
        1 - 2j,
        Path("runs/naïve"),
        SimpleNamespace(lr=0.1),
        argparse.Namespace(seed=3),
        namedtuple("Point", "x y")(1, 2),
        np.dtype(">i2"),
        torch.bfloat16,
        torch.device("cuda", 3),
        torch.Size([2, 3]),
    ]


def flip(path, offset):
    contents = bytearray(path.read_bytes())
    contents[offset] ^= 4
    path.write_bytes(contents)


def damaged_in_turn(folder, chance, times):
    """Yields each file while it is damaged, `times` over in different places and ways."""
    for path in sorted(folder.iterdir()):
        whole = path.read_bytes()
        for _ in range(times):
            at, count = chance.randrange(len(whole)), chance.choice([1, 2, 40, 4096])
            before, hit, after = whole[:at], whole[at : at + count], whole[at + count :]
            flipped = before + bytes([whole[at] ^ 1 << chance.randrange(8)]) + whole[at + 1 :]
            overwritten = [
                before + each + after for each in (bytes(len(hit)), chance.randbytes(len(hit)))
            ]
            moved = [before, before + after, before + hit + hit + after]
            path.write_bytes(chance.choice([*[flipped] * 4, *overwritten, *moved]))
            yield path
        path.write_bytes(whole)


def sharded_state():
    """What the fixtures' distributed checkpoints hold. Two ranks each saved half of "rows"."""
    import torch

    return {
        "rows": torch.arange(24.0).reshape(4, 6),
        "halves": torch.tensor([0.5, -1.5], dtype=torch.bfloat16),
        "step": torch.tensor(7),
        "rates": {"lr": 0.25},
    }


def as_format_1(folder):
    """Takes away a checkpoint's checksums, so that only the checks of its structure are left."""
    path = folder / "checkpoint.json"
    fields = {key: each for key, each in json.loads(path.read_text()).items() if "crc32" not in key}
    path.write_text(json.dumps(fields | {"hostlink_checkpoint": 1}))
