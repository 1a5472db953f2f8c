"""Fine-tunes all of a language model's weights on a text, with little GPU memory."""

import argparse
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import hostlink
from hostlink.torch import from_pretrained, offload_activations, offload_optimizer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path)
    parser.add_argument("result", type=Path, help="a folder for the tuned model")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--budget", default="256MiB", help="the GPU memory for its weights")
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--length", type=int, default=512, help="the tokens in a step")
    arguments = parser.parse_args()
    tokenizer = AutoTokenizer.from_pretrained(arguments.model)
    tokens = tokenizer(arguments.text.read_text(encoding="utf-8"), return_tensors="pt").input_ids
    batches = hostlink.to_device(tokens).split(arguments.length, dim=1)

    model = from_pretrained(
        AutoModelForCausalLM, arguments.model, device_budget=arguments.budget, dtype=torch.float32
    ).train()
    model.gradient_checkpointing_enable()
    optimizer = offload_optimizer(torch.optim.AdamW(model.parameters(), lr=5e-5))

    for step in range(arguments.steps):
        batch = batches[step % len(batches)]
        with offload_activations():
            loss = model(batch, labels=batch, use_cache=False).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        print(f"step {step}: loss {loss.item():.3f}")
    model.save_pretrained(arguments.result)
    tokenizer.save_pretrained(arguments.result)


if __name__ == "__main__":
    main()
