"""Generates text with a model of Transformers, whose weights need not fit the GPU."""

import argparse

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import hostlink
from hostlink.torch import from_pretrained, offload_of


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--budget", default="96MiB", help="the GPU memory for its weights")
    parser.add_argument("--prompt", default="The capital of France is")
    arguments = parser.parse_args()
    tokenizer = AutoTokenizer.from_pretrained(arguments.model)
    model = from_pretrained(
        AutoModelForCausalLM, arguments.model, device_budget=arguments.budget, dtype=torch.bfloat16
    )

    prompt = hostlink.to_device(tokenizer(arguments.prompt, return_tensors="pt"))
    print(tokenizer.decode(model.generate(**prompt, max_new_tokens=8, do_sample=False)[0]))
    print(offload_of(model).report())


if __name__ == "__main__":
    main()
