"""Records which experts a real model's routers choose for each token of a text."""

import argparse
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL, TOKENS = "ibm-granite/granite-3.1-1b-a400m-instruct", 1536


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path)
    parser.add_argument("result", type=Path, help="an .npz file with tokens x layers x choices")
    arguments = parser.parse_args()
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    text = " ".join(arguments.text.read_text(encoding="utf-8").split())
    ids = tokenizer(text, return_tensors="pt").input_ids[:, :TOKENS]
    model, chosen = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32), []
    for layer in model.model.layers:
        experts = layer.block_sparse_moe.experts
        experts.register_forward_pre_hook(lambda _, args: chosen.append(args[1]))
    with torch.no_grad():
        model(ids, logits_to_keep=1)
    np.savez_compressed(arguments.result, experts=torch.stack(chosen, 1).byte().numpy())


if __name__ == "__main__":
    main()
