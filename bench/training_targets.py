"""Measures steps of offloaded training, beside FSDP2's CPU offload, torchao's and `save_on_cpu`."""

import argparse
import contextlib
import functools
import math
import statistics
from collections.abc import Callable
from typing import Any, NamedTuple

import forking  # noqa: F401
import torch
from llama import WORDS, causal_llama, filled
from offload_targets import failure_text
from python_harness import GIB, in_fresh_process, private_bytes, seconds_of
from reporting import finish, headline, report, section, start
from transformers import LlamaConfig, LlamaForCausalLM

from hostlink.torch import offload, offload_activations, offload_optimizer

LENGTH, WARMING, TIMED, CAP = 2048, 3, 5, 16e9
SMALL = {"hidden_size": 2048, "intermediate_size": 5632, "num_hidden_layers": 7}
SMALL |= {"num_key_value_heads": 4, "vocab_size": WORDS}
NAMES = {
    "resident": "resident",
    "weights": "`offload`",
    "optimizer": "`offload_optimizer`",
    "activations": "`offload_activations`",
    "all": "all three calls",
    "capped": "all three calls, with the GPU capped at 16 GB",
    "fsdp": "FSDP2's CPU offload",
    "torchao": "torchao's `CPUOffloadOptimizer`",
    "save_on_cpu": "`save_on_cpu`",
}


def with_adapters(device: str) -> Any:
    import peft

    torch.manual_seed(0)
    model = causal_llama(device)
    model.enable_input_require_grads()
    config = peft.LoraConfig(r=16, target_modules="all-linear")
    return peft.get_peft_model(model, config, autocast_adapter_dtype=False).base_model.model


def in_float32(device: str) -> Any:
    with torch.device("meta"):
        model = LlamaForCausalLM(config := LlamaConfig(**SMALL))
    model = filled(model, device).float()
    model.model.rotary_emb = type(model.model.rotary_emb)(config).cuda()
    return model.requires_grad_()


def of_layers(count: int) -> Callable[[str], Any]:
    return lambda device: causal_llama(device, count).requires_grad_()


class Job(NamedTuple):
    name: str
    build: Callable[[str], Any]
    sequences: int
    ways: tuple[str, ...]
    is_checkpointed: bool = True
    is_clipped: bool = False
    steps: bool = True


JOBS = {
    "adapters": Job("LoRA on 3.3B, 8,192 tokens", with_adapters, 4, ("weights", "fsdp")),
    "short": Job("LoRA on 3.3B, 4,096 tokens", with_adapters, 2, ("weights",)),
    "state": Job(
        "439M in float32, 8,192 tokens", in_float32, 4, ("optimizer", "torchao", "fsdp"), False
    ),
    "activations": Job(
        "1.8B with no step, 16,384 tokens",
        of_layers(7),
        8,
        ("activations", "save_on_cpu"),
        steps=False,
    ),
    "full": Job("All of 1.8B, 16,384 tokens", of_layers(7), 8, ("all", "fsdp"), is_clipped=True),
    "large": Job("All of 7.2B, 16,384 tokens", of_layers(32), 8, ("capped",), is_clipped=True),
}


class Measured(NamedTuple):
    seconds: float
    gpu_bytes: int
    ram_bytes: int
    loss: float


def shard(model: Any) -> None:
    from torch.distributed.fsdp import CPUOffloadPolicy, fully_shard

    store = torch.distributed.HashStore()
    torch.distributed.init_process_group("cpu:gloo,cuda:nccl", store=store, rank=0, world_size=1)
    for each in (*model.model.layers, model):
        fully_shard(each, offload_policy=CPUOffloadPolicy())


def optimizer_for(model: Any, way: str) -> Any:
    trained = [each for each in model.parameters() if each.requires_grad]
    if way == "torchao":
        from torchao.optim import CPUOffloadOptimizer

        return CPUOffloadOptimizer(trained, torch.optim.AdamW, lr=1e-5, fused=True)
    optimizer = torch.optim.AdamW(trained, lr=1e-5, fused=True)
    return offload_optimizer(optimizer) if way in ("optimizer", "all", "capped") else optimizer


