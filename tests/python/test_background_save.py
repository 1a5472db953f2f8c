"""Saves while a program goes on, ends, or is killed."""

import gc
import json
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from support import (
    EMULATED,
    LEGACY,
    ROOT,
    framework,
    needs_gpu,
    new_stream,
    occupy,
    random_array,
    run_python,
)

import hostlink


def test_arrays_may_be_changed_or_dropped_at_once(tmp_path):
    values = random_array(1 << 18)
    changed, on_host = hostlink.to_device(values), values.copy()
    tensors = {"changed": changed, "dropped": hostlink.to_device(values), "host": on_host}
    hostlink.save_async(tmp_path / "w", tensors).wait()
    occupy(LEGACY, 0.5)
    saving = hostlink.save_async(tmp_path / "w", tensors, metadata={"a": "b"})
    on_host[:] = 0
    del tensors
    gc.collect()
    assert not saving.wait_for(0.01)
    hostlink.copy(changed, on_host)
    filler = [hostlink.to_device(on_host) for _ in range(3)]
    saving.wait()
    assert saving.done()
    assert hostlink.open(tmp_path / "w").metadata == {"a": "b"}
    loaded = hostlink.to_host(hostlink.load(tmp_path / "w"))
    assert [each.tobytes() == values.tobytes() for each in loaded.values()] == [True] * len(filler)


def test_another_stream_that_waits_for_the_snapshot_may_change_the_arrays(tmp_path):
    values, saver, other = np.arange(1 << 16), new_stream(), new_stream()
    weights, zeros = hostlink.to_device(values), hostlink.to_device(values * 0)
    hostlink.save_async(tmp_path / "w", {"w": weights}).wait()
    occupy(saver, 0.3)
    saving = hostlink.save_async(tmp_path / "w", {"w": weights}, stream=saver)
    saving.snapshot.wait_on(other)
    hostlink.copy(weights, zeros, stream=other)
    assert saving.snapshot.done()
    saving.wait()
    assert np.array_equal(hostlink.load(tmp_path / "w", device="cpu")["w"], values)


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"shard_size": 0}, ValueError),
        ({"shard_size": -1}, ValueError),
        ({"shard_size": "1,5GB"}, ValueError),
        ({"shard_size": 2e9}, TypeError),
        ({"device_budget": True}, TypeError),
        ({"device_budget": None}, TypeError),
    ],
)
def test_a_bad_size_is_named(tmp_path, options, error):
    with pytest.raises(error, match=next(iter(options))):
        hostlink.save_async(tmp_path / "w", {"w": np.ones(1)}, **options)


def test_a_failure_is_raised_by_wait_or_else_by_the_next_save(tmp_path):
    tensors = {"w": np.ones(1)}
    with pytest.raises(FileNotFoundError):
        hostlink.save_async(tmp_path / "missing/w", tensors).wait()
    hostlink.save_async(tmp_path / "missing/w", tensors)
    with pytest.raises(FileNotFoundError, match=r"background save.*not begun"):
        hostlink.save_checkpoint(tmp_path, 1)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("ending", ["work()", "get_context('fork').Process(target=work).start()"])
def test_an_exit_finishes_a_save_and_reports_a_failure(tmp_path, ending):
    program = (
        "import hostlink, numpy, sys\nfrom multiprocessing import get_context\n"
        "def work(): hostlink.save_async(sys.argv[1], {'w': numpy.ones(1 << 22)})\n"
    )

    def stderr_of(path):
        command = [sys.executable, "-c", program + ending, path]
        return subprocess.run(command, capture_output=True, text=True, timeout=60).stderr

    assert stderr_of(tmp_path / "w") == ""
    assert hostlink.open(tmp_path / "w")["w"].shape == (1 << 22,)
    assert stderr_of(tmp_path / "missing/w").count("The background save to") == 1


