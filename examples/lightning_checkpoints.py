"""Trains for 3 more epochs in Lightning, with its checkpoints in the background."""

import argparse
from pathlib import Path

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint

from hostlink.torch import LightningCheckpointIO


class Autoencoder(lightning.LightningModule):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.save_hyperparameters()
        self.layers = torch.nn.Sequential(torch.nn.Linear(width, 16), torch.nn.Linear(16, width))

    def training_step(self, batch: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.mse_loss(self.layers(batch), batch)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.parameters())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the run's, from which a second call resumes")
    last = parser.parse_args().folder / "last.ckpt"
    epochs = 3 + (torch.load(last, map_location="meta")["epoch"] + 1 if last.exists() else 0)

    trainer = lightning.Trainer(
        plugins=[LightningCheckpointIO()],
        callbacks=[ModelCheckpoint(last.parent, save_last=True)],
        max_epochs=epochs,
        logger=False,
        enable_progress_bar=False,
    )
    data = torch.utils.data.DataLoader(torch.rand(64, 256), batch_size=16)
    trainer.fit(Autoencoder(256), data, ckpt_path=last if last.exists() else None)
    print(f"Trained to step {trainer.global_step}.")


if __name__ == "__main__":
    main()
