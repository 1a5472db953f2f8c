"""Kills a run at random moments, and resumes it. Usage: killed_runs.py FRAMEWORK RANKS FOLDER"""

import glob
import itertools
import multiprocessing
import multiprocessing.connection
import os
import random
import resource
import signal
import socket
import sys

import torch
from trainer_support import module_class, new_lightning_trainer, new_trainer

framework, ranks, root = sys.argv[1], int(sys.argv[2]), sys.argv[3]
if framework == "transformers":
    from transformers import LlamaForCausalLM, Trainer  # noqa: F401
    from transformers.trainer_utils import get_last_checkpoint
else:
    Regression = module_class()
FULL_DISK = -1
# With several ranks on the CPU, the Trainer loads to "cpu:0", which PyTorch does not know.
torch.serialization.register_package(
    1, lambda _: None, lambda own, at: own if at == "cpu:0" else None
)


def train(folder, is_ours):
    if framework == "transformers":
        options = {"ddp_backend": "gloo"} if ranks > 1 else {}
        trainer = new_trainer(
            folder, is_ours, use_cpu=True, max_steps=12, save_total_limit=1, **options
        )
        trainer.train(get_last_checkpoint(folder))
        return trainer.model
    saving = {"save_last": "link" if ranks > 1 else True}
    options = {"devices": ranks, "strategy": "ddp" if ranks > 1 else "auto", "max_epochs": 8}
    trainer = new_lightning_trainer(folder, is_ours, saving=saving, accelerator="cpu", **options)
    trainer.fit(model := Regression(128), ckpt_path="last")
    return model


def run_rank(rank, port, folder, is_ours, fate):
    """`fate` is the call on the run's files at which the first rank dies, if any."""
    torch.set_num_threads(1)
    if ranks > 1:
        os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port), WORLD_SIZE=str(ranks))
        os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), GLOO_SOCKET_IFNAME="lo")
    calls = itertools.count()

    def maybe_die(event, arguments):
        changes = event in ("os.rename", "os.remove", "os.rmdir", "os.mkdir", "os.symlink", "open")
        if changes and folder in str(arguments[:2]) and rank == 0 and next(calls) == fate:
            os.kill(os.getpid(), signal.SIGKILL)

    if fate == FULL_DISK:
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))
    sys.addaudithook(maybe_die)
    model = train(folder, is_ours)
    if rank == 0 and fate != FULL_DISK:
        torch.save(model.state_dict(), f"{root}/result.pt")
    os._exit(0)


def attempt(folder, is_ours=True, fate=None):
    """Whether it reached the end."""
    os.makedirs(folder, exist_ok=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    fork = multiprocessing.get_context("fork")
    started = [
        fork.Process(target=run_rank, args=(rank, port, folder, is_ours, fate))
        for rank in range(ranks)
    ]
    for each in started:
        each.start()
    started[0].join(120)
    for each in started:
        each.kill()
        each.join()
    return started[0].exitcode == 0


def checkpoints(folder):
    """Each that has its name must be whole."""
    found = glob.glob(f"{folder}/checkpoint-*") + glob.glob(f"{folder}/*.ckpt")
    for each in found:
        if framework == "transformers":
            assert len(os.listdir(each)) == 7 + ranks, os.listdir(each)
        torch.load(f"{each}/optimizer.pt" if framework == "transformers" else each)
    return sorted(found)


assert attempt(f"{root}/unbroken", is_ours=False)
expected, run, chance = torch.load(f"{root}/result.pt"), f"{root}/broken", random.Random(ranks)
os.remove(f"{root}/result.pt")
kills, was_full = 0, False
most_calls = 100 if framework == "transformers" else 30
while not attempt(run, fate=chance.randrange(most_calls)):
    kills += 1
    assert kills < 25
    before = checkpoints(run)
    assert before or not was_full
    if before and not was_full:
        was_full = True
        assert not attempt(run, fate=FULL_DISK)
        assert checkpoints(run) == before
assert was_full
assert kills >= 3
torch.testing.assert_close(torch.load(f"{root}/result.pt"), expected, rtol=0, atol=0)
print(f"passed, after {kills} kills")
