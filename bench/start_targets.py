"""Measures starting a model from its files, each way as the first call of a fresh process."""

import argparse
import statistics
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import forking
import torch
from accelerate import init_empty_weights
from file_loaders import LIBRARIES
from llama import WORDS, causal_llama
from python_harness import Link, in_fresh_process, seconds_of
from reporting import finish, headline, report, section, start
from safetensors.torch import load_file
from transformers import AutoConfig, AutoModelForCausalLM, LlamaForCausalLM

import hostlink
import hostlink.torch

# diffusers imports bitsandbytes if it is installed, which would start CUDA before the forks.
with forking.hidden_gpu():
    from diffusers import SD3Transformer2DModel

ROUNDS = 3
Loader = Callable[[], Any]
# The other loaders of safetensors, each with the setting that file_targets.py finds best.
READERS = {
    "safetensors": "prefetch, 16 threads",
    "fastsafetensors": "16 threads, 64 MiB buffer, 256 MiB blocks",
    "instanttensor": "mmap, 12 threads, 1 MiB chunks, depth 36",
}
MAPPED = "`mmap=True`"


def digest_of(state: dict[str, Any]) -> list[tuple[str, int]]:
    """Weights each element's bits by its place, on the GPU."""

    def digest(tensor: Any) -> int:
        bits = tensor.reshape(-1).view(torch.int16).int()
        places = torch.arange(1, len(bits) + 1, dtype=torch.int32, device="cuda")
        return int((bits * places).sum())

    return sorted((name, digest(each)) for name, each in state.items())


@torch.no_grad()
def with_logits(model: Any) -> Any:
    if type(model) is not LlamaForCausalLM:
        raise SystemExit(f"A {type(model).__name__} was loaded.")
    logits = model(torch.arange(0, WORDS, 1000, device="cuda")[None]).logits
    return digest_of(model.state_dict() | {"logits": logits})


def write_llama(folder: Path) -> None:
    model = causal_llama("cuda")
    model.config.dtype = torch.bfloat16
    model.save_pretrained(folder / "llama", max_shard_size="2GB")
    torch.save(model.state_dict(), folder / "llama.pt")


def write_diffuser(folder: Path) -> None:
    sizes = {"num_layers": 24, "num_attention_heads": 24, "caption_projection_dim": 1536}
    with torch.device("cuda"):
        model = SD3Transformer2DModel(**sizes)
    model.bfloat16().save_pretrained(folder / "diffuser")


def state_of(folder: Path, read: Callable[[str], dict[str, Any]]) -> dict[str, Any]:
    shards = [read(str(each)) for each in folder.glob("*.safetensors")]
    return {name: each for shard in shards for name, each in shard.items()}


def filled(model: Any, state: dict[str, Any], assign: bool = False) -> Any:
    model.load_state_dict(state, assign=assign)
    return model


def llama_around(folder: Path, state: dict[str, Any]) -> Any:
    config = AutoConfig.from_pretrained(folder)
    return LlamaForCausalLM.from_pretrained(
        None, config=config, state_dict=state, device_map="cuda"
    )


def diffuser_around(folder: Path, state: dict[str, Any]) -> Any:
    with init_empty_weights():
        model = SD3Transformer2DModel.from_config(SD3Transformer2DModel.load_config(folder))
    return filled(model, state, assign=True).cuda()


def by_load_model(model: Any, folder: Path) -> Any:
    hostlink.torch.load_model(model, folder)
    return model


def ways_of(job: str, folder: Path, peer: str) -> tuple[list[Loader], Callable[[Any], Any]]:
    """hostlink's call, the usual one and the peer's, and what their results must have in common."""
    llama, diffuser, pickled = folder / "llama", folder / "diffuser", folder / "llama.pt"
    read = LIBRARIES[peer]()[READERS[peer]] if peer in READERS else load_file
    if job == "transformers":
        return [
            lambda: hostlink.torch.from_pretrained(AutoModelForCausalLM, llama),
            lambda: AutoModelForCausalLM.from_pretrained(llama, device_map="cuda"),
            lambda: llama_around(llama, state_of(llama, read)),
        ], with_logits
    if job == "diffusers":
        cls, options = SD3Transformer2DModel, {"torch_dtype": torch.bfloat16, "device_map": "cuda"}
        return [
            lambda: hostlink.torch.from_pretrained(cls, diffuser, **options),
            lambda: cls.from_pretrained(diffuser, **options),
            lambda: diffuser_around(diffuser, state_of(diffuser, read)),
        ], lambda model: digest_of(model.state_dict())
    if job == "in-place":
        model = causal_llama("cuda")
        torch._foreach_zero_(list(model.parameters()))
        return [
            lambda: by_load_model(model, llama),
            lambda: filled(model, state_of(llama, load_file)),
            lambda: filled(model, state_of(llama, read)),
        ], with_logits
    places = {"map_location": "cuda"} if job == "pickle" else {}
    return [
        lambda: hostlink.torch.load(pickled, **places),
        lambda: torch.load(pickled, weights_only=True, **places),
        lambda: torch.load(pickled, weights_only=True, mmap=True, **places),
    ], digest_of


