"""Saves while a program goes on, ends, or is killed."""

import gc
import json
import re
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import numpy as np
import pytest
from support import (
    EMULATED,
    LEGACY,
    ROOT,
    copy_in_stream,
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


@pytest.mark.parametrize(
    "ending",
    [
        "work()",
        "work(); sys.exit(0)",
        "child = get_context('fork').Process(target=work); child.start(); child.join(); "
        "sys.exit(child.exitcode)",
    ],
)
def test_an_exit_finishes_a_save_and_fails_if_that_does(tmp_path, ending):
    program = (
        "import hostlink, numpy, sys\nfrom multiprocessing import get_context\n"
        "def work(): hostlink.save_async(sys.argv[1], {'w': numpy.ones(1 << 22)})\n"
    )

    def saving_to(path):
        command = [sys.executable, "-c", program + ending, path]
        return subprocess.run(command, capture_output=True, text=True, timeout=60)

    saved, lost = saving_to(tmp_path / "w"), saving_to(tmp_path / "missing/w")
    assert (saved.returncode, saved.stderr) == (0, "")
    assert hostlink.open(tmp_path / "w")["w"].shape == (1 << 22,)
    assert (lost.returncode, lost.stderr.count("The background save to")) == (1, 1)


def save_by(call, folder, tensors):
    """Starts a save, and returns a function that waits for it and reads it back."""
    if call.startswith("dcp"):
        dcp, glue = framework("torch.distributed.checkpoint"), framework("hostlink.torch")
        writer = glue.CheckpointWriter(folder, device_budget="1GiB" if "budget" in call else 0)
        saving = (dcp.async_save if "async" in call else dcp.save)(tensors, storage_writer=writer)
        found = {name: framework("torch").empty(each.shape) for name, each in tensors.items()}

        def read():
            getattr(saving, "result", int)()
            dcp.load(found, storage_reader=glue.CheckpointReader(folder))
            return found

        return read
    if "checkpoint" in call:
        getattr(hostlink, call)(folder, tensors)
        return lambda: hostlink.load_checkpoint(folder, device="cpu")
    getattr(hostlink, call)(folder / "w", tensors)
    return lambda: hostlink.load(folder / "w", device="cpu")


SAVES = ["save", "save_async", "save_checkpoint", "save_checkpoint_async", "dcp", "dcp_async"]


@pytest.mark.filterwarnings("ignore:torch.distributed is")
@pytest.mark.parametrize("call", [*SAVES, "dcp_async_with_budget"])
def test_a_save_has_every_streams_writes_from_before_the_call_and_none_from_after(tmp_path, call):
    torch, other = framework("torch"), new_stream()
    if EMULATED and "budget" in call:
        pytest.skip("PyTorch's kernels are in no stream of the emulated device")
    weights, before, after = hostlink.to_device([torch.full((1 << 20,), n + 0.0) for n in range(3)])
    save_by(call, tmp_path, {"w": weights})()
    occupy(other, 0.3)
    copy_in_stream(weights, before, other)
    assert np.unique(save_by(call, tmp_path, {"w": weights})()["w"]).tolist() == [1]
    occupy(LEGACY, 0.3)
    read = save_by(call, tmp_path, {"w": weights})
    copy_in_stream(weights, after, other)
    assert np.unique(read()["w"]).tolist() == [1]


@pytest.mark.filterwarnings("ignore:torch.distributed is")
@pytest.mark.parametrize("call", SAVES)
def test_a_save_has_a_download_into_a_pinned_tensor_that_was_still_queued(tmp_path, call):
    torch = framework("torch")
    weights = hostlink.to_device(torch.ones(1 << 20))
    host = torch.from_numpy(hostlink.pinned_empty(1 << 20, "float32")).zero_()
    save_by(call, tmp_path, {"w": weights, "host": host})()
    occupy(LEGACY, 0.3)
    copy_in_stream(host, weights, LEGACY)
    read = save_by(call, tmp_path, {"w": weights, "host": host})
    assert np.unique(read()["host"]).tolist() == [1]


def test_a_load_waits_for_the_save_to_its_folder_even_through_a_link_that_moves(tmp_path):
    weights = hostlink.to_device(np.ones(9))
    for step in ("a", "b"):
        hostlink.save_checkpoint_async(tmp_path / step, [step, weights]).wait()
    (latest := tmp_path / "latest").symlink_to("a")
    occupy(LEGACY, 0.3)
    hostlink.save_checkpoint_async(latest, ["new", weights])
    latest.unlink()
    latest.symlink_to("b")
    assert [hostlink.load_checkpoint(tmp_path / each)[0] for each in "ab"] == ["new", "b"]


def test_a_worker_that_outlives_a_killed_trainer_holds_up_no_later_save(tmp_path):
    program = """if True:
        import os, signal, sys, numpy, hostlink
        def fork_and_die(done, total):
            if os.fork() == 0:
                sys.stdin.read()
                os._exit(0)
            os.kill(os.getpid(), signal.SIGKILL)
        hostlink.save_checkpoint(sys.argv[1], numpy.ones(9), progress=fork_and_die)
    """
    with subprocess.Popen([sys.executable, "-c", program, tmp_path], stdin=subprocess.PIPE) as run:
        assert run.wait() == -signal.SIGKILL
        saving = hostlink.save_checkpoint_async(tmp_path, "next")
        assert saving.wait_for(20)
    assert hostlink.load_checkpoint(tmp_path) == "next"


@pytest.mark.parametrize("has_stepped", [False, True])
def test_resuming_as_the_manual_shows_takes_no_more_than_the_state(tmp_path, has_stepped):
    torch = framework("torch")

    def new_run(steps):
        model = hostlink.to_device(torch.nn.Linear(512, 512, bias=False))
        optimizer = torch.optim.AdamW(model.parameters())
        for _ in range(steps):
            model.weight.grad = torch.ones_like(model.weight)
            optimizer.step()
            moments = optimizer.state[model.weight]
            moments |= hostlink.to_device({key: moments[key] for key in ("exp_avg", "exp_avg_sq")})
        optimizer.zero_grad()
        return {"model": model, "optimizer": optimizer, "hostlink": hostlink}

    def used():
        gc.collect()
        return -hostlink._core.free_bytes(0) if EMULATED else torch.cuda.memory_allocated()

    saved = {name: part.state_dict() for name, part in list(new_run(2).items())[:2]}
    hostlink.save_checkpoint(tmp_path, saved | {"step": 2})
    page = (ROOT / "docs/checkpoints.md").read_text()
    resuming = re.search(r"\n\n(.*)\nprint", page.split("```")[1], re.S)[1]
    peaks, load = [], hostlink.load_checkpoint
    before, run = used(), new_run(int(has_stepped))
    run["hostlink"] = SimpleNamespace(
        load_checkpoint=lambda _, **options: (load(tmp_path, **options), peaks.append(used()))[0]
    )
    exec(resuming, run)
    assert max(*peaks, used()) - before < 3.1 * 512 * 512 * 4
    torch.testing.assert_close(run["optimizer"].state_dict()["state"], saved["optimizer"]["state"])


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
