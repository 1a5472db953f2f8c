"""Trains for 12 more steps in Transformers' Trainer, with its checkpoints in the background."""

import argparse
import os

import torch
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments
from transformers.trainer_utils import get_last_checkpoint

from hostlink.torch import background_checkpoints


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="the run's, from which a second call resumes")
    folder = parser.parse_args().folder
    last = get_last_checkpoint(folder) if os.path.isdir(folder) else None
    steps = 12 + (int(last.rpartition("-")[2]) if last else 0)

    torch.manual_seed(0)
    sizes = {"hidden_size": 128, "intermediate_size": 256, "num_attention_heads": 2}
    model = LlamaForCausalLM(LlamaConfig(**sizes, vocab_size=256, num_hidden_layers=2))
    data = [{"input_ids": each, "labels": each} for each in torch.randint(256, (64, 32))]
    arguments = TrainingArguments(
        folder, max_steps=steps, save_steps=4, save_total_limit=2, disable_tqdm=True
    )
    trainer = background_checkpoints(Trainer(model, arguments, train_dataset=data))
    print(f"Trained to step {trainer.train(last).global_step}.")


if __name__ == "__main__":
    main()