def test_processes_that_save_to_one_folder_and_are_killed_leave_a_whole_checkpoint(tmp_path):
    program = (
        "import hostlink, itertools, numpy, sys\n"
        "for step in itertools.count(int(sys.argv[2]), 2):\n"
        "    state = [step, *(numpy.full(1 << 14, step) for _ in range(8))]\n"
        "    hostlink.save_checkpoint_async(sys.argv[1], state, shard_size=1).wait()\n"
        "    if step < 2: print(flush=True)"
    )
    for delay in (0.01, 0.1, 0.3):
        savers = [
            subprocess.Popen([sys.executable, "-c", program, tmp_path, n], stdout=subprocess.PIPE)
            for n in "01"
        ]
        for each in savers:
            each.stdout.readline()
        time.sleep(delay)
        for each in savers:
            each.kill()
            each.communicate()
            assert each.returncode == -signal.SIGKILL
        step, *arrays = hostlink.load_checkpoint(tmp_path)
        assert np.unique(arrays).tolist() == [step]
    hostlink.save_checkpoint(tmp_path, None)
    assert len(list(tmp_path.iterdir())) == 2


TRAINING = """
    import json, random, sys
    import numpy as np, torch, hostlink
    from torch import nn

    def train(folder, resumes, place):
        random.seed(resumes), np.random.seed(resumes), torch.manual_seed(resumes)
        layers = nn.Linear(8, 32), nn.BatchNorm1d(32), nn.Dropout(), nn.Linear(32, 1)
        model = hostlink.to_device(nn.Sequential(*layers))
        optimizer = torch.optim.AdamW(model.parameters())
        scheduler = torch.optim.lr_scheduler.MultiStepLR(optimizer, [3, 8])
        parts = {"model": model, "optimizer": optimizer, "scheduler": scheduler}
        generators = [
            (random.getstate, random.setstate),
            (np.random.get_state, np.random.set_state),
            (torch.get_rng_state, torch.set_rng_state),
            *[(torch.cuda.get_rng_state, torch.cuda.set_rng_state)] * (place == "cuda"),
        ]
        first, losses = 0, {}
        if resumes:
            state = hostlink.load_checkpoint(folder)
            for name, part in parts.items():
                part.load_state_dict(state[name])
            for (_, restore), saved in zip(generators, state["generators"]):
                restore(saved)
            first = state["step"]
        for step in range(first, 12):
            if step in (2, 5) and not resumes:
                state = {name: part.state_dict() for name, part in parts.items()}
                state |= {"step": step, "generators": [get() for get, _ in generators]}
                saving = hostlink.save_checkpoint_async(folder, state, device_budget=2000)
                if place == "cpu":  # PyTorch's kernels are in no stream of the emulated device.
                    hostlink._core.synchronize(0)
            batch = torch.randn(16, 8).to(place) * random.random() + np.random.rand()
            loss = model(batch).square().mean() + model[1].running_mean.sum()
            optimizer.zero_grad(), loss.backward(), optimizer.step(), scheduler.step()
            losses[step] = loss.item().hex()
        print(json.dumps(losses))
"""


def test_a_new_process_resumes_and_repeats_the_losses_bit_for_bit(tmp_path):
    framework("torch")
    place = "cpu" if EMULATED else "cuda"
    first, resumed = (
        json.loads(run_python(f"{TRAINING}\n    train({str(tmp_path)!r}, {resumes}, {place!r})"))
        for resumes in (0, 1)
    )
    assert resumed == {step: loss for step, loss in first.items() if int(step) >= 5}


def test_transformers_loads_a_sharded_save_over_an_older_model(tmp_path):
    torch, transformers = framework("torch"), framework("transformers")
    sizes = {"hidden_size": 16, "intermediate_size": 32, "vocab_size": 50}
    config = transformers.LlamaConfig(**sizes, num_hidden_layers=2, num_attention_heads=2)
    older, model = (transformers.LlamaForCausalLM(config) for _ in range(2))
    older.save_pretrained(tmp_path)
    for _ in range(2):
        hostlink.save(tmp_path, hostlink.to_device(model.state_dict()), shard_size="4kB")
        assert len(list(tmp_path.glob("*.safetensors"))) > 4
        loaded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
        torch.testing.assert_close(loaded.state_dict(), model.state_dict(), rtol=0, atol=0)


@needs_gpu
def test_the_example_resumes_where_it_stopped(tmp_path):
    command = [sys.executable, ROOT / "examples/train_with_checkpoints.py", tmp_path]
    outputs = [subprocess.check_output(command, text=True, timeout=200) for _ in range(2)]
    assert "from step 0" in outputs[0]
    assert "from step 200" in outputs[1]
