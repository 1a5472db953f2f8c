"""Measures an offloaded model's steps, beside accelerate's, diffusers' and unsloth's offloading."""

import argparse
import hashlib
import os
import statistics
import tempfile
from collections.abc import Callable
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import Any, NamedTuple

import forking  # noqa: F401
import torch
from llama import causal_llama, size_of
from python_harness import GIB, Link, in_fresh_process, private_bytes, seconds_of
from reporting import finish, headline, report, section, start

import hostlink
from hostlink.torch import offload

Found = dict[str, Any]
TOKENS = {"short": (1, 1), "long": (8, 2048)}


class Way(NamedTuple):
    name: str
    set_up: Callable[[Any, Path], Any]
    start: str = "cpu"
    cpus: int | None = None


def by_accelerate(model: Any, _: Path) -> None:
    import accelerate

    accelerate.cpu_offload(model, torch.device("cuda"))


def by_diffusers(lean: bool) -> Callable[[Any, Path], None]:
    def set_up(model: Any, _: Path) -> None:
        from diffusers.hooks import apply_group_offloading

        options = {"use_stream": True, "record_stream": True, "low_cpu_mem_usage": lean}
        apply_group_offloading(model, torch.device("cuda"), offload_type="leaf_level", **options)

    return set_up


def by_unsloth(packed: bool) -> Callable[[Any, Path], None]:
    def set_up(model: Any, _: Path) -> None:
        os.environ["UNSLOTH_BLOCK_SWAP_COMPRESS"] = str(int(packed))
        os.environ["UNSLOTH_ZOO_DISABLE_GPU_INIT"] = "1"  # It then imports without unsloth.
        from unsloth_zoo.block_swap import BlockSwap
        from unsloth_zoo.block_swap_codec import self_check

        if packed and not all(self_check(torch.device("cuda", 0))[:2]):
            raise RuntimeError("Its kernels do not run, so it would send the weights raw.")
        model.swapping = BlockSwap(model.model.layers, len(model.model.layers))

    return set_up


def within(budget: int) -> Callable[[Any, Path], Any]:
    return lambda model, _: offload(model, device_budget=budget)


WAYS = {
    "resident": Way("The resident model", lambda *_: None, "cuda"),
    "hostlink": Way("`offload`", within(GIB)),
    "few": Way("`offload`, on 4 CPUs", within(GIB), cpus=4),
    "files": Way(
        "`offload`, from files",
        lambda model, path: offload(model, device_budget=GIB, weights=path),
        "meta",
    ),
    "accelerate": Way("accelerate's `cpu_offload`", by_accelerate),
    "fastest": Way("diffusers' group offloading, fastest", by_diffusers(False)),
    "leanest": Way("diffusers' group offloading, leanest", by_diffusers(True)),
    "unsloth": Way("unsloth-zoo's `BlockSwap`", by_unsloth(False), "cuda"),
    "unsloth-packed": Way("unsloth-zoo's `BlockSwap`, packed", by_unsloth(True), "cuda"),
}


def logits_of(model: Any, tokens: str) -> Any:
    ids = torch.randint(32000, TOKENS[tokens], generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        return model(ids.cuda(), use_cache=False, logits_to_keep=1).logits.cpu()


def step(model: Any, tokens: str, prepare: Callable[[], None] = lambda: None) -> Found:
    """The median after two passes, in which a way may learn the order."""
    link, seconds, speeds, results = Link(), [], [], []
    for _ in range(7):
        speeds.append(link.speed())
        prepare()
        seconds.append(seconds_of(lambda: results.append(logits_of(model, tokens))))
    bits = {hashlib.sha256(each.view(torch.uint8).numpy()).hexdigest() for each in results}
    return {
        "seconds": statistics.median(seconds[2:]),
        "spread": f"{min(seconds[2:]) * 1e3:.0f} to {max(seconds[2:]) * 1e3:.0f}",
        "link": statistics.median(speeds),
        "bits": bits,
    }


def run(way: str, path: Path) -> Found:
    _, set_up, device, cpus = WAYS[way]
    if cpus:
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cpus])
    logits_of(causal_llama("cuda", 1), "short")  # CUDA's libraries take their memory.
    torch.cuda.empty_cache()
    ram, handles = private_bytes(), []
    model = causal_llama(device)
    streamed = size_of(model.model.layers if "unsloth" in way else model)
    torch.cuda.reset_peak_memory_stats()
    found = {"set-up": seconds_of(lambda: handles.append(set_up(model, path)))}
    for _ in range(2):
        logits_of(model, "short")
    found["gpu"], found["ram"] = torch.cuda.max_memory_allocated(), private_bytes() - ram
    found["pinned"] = torch.cuda.host_memory_stats().get("allocated_bytes.current", 0)
    found["streamed"] = streamed
    if handles[0] is not None:
        found["pinned"] += handles[0].report().pinned_bytes
        found["streamed"] = handles[0].report().streamed_bytes
    return found | {tokens: step(model, tokens) for tokens in TOKENS}


def require_same(one: Found, other: Found) -> None:
    if one["bits"] != other["bits"]:
        raise SystemExit("An offloaded model's results differ from the resident one's.")


def ratio_of(found: Found, streamed: int) -> float:
    return streamed / found["seconds"] / 1e9 / found["link"]


def step_text(found: Found, streamed: int) -> str:
    ratio = ratio_of(found, streamed)
    return f"{found['seconds'] * 1e3:.0f} ms ({found['spread']}), {ratio:.2f} x link"


