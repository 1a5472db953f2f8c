"""Trains for 200 steps with a checkpoint every 50, and resumes from the folder if it has one.

Kill it at any moment, and run it again. Usage: train_with_checkpoints.py FOLDER
"""

import sys
import time
from pathlib import Path

import torch
from torch import nn

import hostlink

WIDTH = 2048


def main(folder: Path) -> None:
    layers = [each for _ in range(8) for each in (nn.Linear(WIDTH, WIDTH), nn.BatchNorm1d(WIDTH))]
    model = hostlink.to_device(nn.Sequential(*layers))
    optimizer = torch.optim.AdamW(model.parameters())
    first = 0
    if (folder / "checkpoint.json").exists():
        existing = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
        state = hostlink.load_checkpoint(folder, into=existing)
        model.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])
        torch.cuda.set_rng_state(state["random"])
        first = state["step"]
    print(f"Training from step {first}.")

    for step in range(first + 1, first + 201):
        batch = torch.randn(512, WIDTH, device="cuda")
        loss = (model(batch) - batch).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 50 == 0:
            state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
            state |= {"random": torch.cuda.get_rng_state(), "step": step}
            start = time.perf_counter()
            saving = hostlink.save_checkpoint_async(folder, state)  # The next step may change it.
            print(f"Step {step}: the call took {(time.perf_counter() - start) * 1e3:.0f} ms.")
    saving.wait()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
