"""A run's numbered checkpoints, from Python."""

import os
import pickle
import shutil

import numpy as np
import pytest
from checkpoint_support import version_2_values
from support import ROOT, framework

import hostlink


def state(step):
    return {"w": hostlink.to_device(np.full(1000, step, np.float32)), "step": step}


def test_the_last_steps_and_those_for_good_stay(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = hostlink.CheckpointManager("run \udcff", keep=2)
    monkeypatch.chdir("/")
    assert run.steps() == []
    with pytest.raises(FileNotFoundError, match="no step yet"):
        run.load()
    run.save(0, state(0), for_good=True)
    for step in np.arange(1, 6):
        run.save_async(step, state(int(step)))
        if step == 2:
            run.keep_for_good(2)
    assert pickle.loads(pickle.dumps(run)).steps() == run.steps() == [0, 2, 4, 5]
    into = state(-1)
    assert run.load(into=into)["step"] == 5
    assert (hostlink.to_host(into["w"]) == 5).all()
    assert run.load(2, device="cpu")["step"] == hostlink.open_checkpoint(run.folder_of(2))["step"]
    with pytest.raises(FileNotFoundError, match="no step 3"):
        run.load(3)


def test_damage_names_the_latest_whole_step_and_a_wrong_into_does_not(tmp_path):
    run = hostlink.CheckpointManager(tmp_path)
    for step in (10, 20, 30):
        run.save(step, state(step))
    with pytest.raises(ValueError, match="shape") as refusal:
        run.load(into={"w": np.zeros(3, np.float32)})
    assert "damaged" not in str(refusal.value)
    (shard,) = run.folder_of(30).glob("*.safetensors")
    shard.write_bytes(shard.read_bytes()[:-1] + b"x")
    with pytest.raises(
        ValueError, match=r"Step 30 is damaged\. The latest step that is whole is 20"
    ):
        run.load()
    assert run.load(20)["step"] == 20


@pytest.mark.parametrize(
    ("call", "kind", "cause"),
    [
        (lambda at: hostlink.CheckpointManager(at, keep=0), ValueError, "keep is 0"),
        (lambda at: hostlink.CheckpointManager(at, keep=2.5), TypeError, "keep is float"),
        (lambda at: hostlink.CheckpointManager(""), ValueError, "empty name"),
        (lambda at: hostlink.CheckpointManager(at).save(-1, {}), ValueError, "step is -1"),
        (lambda at: hostlink.CheckpointManager(at).save({}, 1), TypeError, "step is dict"),
        (lambda at: hostlink.CheckpointManager(at).save(1, [os]), TypeError, "module"),
    ],
)
def test_a_wrong_call_writes_nothing(call, kind, cause, tmp_path):
    with pytest.raises(kind, match=cause):
        call(tmp_path / "run")
    assert not os.listdir(tmp_path)


def test_a_releases_run_still_opens_and_keeps_the_step_that_was_for_good(tmp_path):
    framework("torch")
    folder = shutil.copytree(ROOT / "tests/fixtures/0.3/run", tmp_path / "run")
    run = hostlink.CheckpointManager(folder, keep=1)
    assert run.steps() == [1, 3]
    loaded = run.load()
    assert (loaded["step"], loaded["values"]) == (3, version_2_values())
    names = [[type(at).__name__ for at in each] for each in (loaded["values"], version_2_values())]
    assert names[0] == names[1]
    run.save(4, state(4))
    assert run.steps() == [1, 4]
