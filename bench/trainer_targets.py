"""Measures how long one save to tmpfs stalls Transformers' Trainer and Lightning."""

import statistics
import tempfile
import time
from typing import Any

import forking  # noqa: F401
import lightning
import torch
import transformers
from llama import WORDS
from python_harness import in_fresh_process
from reporting import finish, report, section, start
from training_targets import in_float32

from hostlink.torch import LightningCheckpointIO, background_checkpoints

STEPS_BETWEEN, SAVES = 6, 3
TOKENS = torch.randint(WORDS, (STEPS_BETWEEN * SAVES + 2, 1024))


def wait_until_idle() -> None:
    """Stands for the many steps of a real run, during which a save is written."""
    while True:
        begun = time.process_time()
        time.sleep(0.1)
        if time.process_time() - begun < 0.02:
            return


class Clock:
    """Times each step with the GPU's work, and with any save that follows the step."""

    def __init__(self) -> None:
        self.seconds: list[float] = []
        self._begun: float | None = None

    def begin_step(self) -> None:
        torch.cuda.synchronize()
        self.seconds += [] if self._begun is None else [time.perf_counter() - self._begun]
        wait_until_idle()
        self._begun = time.perf_counter()

    def stall(self) -> float:
        """The median after the first save, beyond the usual steps before it. The step after a save
        counts too, since a way may leave work for it.
        """
        usual = statistics.median(self.seconds[1 : STEPS_BETWEEN - 1])
        saving = range(2 * STEPS_BETWEEN - 1, len(self.seconds), STEPS_BETWEEN)
        return statistics.median(sum(self.seconds[at : at + 2]) - 2 * usual for at in saving)


def in_trainer(way: str, folder: str, clock: Clock) -> float:
    class Timing(transformers.TrainerCallback):
        def on_step_begin(self, *_: object, **__: object) -> None:
            clock.begin_step()

    options = {"max_steps": len(TOKENS), "save_steps": STEPS_BETWEEN, "save_total_limit": 1}
    options |= {"per_device_train_batch_size": 1, "bf16": True, "disable_tqdm": True}
    arguments = transformers.TrainingArguments(folder, logging_strategy="no", **options)
    data = [{"input_ids": each, "labels": each} for each in TOKENS]
    trainer = transformers.Trainer(
        in_float32("cuda"), arguments, train_dataset=data, callbacks=[Timing()]
    )
    (background_checkpoints(trainer) if way == "hostlink" else trainer).train()
    return clock.stall()


def in_lightning(way: str, folder: str, clock: Clock) -> float:
    class Language(lightning.LightningModule):
        def __init__(self) -> None:
            super().__init__()
            self.model = in_float32("cuda").train()

        def on_train_batch_start(self, batch: torch.Tensor, index: int) -> None:
            clock.begin_step()

        def training_step(self, batch: torch.Tensor) -> Any:
            return self.model(batch, labels=batch, use_cache=False).loss

        def configure_optimizers(self) -> torch.optim.Optimizer:
            return torch.optim.AdamW(self.parameters(), 1e-5, fused=True)

    kinds = {
        "hostlink": LightningCheckpointIO,
        "async": lightning.pytorch.plugins.AsyncCheckpointIO,
    }
    saving = lightning.pytorch.callbacks.ModelCheckpoint(folder, every_n_train_steps=STEPS_BETWEEN)
    lightning.Trainer(
        plugins=[kinds[way]()] if way in kinds else [],
        callbacks=[saving],
        max_epochs=1,
        precision="bf16-mixed",
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
    ).fit(Language(), torch.utils.data.DataLoader(TOKENS))
    return clock.stall()


FRAMEWORKS = {
    "`Trainer`": (in_trainer, {"own": "its own save", "hostlink": "`background_checkpoints`"}),
    "Lightning": (
        in_lightning,
        {
            "own": "its own save",
            "async": "`AsyncCheckpointIO`",
            "hostlink": "`LightningCheckpointIO`",
        },
    ),
}


def main() -> None:
    start(in_fresh_process(torch.cuda.get_device_name))
    section("trainers")
    for name, (run, ways) in FRAMEWORKS.items():
        stalls: dict[str, float] = {}
        for way, label in ways.items():
            with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
                stalls[way] = in_fresh_process(run, way, folder, Clock())
            share = stalls[way] / stalls["own"]
            text = f"{stalls[way] * 1e3:.0f} ms" + f", {share:.3f} of its own" * (way != "own")
            report(f"{name}, {label}", text, *("0.1", share <= 0.1) * (way == "hostlink"))
    finish()


if __name__ == "__main__":
    main()
