"""Records which experts a real model's routers choose for each token of a text.

`likely` has what each layer's input makes the next layer's router choose, as in a prefetch.
"""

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
    model, calls = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32), []
    layers = [each.block_sparse_moe for each in model.model.layers]
    for each in layers:
        each.experts.register_forward_pre_hook(lambda _, args: calls.append(args[:2]))
    with torch.no_grad():
        model(ids, logits_to_keep=1)
        states, chosen = zip(*calls, strict=True)
        likely = [
            (earlier @ next(layer.router.parameters()).T).topk(chosen[0].shape[1]).indices
            for earlier, layer in zip(states, layers[1:], strict=False)
        ]
    arrays = {"experts": torch.stack(chosen, 1), "likely": torch.stack(likely, 1)}
    np.savez_compressed(arguments.result, **{key: at.byte().numpy() for key, at in arrays.items()})


if __name__ == "__main__":
    main()
