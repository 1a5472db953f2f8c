"""The plain values and classes that a checkpoint holds, and how `into` meets them."""

import argparse
import dataclasses
import enum
import json
import sys
from collections import defaultdict, deque, namedtuple
from pathlib import Path, PureWindowsPath
from types import SimpleNamespace

import numpy as np
import pytest
from checkpoint_support import as_format_1
from support import framework, run_python

import hostlink
from hostlink import load_checkpoint, save_checkpoint, to_device

torch = framework("torch")

Point = namedtuple("Point", "x y")


@dataclasses.dataclass(frozen=True)
class Average:
    weights: object
    count: int


@dataclasses.dataclass(slots=True)
class Run:
    average: Average
    best: Point
    stage: object


class Stage(enum.Enum):
    WARM = "warm"
    DECAY = "decay"


@pytest.mark.parametrize(
    "value",
    [
        {1, "a", (2, 3)},
        frozenset([0.5]),
        deque([1, 2], maxlen=5),
        defaultdict(list, a=[1]),
        {1.5: 0, True: 1, None: 2, (1, "a"): 3, b"k": 4, torch.float16: 5},
        1 - 2j,
        Path("runs/naïve \udcff"),
        PureWindowsPath("C:/runs"),
        SimpleNamespace(lr=0.1),
        argparse.Namespace(out=Path("o")),
        np.dtype(">i2"),
        torch.bfloat16,
        torch.device("cuda", 3),
        torch.Size([2, 3]),
        torch.Size(),
        torch.__version__,
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_plain_value_comes_back_as_it_was_with_no_pickle(tmp_path, value, monkeypatch):
    monkeypatch.setitem(sys.modules, "pickle", None)
    save_checkpoint(tmp_path, {"v": value})
    loaded = load_checkpoint(tmp_path)["v"]
    assert (type(loaded), loaded) == (type(value), value)
    for name in ("maxlen", "default_factory"):
        assert getattr(loaded, name, None) == getattr(value, name, None)
    if isinstance(value, dict):
        assert [type(key) for key in loaded] == [type(key) for key in value]


def new_run(fill, count, stage):
    return Run(
        Average(to_device(torch.full((3,), fill)), count), Point(np.full(2, fill), count), stage
    )


def test_a_users_classes_come_back_through_into_or_else_as_plain_data(tmp_path):
    save_checkpoint(tmp_path, {"run": new_run(1.0, 7, Stage.DECAY)})
    into = new_run(0.0, 0, Stage.WARM)
    run = load_checkpoint(tmp_path, into={"run": into})["run"]
    assert (type(run), type(run.average), type(run.best)) == (Run, Average, Point)
    assert (run.average.count, run.best.y, run.stage) == (7, 7, Stage.DECAY)
    assert run.average.weights is into.average.weights
    assert (into.average.weights.tolist(), into.best.x.tolist()) == ([1] * 3, [1] * 2)

    plain = load_checkpoint(tmp_path)["run"]
    assert (plain["average"]["count"], plain["best"].y, plain["stage"]) == (7, 7, "decay")


def test_into_refuses_by_its_path_a_class_that_it_cannot_fill(tmp_path):
    class Opaque:
        def __init__(self):
            self.weights = torch.zeros(3)

    save_checkpoint(tmp_path, {"s": Average(torch.ones(3), 1), "p": Point(1, 2)})
    with pytest.raises(TypeError, match=r'\["s"\].*Opaque holds arrays'):
        load_checkpoint(tmp_path, into={"s": Opaque()})
    with pytest.raises(ValueError, match=r'\["s"\].*Run has the fields'):
        load_checkpoint(tmp_path, into={"s": Run(None, None, None)})
    with pytest.raises(ValueError, match=r'\["p"\].*another order'):
        load_checkpoint(tmp_path, into={"p": namedtuple("Point", "y x")(0, 0)})


def test_an_adapter_that_the_model_lacks_is_named_unless_it_is_left_out_on_purpose(tmp_path):
    model = torch.nn.Linear(2, 2)
    saved = {"weight": torch.ones(2, 2), "bias": torch.ones(2), "lora_A": torch.ones(1)}
    save_checkpoint(tmp_path, {"model": saved, "optimizer": [torch.ones(1)], "rng": torch.ones(1)})
    with pytest.raises(ValueError, match=r'\["model"\]\["lora_A"\].*strict=False'):
        load_checkpoint(tmp_path, into={"model": model.state_dict()})
    assert model.bias.tolist() != [1, 1]
    for options in (
        {"into": {"model": model.state_dict()}, "strict": False},
        {"into": {"model": model.state_dict() | {"lora_A": None}}},
    ):
        assert load_checkpoint(tmp_path, **options)["model"]["lora_A"].tolist() == [1]
    assert model.bias.tolist() == [1, 1]


@pytest.mark.parametrize("save", [hostlink.save, hostlink.save_async])
@pytest.mark.parametrize("wrong", [torch.eye(2).to_sparse(), torch.empty(1, device="meta"), "text"])
def test_save_names_the_key_of_what_it_refuses(tmp_path, save, wrong):
    with pytest.raises((TypeError, ValueError), match="the_key"):
        save(tmp_path / "w", {"fine": torch.ones(1), "the_key": wrong})


def test_a_state_too_large_for_the_memory_is_refused_with_the_limit(tmp_path):
    save_checkpoint(tmp_path, None)
    as_format_1(tmp_path)
    (path,) = tmp_path.glob("state-*.json")
    path.write_text('{"arrays": [], "python": [' + "[]," * 8_000_000 + "[]]}")
    program = f"""
        import resource, hostlink
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + 2**28, resource.RLIM_INFINITY))
        try:
            hostlink.open_checkpoint({str(tmp_path)!r})
        except ValueError as failure:
            print(failure)
    """
    assert "8,000,004 lists and dicts" in run_python(program)


def calls_in(action):
    """How many functions Python calls, its own and those in C."""
    count = 0

    def note(*_):
        nonlocal count
        count += 1

    sys.setprofile(note)
    try:
        action()
    finally:
        sys.setprofile(None)
    return count


def test_the_work_on_overlapping_views_grows_with_their_number(tmp_path):
    def calls_for(count):
        whole, other = torch.arange(count + 50.0), torch.zeros(count + 50)
        views, into = ([each[at : at + 50] for at in range(count)] for each in (whole, other))
        calls = calls_in(lambda: save_checkpoint(tmp_path, views))
        calls += calls_in(lambda: load_checkpoint(tmp_path, into=into))
        assert other[:-1].equal(whole[:-1])
        assert len(json.loads((tmp_path / "checkpoint.json").read_text())["weight_map"]) == 1
        return calls

    assert calls_for(100) * 12 > calls_for(1000)