def failure_text(failure: Exception) -> str:
    """For a peer that cannot be timed."""
    if isinstance(failure, ImportError):
        return f"Not measured: {failure.name} is not installed"
    if isinstance(failure, BrokenProcessPool):
        return "Ends the process"
    return f"Raises {type(failure).__name__}"


def save_model(folder: str) -> Path:
    path = Path(folder) / "model.safetensors"
    hostlink.save(path, causal_llama("cuda").state_dict())
    hostlink.load(path)  # The first read of new pages is slow.
    return path


def compare(ways: list[str]) -> None:
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        path = in_fresh_process(save_model, folder) if "files" in ways else None
        resident, results = in_fresh_process(run, "resident", path), {}
        for way in ways:
            try:
                found = results[way] = in_fresh_process(run, way, path)
            except Exception as failure:
                if "unsloth" not in way:
                    raise
                report(f"{WAYS[way].name}: one token", failure_text(failure))
                continue
            for tokens in TOKENS:
                require_same(found[tokens], resident[tokens])
            name, short = WAYS[way].name, ratio_of(found["short"], found["streamed"])
            least = {"hostlink": 1.15, "few": 1.15, "files": 0.8}.get(way, 0)
            text = step_text(found["short"], found["streamed"])
            report(f"{name}: one token", text, f"{least} x link" * bool(least), short >= least)
            times, ours = found["long"]["seconds"] / resident["long"]["seconds"], way == "hostlink"
            text = f"{times:.2f} x the resident model's time"
            report(f"{name}: 16,384 tokens", text, "1.08 x" * ours, times <= 1.08 or not ours)
            gb = {each: f"{found[each] / 1e9:.2f} GB" for each in ("ram", "pinned", "gpu")}
            text = (
                f"{found['set-up']:.2f} s; RAM {gb['ram']}, {gb['pinned']} pinned; GPU {gb['gpu']}"
            )
            limits = {
                "hostlink": ("1 s", found["set-up"] < 1),
                "few": ("1 s", found["set-up"] < 1),
                "files": ("0.5 GB", found["ram"] < 5e8),
            }
            report(f"{name}: set-up and memory", text, *limits.get(way, ()))
    peers = {way: each for way, each in results.items() if way not in ("hostlink", "few", "files")}
    if not peers or not (mine := results.get("hostlink")):
        return
    times = min(each["short"]["seconds"] for each in peers.values()) / mine["short"]["seconds"]
    share = mine["ram"] / min(each["ram"] for each in peers.values())
    text = f"{times:.2f} x as fast as the fastest, in {share:.2f} of the leanest's RAM"
    report("`offload` against its peers", text, "1 x; 1", times > 1 and share <= 1)
    if "accelerate" in peers:
        speeds = {way: at["streamed"] / at["short"]["seconds"] / 1e9 for way, at in results.items()}
        best, usual = max(peers, key=speeds.__getitem__), ("accelerate", speeds["accelerate"])
        work = "Offload: weights streamed for one token"
        headline(work, speeds["hostlink"], usual, (WAYS[best].name, speeds[best]))


def sweep() -> list[tuple[str, str]]:
    rows, model = [], causal_llama("cuda")
    resident, least = step(model, "short"), max(each.nbytes for each in model.parameters())
    for budget in (least + 4096, GIB // 2, GIB, 2 * GIB, 4 * GIB, 5 * GIB, 7 * GIB):
        model = causal_llama("cuda")
        streamed = offload(model, device_budget=budget).report().streamed_bytes
        require_same(found := step(model, "short"), resident)
        speed = step_text(found, streamed) if streamed else f"{found['seconds'] * 1e3:.0f} ms"
        text = f"{speed}; {streamed / 1e9:.2f} GB stream"
        rows.append((f"One token, with a budget of {budget / GIB:.2f} GiB", text))
    return rows


def from_cold_disk(path: Path) -> tuple[str, str]:
    model = causal_llama("meta")
    streamed = offload(model, device_budget=GIB, weights=path).report().streamed_bytes
    with path.open("rb") as file:
        found = step(
            model, "short", lambda: os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        )
    require_same(found, step(causal_llama("cuda"), "short"))
    text = f"{found['seconds']:.2f} s, {streamed / found['seconds'] / 1e9:.1f} GB/s"
    return "One token, from a disk and not its cache", text


def under_a_cap() -> tuple[str, str]:
    resident = step(causal_llama("cuda", 68), "short")
    torch.cuda.empty_cache()
    model = causal_llama("cpu", 68)
    torch.cuda.set_per_process_memory_fraction(8e9 / torch.cuda.mem_get_info()[1])
    streamed = offload(model).report().streamed_bytes
    require_same(found := step(model, "short"), resident)
    work = f"One token of a {size_of(model) / 1e9:.1f} GB model, with the GPU capped at 8 GB"
    return work, step_text(found, streamed)


def main() -> None:
    parts, offloaded = ["peers", "budgets", "disk", "cap"], list(WAYS)[1:]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("disk", type=Path, help="a folder on a disk, with 7 GB free")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--ways", nargs="+", choices=offloaded, default=offloaded)
    arguments = parser.parse_args()
    start(in_fresh_process(torch.cuda.get_device_name))
    section("offloading")
    if "peers" in arguments.only:
        compare(arguments.ways)
    for row in in_fresh_process(sweep) if "budgets" in arguments.only else ():
        report(*row)
    if "disk" in arguments.only:
        with tempfile.TemporaryDirectory(dir=arguments.disk) as folder:
            report(*in_fresh_process(from_cold_disk, in_fresh_process(save_model, folder)))
    if "cap" in arguments.only:
        report(*in_fresh_process(under_a_cap))
    finish()


if __name__ == "__main__":
    main()