class Sample(NamedTuple):
    seconds: float
    speed: float
    of_link: float
    memory_share: float
    digest: Any


def first_call(job: str, folder: Path, way: int, peer: str = "") -> Sample:
    (ways, digest), results = ways_of(job, folder, peer), []
    torch.zeros(1, device="cuda")
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    seconds = seconds_of(lambda: results.append(ways[way]()))
    reserved, (result,) = torch.cuda.max_memory_reserved(), results
    state = result if isinstance(result, dict) else result.state_dict()
    size = sum(each.nbytes for each in state.values())
    speed, of_link = size / seconds / 1e9, 0.0
    if way == 0:  # Only hostlink's call is reported against the link.
        link = Link()
        of_link = speed / statistics.median(link.speed() for _ in range(5))
    return Sample(seconds, speed, of_link, reserved / size, digest(result))


JOBS = {
    "transformers": ("`from_pretrained`, Transformers", '`device_map="cuda"`'),
    "diffusers": ("`from_pretrained`, diffusers", '`device_map="cuda"`'),
    "in-place": ("`load_model`", "`load_state_dict` of `load_file`"),
    "pickle": ('`hostlink.torch.load`, `map_location="cuda"`', "`torch.load`"),
    "pickle-as-saved": ("`hostlink.torch.load`, no `map_location`", "`torch.load`"),
}


def report_job(job: str, folder: Path) -> None:
    def sample(way: int, peer: str = "") -> Sample:
        return in_fresh_process(first_call, job, folder, way, peer)

    best = MAPPED
    if not job.startswith("pickle"):
        best = min(READERS, key=lambda each: sample(2, each).seconds)
    rounds = [[sample(0), sample(1), sample(2, best)] for _ in range(ROUNDS)]
    if any(each.digest != rounds[0][1].digest for found in rounds for each in found):
        raise SystemExit(f"The ways of {job} gave different results.")
    ours, *others = (
        sorted(each, key=lambda one: one.seconds) for each in zip(*rounds, strict=True)
    )
    mine, usual, peer = (each[ROUNDS // 2] for each in (ours, *others))
    gain, (work, usual_name) = usual.seconds / mine.seconds, JOBS[job]
    peer_name = best if best == MAPPED else f"{best}, with glue"
    text = (
        f"{mine.seconds:.3f} s ({ours[0].seconds:.3f} to {ours[-1].seconds:.3f}), "
        f"{mine.of_link:.2f} x link; GPU memory {mine.memory_share:.2f} x the model"
    )
    for name, each in [(usual_name, usual), (peer_name, peer)]:
        text += f" | {name}: {each.seconds:.3f} s; ours {each.seconds / mine.seconds:.1f} x"
    if job == "transformers":
        report(work, text, "5 x; 1.1 x", gain >= 5 and mine.memory_share <= 1.1)
        work = "Start: `from_pretrained`, first call"
        headline(work, mine.speed, (usual_name, usual.speed), (peer_name, peer.speed))
    elif job.startswith("pickle"):
        report(work, text, "0.7 x link", mine.of_link >= 0.7)
    else:
        report(work, text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(JOBS), default=list(JOBS))
    jobs = parser.parse_args().only
    start(in_fresh_process(torch.cuda.get_device_name))
    section("starting")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as name:
        folder = Path(name)
        if jobs != ["diffusers"]:
            in_fresh_process(write_llama, folder)
        if "diffusers" in jobs:
            in_fresh_process(write_diffuser, folder)
        for path in filter(Path.is_file, folder.rglob("*")):
            for _ in range(2):  # Linux reorders a file's pages on the first reads after a write.
                with path.open("rb", buffering=0) as file:
                    while file.read(1 << 24):
                        pass
        for job in jobs:
            report_job(job, folder)
    finish()


if __name__ == "__main__":
    main()