def measured(name: str, way: str) -> Measured:
    job = JOBS[name]
    causal_llama("cuda", 1)(torch.ones(1, 8, dtype=torch.long).cuda())  # Loads CUDA's libraries.
    torch.cuda.empty_cache()
    if way == "capped":
        torch.cuda.set_per_process_memory_fraction(CAP / torch.cuda.mem_get_info()[1])
    ram, model = private_bytes(), job.build("cpu" if way == "capped" else "cuda").train()
    if job.is_checkpointed:
        model.gradient_checkpointing_enable({"use_reentrant": False})
    if way in ("weights", "all", "capped"):
        offload(model, device_budget=GIB)
    elif way == "fsdp":
        shard(model)
    optimizer, saving = optimizer_for(model, way), contextlib.nullcontext
    if way in ("activations", "all", "capped"):
        saving = offload_activations
    elif way == "save_on_cpu":
        saving = functools.partial(torch.autograd.graph.save_on_cpu, pin_memory=True)
    seeded, losses = torch.Generator().manual_seed(0), []
    tokens = torch.randint(WORDS, (job.sequences, LENGTH), generator=seeded).cuda()

    def step() -> None:
        with saving(), torch.autocast("cuda", torch.bfloat16, enabled=name == "state"):
            loss = model(tokens, labels=tokens, use_cache=False).loss
        loss.backward()
        if job.is_clipped:
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        if job.steps:
            optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.detach())

    for _ in range(WARMING):
        step()
    torch.cuda.reset_peak_memory_stats()
    seconds = statistics.median(seconds_of(step) for _ in range(TIMED))
    memory = torch.cuda.max_memory_allocated(), private_bytes() - ram
    return Measured(seconds, *memory, losses[-1].item())


def verdict(name: str, mine: Measured, usual: Measured, peers: list[Measured]) -> tuple[str, bool]:
    if name in ("adapters", "activations"):
        most = 1.08 if name == "adapters" else 1.05
        return f"{most} x", mine.seconds <= most * usual.seconds
    if not peers:
        return "", True
    best = min(peers)
    if name == "state":
        is_met = best.seconds >= 1.1 * mine.seconds and mine.ram_bytes <= 0.55 * best.ram_bytes
        return "1.1 x the best peer's speed, in 0.55 of its RAM", is_met
    is_met = best.seconds >= 1.8 * mine.seconds and mine.gpu_bytes <= best.gpu_bytes
    return "1.8 x FSDP2's speed, in no more GPU memory", is_met


def compare(name: str) -> None:
    job, found = JOBS[name], {}
    mine, *peers = job.ways
    for way in ("resident", *job.ways):
        try:
            found[way] = in_fresh_process(measured, name, way)
        except Exception as failure:
            if way not in peers:
                raise
            report(f"{job.name}: {NAMES[way]}", failure_text(failure))
    usual = found["resident"]
    # Attention's backward adds in any order, so the resident run does not equal itself.
    if not math.isclose(found[mine].loss, usual.loss, rel_tol=1e-3):
        raise SystemExit("An offloaded run's loss differs from the resident one's.")
    target = verdict(name, found[mine], usual, [found[each] for each in peers if each in found])
    for way, each in found.items():
        text = (
            f"{each.seconds * 1e3:.0f} ms, {each.seconds / usual.seconds:.2f} x the resident time"
        )
        text += f"; GPU {each.gpu_bytes / 1e9:.1f} GB, RAM {each.ram_bytes / 1e9:.1f} GB"
        report(f"{job.name}: {NAMES[way]}", text, *target if way == mine else ())
    if name == "full" and "fsdp" in found:
        ours, peer = (job.sequences * LENGTH / found[way].seconds / 1e3 for way in job.ways)
        work, unit = "Train: all of 1.8B, offloaded", "thousand tokens/s"
        headline(work, ours, None, (NAMES["fsdp"], peer), unit)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=JOBS, default=list(JOBS))
    chosen = parser.parse_args().only
    start(in_fresh_process(torch.cuda.get_device_name))
    section("offloaded_training")
    for name in chosen:
        compare(name)
    finish()


if __name__ == "__main__":
    main()
