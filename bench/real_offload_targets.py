"""Measures offloading small, quantized and very large models, and starting one in one call."""

import argparse
import statistics
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import forking  # noqa: F401
import torch
from llama import WORDS, causal_llama, size_of
from offload_targets import (
    WAYS,
    Found,
    failure_text,
    logits_of,
    ratio_of,
    require_same,
    step,
    step_text,
)
from python_harness import GIB, Link, in_fresh_process, private_bytes, seconds_of
from reporting import Row, finish, report, section, start
from torch import nn
from transformers import AutoModelForCausalLM, LlamaConfig, LlamaForCausalLM

import hostlink
from hostlink.torch import from_pretrained, offload, offload_of
from hostlink.torch._offload.member import dismiss

PEERS = ("accelerate", "fastest", "unsloth")
SMALL = {"hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 30}
SMALL |= {"num_attention_heads": 9, "num_key_value_heads": 3, "vocab_size": 49152}
LARGE = {"hidden_size": 8192, "intermediate_size": 28672, "num_hidden_layers": 80}
LARGE |= {"num_attention_heads": 64, "num_key_value_heads": 8, "vocab_size": WORDS}


def small_model() -> Any:
    torch.manual_seed(0)
    with torch.device("cuda"):
        model = LlamaForCausalLM(LlamaConfig(**SMALL, tie_word_embeddings=True))
    return model.bfloat16().eval().requires_grad_(False)


def in_four_bits(sizes: dict[str, int]) -> Any:
    """Each layer gets its random weights and is quantized in turn, on the GPU."""
    from bitsandbytes.nn import Linear4bit, Params4bit

    torch.manual_seed(0)
    with torch.device("meta"):
        model = LlamaForCausalLM(config := LlamaConfig(**sizes)).bfloat16().eval()
    for name, linear in list(model.model.layers.named_modules()):
        if isinstance(linear, nn.Linear):
            shape = linear.in_features, linear.out_features
            layer = Linear4bit(*shape, False, torch.bfloat16, quant_type="nf4", device="meta")
            values = torch.randn_like(linear.weight, device="cuda").mul_(0.02)
            layer.weight = Params4bit(values, quant_type="nf4", module=layer).cuda()
            model.model.layers.set_submodule(name, layer)
    model.model.rotary_emb = type(model.model.rotary_emb)(config).cuda()
    for module in model.modules():
        if getattr(module, "weight", None) is not None and module.weight.is_meta:
            values = torch.randn_like(module.weight, device="cuda").mul_(0.02)
            module.weight = nn.Parameter(values + (values.dim() == 1))
    return model.requires_grad_(False)


def in_int8() -> Any:
    from torchao.quantization import Int8WeightOnlyConfig, quantize_

    quantize_(model := causal_llama("cuda", 28), Int8WeightOnlyConfig())
    return model


MODELS: dict[str, Callable[[], Any]] = {
    "SmolLM2-135M's shape": small_model,
    "4-bit bitsandbytes": lambda: in_four_bits(LARGE | {"num_hidden_layers": 14}),
    "int8 torchao": in_int8,
}


def beside_resident(model: Any, resident: Any, pairs: int) -> Found:
    """Each comes first in half of the pairs. A small model's speed follows the CPU's, which drifts,
    and is lower for whichever runs first after a wait.
    """
    found, ratios = step(model, "short"), []
    for pair in range(pairs):
        order = (model, resident) if pair % 2 else (resident, model)
        seconds = {each: seconds_of(lambda at=each: logits_of(at, "short")) for each in order}
        ratios.append(seconds[model] / seconds[resident])
    return found | {"times": statistics.median(ratios)}


def token_of(name: str, way: str) -> Found:
    """The small model streams half of its bytes, and the others all but 1 GiB."""
    model, resident = MODELS[name](), MODELS[name]()
    expected = {"expected": {"bits": step(resident, "short")["bits"]}}
    if way in PEERS:
        WAYS[way].set_up(model.to(WAYS[way].start), Path())
        return beside_resident(model, resident, 2) | expected
    is_small = MODELS[name] is small_model
    handle = offload(model, device_budget=size_of(model) * 2 // 3 if is_small else GIB)
    streamed = {"streamed": handle.report().streamed_bytes}
    if way == "guarded":
        dismiss(model)
    return beside_resident(model, resident, 60 if is_small else 4) | expected | streamed


def tokens(name: str) -> None:
    is_small, ways = MODELS[name] is small_model, {"hostlink": "`offload`"}
    ways |= {"guarded": "`offload`, with every operator through Python"} if is_small else {}
    for way, label in (ways | {each: WAYS[each].name for each in PEERS}).items():
        work = f"{name}, {label}: one token"
        try:
            found = in_fresh_process(token_of, name, way)
        except Exception as failure:
            if way not in PEERS:
                raise
            report(work, failure_text(failure))
            continue
        text = f"{found['seconds'] * 1e3:.1f} ms, {found['times']:.2f} x the resident model's time"
        if way in PEERS:
            report(work, text + "; other results" * (found["bits"] != found["expected"]["bits"]))
            continue
        require_same(found, found["expected"])
        ratio = ratio_of(found, found["streamed"])
        text += f"; {found['streamed'] / 1e9:.2f} GB stream, at {ratio:.2f} x link"
        target = ("1.3 x", found["times"] <= 1.3) if is_small else ("0.9 x link", ratio >= 0.9)
        report(work, text, *target if way == "hostlink" else ())


def packed_sizes() -> list[Row]:
    values = torch.randn(1 << 28, device="cuda", generator=torch.Generator("cuda").manual_seed(0))
    kinds = {
        "float16": (values.mul(0.02).half(), 0.88),
        "float16, from bfloat16": (values.mul(0.02).bfloat16().half(), 0.70),
        "float8 e4m3": (values.mul(448 / values.abs().max()).to(torch.float8_e4m3fn), 0.87),
    }
    rows = []
    for name, (array, most) in kinds.items():
        kept = hostlink.stash(array)
        if not torch.equal(kept.restore().view(torch.uint8), array.view(torch.uint8)):
            raise SystemExit(f"A stash of {name} restored wrong bytes.")
        share = kept.held_bytes / kept.nbytes
        rows.append((f"Packed size of {name}", f"{share:.3f}", f"{most}", share <= most))
    return rows


def write_model(folder: str) -> tuple[int, Found]:
    model = causal_llama("cuda")
    model.config.dtype = torch.bfloat16
    model.save_pretrained(folder, max_shard_size="2GB")
    hostlink.load(folder)  # The first read of new pages is slow.
    return size_of(model), step(model, "short")


def first_token(folder: str, size: int) -> Found:
    logits_of(causal_llama("cuda", 1), "short")  # CUDA's libraries take their memory.
    link, models = Link(), []
    torch.cuda.empty_cache()
    ram = private_bytes()

    def start_and_run() -> None:
        models.append(from_pretrained(AutoModelForCausalLM, folder, device_budget=size // 4))
        logits_of(models[0], "short")

    link_times = seconds_of(start_and_run) / (size / link.speed() / 1e9)
    share = (private_bytes() - ram) / offload_of(models[0]).report().streamed_bytes
    return step(models[0], "short") | {"link times": link_times, "ram": share}


def one_call() -> None:
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        size, resident = in_fresh_process(write_model, folder)
        rounds = [in_fresh_process(first_token, folder, size) for _ in range(3)]
    for each in rounds:
        require_same(each, resident)
    times, share = (
        statistics.median(each[key] for each in rounds) for key in ("link times", "ram")
    )
    work = "`from_pretrained` at a quarter of the size"
    low, high = (pick(each["link times"] for each in rounds) for pick in (min, max))
    text = f"{times:.1f} link times ({low:.1f} to {high:.1f})"
    report(f"{work}: to the first token", text, "8", times <= 8)
    report(f"{work}: RAM", f"{share:.2f} of the streamed bytes", "0.76", share <= 0.76)


def generated(model: Any, count: int) -> Any:
    prompt = torch.arange(3, 11, device="cuda")[None]
    options = {"min_new_tokens": count, "max_new_tokens": count, "pad_token_id": 0}
    return model.generate(
        prompt, attention_mask=torch.ones_like(prompt), do_sample=False, **options
    ).cpu()


def under_a_cap() -> Row:
    model, count, results = in_four_bits(LARGE), 8, []
    resident, expected = step(model, "short"), generated(model, count)
    hostlink.to_host(model)
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(8e9 / torch.cuda.mem_get_info()[1])
    streamed = offload(model, device_budget="5GB").report().streamed_bytes
    require_same(found := step(model, "short"), resident)
    seconds = seconds_of(lambda: results.append(generated(model, count)))
    if not torch.equal(results[0], expected):
        raise SystemExit("An offloaded model generated other tokens than the resident one.")
    text = f"{count / seconds:.2f} tokens a second; one token {step_text(found, streamed)}"
    return "Llama 70B's shape in 4 bits, with the GPU capped at 8 GB", text


def main() -> None:
    parts = ["tokens", "packing", "starting", "cap"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    chosen = parser.parse_args().only
    start(in_fresh_process(torch.cuda.get_device_name))
    section("real_offloading")
    for name in MODELS if "tokens" in chosen else ():
        tokens(name)
    for row in in_fresh_process(packed_sizes) if "packing" in chosen else ():
        report(*row)
    if "starting" in chosen:
        one_call()
    if "cap" in chosen:
        report(*in_fresh_process(under_a_cap))
    finish()


if __name__ == "__main__":
    main()
