"""Small runs in Transformers' `Trainer` and in Lightning."""

import contextlib
import importlib
import os
import threading
from unittest import mock

import torch
from architectures import built

import hostlink.torch
from hostlink.torch._trainers import staging


def examples(count=24):
    tokens = torch.randint(3, 96, (count, 12), generator=torch.Generator().manual_seed(0))
    return [{"input_ids": each, "labels": each} for each in tokens]


def new_trainer(folder, is_ours=True, model=None, kind=None, callbacks=None, **options):
    import transformers

    if model is None:
        model = built(transformers, "llama")[0]
        for layer in model.model.layers:  # A resumed run then needs its random state.
            layer.self_attn.attention_dropout = 0.1
    usual = {"max_steps": 8, "save_steps": 2, "per_device_train_batch_size": 2}
    usual |= {"learning_rate": 1e-2, "disable_tqdm": True, "logging_strategy": "no"}
    arguments = transformers.TrainingArguments(str(folder), **usual | options)
    data = {"train_dataset": examples(), "eval_dataset": examples(28)[24:]}
    trainer = (kind or transformers.Trainer)(model, arguments, callbacks=callbacks, **data)
    return hostlink.torch.background_checkpoints(trainer) if is_ours else trainer


def module_class(package="lightning.pytorch"):
    class Regression(importlib.import_module(package).LightningModule):
        def __init__(self, width, offloads=False):
            super().__init__()
            self.save_hyperparameters()
            torch.manual_seed(0)
            self.layers = torch.nn.Sequential(*(torch.nn.Linear(width, width) for _ in range(4)))
            self.layers[3].weight = self.layers[2].weight

        def configure_optimizers(self):
            optimizer = torch.optim.AdamW(self.parameters(), 0.01)
            if not self.hparams.offloads:
                return optimizer
            hostlink.torch.offload(self, device_budget=self.layers[0].weight.nbytes + 1024)
            self.to(self.layers[0].weight.device)  # The emulated device is the CPU to Lightning.
            return hostlink.torch.offload_optimizer(optimizer)

        def training_step(self, batch, _):
            self.log("score", float([3, 1, 4, 0, 5, 2, 6, 7][self.current_epoch]))
            return (self.layers(batch) - 1).square().mean()

        def train_dataloader(self):
            values = torch.randn(8, self.hparams.width, generator=torch.Generator().manual_seed(0))
            return torch.utils.data.DataLoader(values, 4)

    return Regression


def new_lightning_trainer(folder, is_ours=True, package="lightning.pytorch", saving=(), **options):
    lightning = importlib.import_module(package)
    callback = lightning.callbacks.ModelCheckpoint(folder, **{"save_last": True} | dict(saving))
    usual = {"max_epochs": 6, "devices": 1, "logger": False, "enable_progress_bar": False}
    plugins = [hostlink.torch.LightningCheckpointIO()] if is_ours else []
    return lightning.Trainer(
        callbacks=[callback], plugins=plugins, enable_model_summary=False, **usual | options
    )


def files_in(folder):
    return sorted(
        os.path.relpath(os.path.join(at, name), folder)
        for at, folders, names in os.walk(folder)
        for name in (*names, *folders)
    )


@contextlib.contextmanager
def writes_held(seconds=30.0):
    """Each background write waits for the event that this gives, or for so long."""
    go, write = threading.Event(), staging.StagedFiles.write
    with mock.patch.object(
        staging.StagedFiles, "write", lambda own: (go.wait(seconds), write(own))
    ):
        try:
            yield go
        finally:
            go.set()
