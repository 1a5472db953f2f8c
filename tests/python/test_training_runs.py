"""Twenty steps end with the resident run's bits, even if the process is killed on the way."""

import functools
import itertools
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from offload_support import same_bits
from training_models import OPTIMIZERS, architecture, deterministic, run_of
from training_support import CALLS

import hostlink

STEPS, KILLED_IN = 20, 7
SET_UPS = list(itertools.product([*CALLS, "+".join(CALLS)], OPTIMIZERS))
every_model = pytest.mark.parametrize("name", ["llama", "mixtral", "diffusion"])


@pytest.fixture(autouse=True)
def _deterministic():
    with deterministic():
        yield


@functools.cache
def resident_weights(name, optimizer):
    return run_of(name, (), optimizer).train(STEPS).weights


@pytest.mark.parametrize(("calls", "optimizer"), SET_UPS)
@every_model
def test_twenty_steps(name, calls, optimizer):
    run = run_of(name, calls.split("+"), optimizer).train(STEPS)
    assert same_bits(run.weights, resident_weights(name, optimizer))


def train_until_killed(name, folder):
    """The runs take turns, and save in the background after each step. The process dies within a
    backward pass, while the latest saves are being written.
    """
    runs = {each: run_of(name, each[0].split("+"), each[1]) for each in SET_UPS}
    for step, (set_up, run) in itertools.product(range(STEPS), runs.items()):
        if (step, set_up) == (KILLED_IN, SET_UPS[-1]):
            run.weights[4].register_hook(lambda _: os.kill(os.getpid(), signal.SIGKILL))
        run.train(1, first=step)
        state = [step + 1, run.model.state_dict(), run.optimizer.state_dict()]
        saving = hostlink.save_checkpoint_async(folder / "-".join(set_up), state)
        if step == 3:
            saving.wait()


@every_model
def test_a_killed_run_resumes_to_the_same_bits(name, tmp_path):
    architecture(name)  # Skips the test if the model's library is missing.
    killed = subprocess.run([sys.executable, __file__, name, tmp_path])
    assert killed.returncode == -signal.SIGKILL
    for calls, optimizer in SET_UPS:
        saved = tmp_path / f"{calls}-{optimizer}"
        step, weights, state = hostlink.load_checkpoint(saved, device="cpu")
        assert 3 < step <= KILLED_IN + 1
        run = run_of(name, calls.split("+"), optimizer)
        run.model.load_state_dict(weights)
        run.optimizer.load_state_dict(state)
        run.train(STEPS - step, first=step)
        assert same_bits(run.weights, resident_weights(name, optimizer)), saved.name


if __name__ == "__main__":
    with deterministic():
        train_until_killed(sys.argv[1], Path(sys.argv[2]))
