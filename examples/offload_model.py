"""Generates text with a model of Transformers, in GPU memory for a quarter of its weights."""

import argparse

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import hostlink
from hostlink.torch import offload


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--prompt", default="The capital of France is")
    arguments = parser.parse_args()
    tokenizer = AutoTokenizer.from_pretrained(arguments.model)
    model = AutoModelForCausalLM.from_pretrained(arguments.model, dtype=torch.bfloat16)

    handle = offload(model, device_budget=model.get_memory_footprint() // 4)
    prompt = hostlink.to_device(tokenizer(arguments.prompt, return_tensors="pt"))
    print(tokenizer.decode(model.generate(**prompt, max_new_tokens=8, do_sample=False)[0]))
    print(handle.report())


if __name__ == "__main__":
    main()
