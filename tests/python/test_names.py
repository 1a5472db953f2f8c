"""A name is escaped and shortened in every message."""

import json

import numpy as np
import pytest

import hostlink

NAMES = {
    "nul": "a\0z",
    "escape": "a\x1b[31mz",
    "wide control": "a\x9b31mz",
    "long": "é" * (1 << 19),
}


def load_through_index(folder, shard):
    (folder / "index.json").write_text(json.dumps({"weight_map": {"w": shard}}))
    hostlink.load(folder / "index.json")


CALLS = {
    "shape": lambda path, name: hostlink.load(path, into={name: np.ones(3), "b": np.ones(2)}),
    "type": lambda path, name: hostlink.load(path, into={name: np.ones(2, "i1"), "b": np.ones(2)}),
    "overlap": lambda path, name: hostlink.load(
        path, into={name: (whole := np.ones(3))[:2], "b": whole[1:]}
    ),
    "unexpected": lambda path, name: hostlink.load(path, into={"b": np.ones(2)}),
    "missing": lambda path, name: hostlink.load(path, names=[name + "x"]),
    "one string": lambda path, name: hostlink.load(path, names=name),
    "not an array": lambda path, name: hostlink.save(path, {name: object()}),
    "not text": lambda path, name: hostlink.save(path, {(name,): np.ones(1)}),
    "no such type": lambda path, name: hostlink.save(path, {name: np.ones(1, np.longdouble)}),
    "metadata": lambda path, name: hostlink.save(path, {}, metadata={name: 1}),
    "entry": lambda path, name: hostlink.open(path)[name + "x"],
    "shard": lambda path, name: load_through_index(path.parent, name),
    "tree": lambda path, name: hostlink.to_device({name: np.array([object()])}),
    "warning": lambda path, name: hostlink.to_device({name: np.arange(2)}, dtype="float16"),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("call", CALLS)
def test_a_name_neither_cuts_nor_colours_nor_floods_a_message(tmp_path, call, name):
    hostlink.save(tmp_path / "saved", {NAMES[name]: np.ones(2), "b": np.zeros(2)})
    with pytest.raises((ValueError, TypeError, KeyError, OSError, UserWarning)) as raised:
        CALLS[call](tmp_path / "saved", NAMES[name])
    message = str(raised.value)
    assert message.isprintable()
    assert len(message) < 1000
    assert ("éé..." if name == "long" else "z") in message.replace(str(tmp_path), "")
