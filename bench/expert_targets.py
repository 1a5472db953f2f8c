"""Measures an offloaded mixture of experts, beside the resident model and accelerate."""

import argparse
import hashlib
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import expert_hits
import forking  # noqa: F401
import torch
from llama import filled, size_of
from offload_targets import WAYS, failure_text
from python_harness import GIB, Link, in_fresh_process, private_bytes, seconds_of
from real_offload_targets import generated
from reporting import Row, curve, finish, headline, report, section, start
from transformers import Qwen3MoeConfig, Qwen3MoeForCausalLM

import hostlink
from hostlink import _core
from hostlink.torch import Offloaded, offload
from hostlink.torch._offload.next_experts import likely_experts

SHAPE = {"hidden_size": 2048, "moe_intermediate_size": 768, "num_experts_per_tok": 8}
SHAPE |= {"num_attention_heads": 32, "num_key_value_heads": 4, "head_dim": 128}
SHAPE |= {"vocab_size": 151936, "num_experts": 128, "num_hidden_layers": 12}
BUDGET = 5 * GIB
GUESSING = "hostlink.torch._offload.next_experts.likely_experts"
PEERS = ("accelerate", "fastest")
WARMING, TIMED = 96, 64
Step = Callable[[int], torch.Tensor]
"""Runs the token of that number, and gives its logits."""


def mixture(**changes: int) -> Any:
    with torch.device("meta"):
        model = Qwen3MoeForCausalLM(config := Qwen3MoeConfig(**SHAPE | changes)).eval()
    model = filled(model, "cuda")
    model.model.rotary_emb = type(model.model.rotary_emb)(config).cuda()
    for name, each in model.named_parameters():
        if "norm" in name:
            each.fill_(1)
    return model


def routed_as_recorded(model: Any) -> Callable[[int], None]:
    """Has the routers give a real model's choices. The result picks the token whose those are."""
    both = (torch.from_numpy(each) for each in (expert_hits.ROUTING, expert_hits.LIKELY))
    recorded = torch.cat(list(both), 1).cuda()
    current = recorded[0].clone()
    layers, likely = model.model.layers, current[expert_hits.LAYERS :]
    for layer, chosen in zip(layers, current, strict=False):
        layer.mlp.gate.register_forward_hook(lambda _, __, out, at=chosen: (*out[:2], at[None]))
    for layer, guess in zip(layers[1:], likely, strict=False):
        layer.mlp.gate.weight.recorded = guess
    return lambda token: current.copy_(recorded[token])


def likely_or_recorded(states: torch.Tensor, router: torch.Tensor, count: int) -> torch.Tensor:
    """With recorded routing, a prefetch runs its usual kernels and gets the real model's guess."""
    return getattr(router, "recorded", likely_experts(states, router, count))


def step_of(model: Any, shape: tuple[int, int], captures: bool, is_recorded: bool = False) -> Step:
    """A graph gets other tokens than eager calls, whose experts the cache may still have."""
    seeded, first = torch.Generator().manual_seed(int(captures)), captures * (WARMING + TIMED)
    tokens = torch.randint(SHAPE["vocab_size"], (WARMING + TIMED, *shape), generator=seeded).cuda()
    route = routed_as_recorded(model) if is_recorded else lambda _: None
    ids = tokens[0].clone()
    # With a mask of four axes, Transformers asks the GPU nothing.
    mask = torch.ones(shape[0], 1, 1, 1, dtype=torch.bool).cuda() if shape[1] == 1 else None

    def forward() -> torch.Tensor:
        with torch.no_grad():
            return model(ids, attention_mask=mask, use_cache=False, logits_to_keep=1).logits

    result, graph = forward(), torch.cuda.CUDAGraph() if captures else None
    if graph is not None:
        with torch.cuda.graph(graph), mock.patch(GUESSING, likely_or_recorded):
            result = forward()

    def step(token: int) -> torch.Tensor:
        ids.copy_(tokens[token])
        route(first + token)
        if graph is None:
            return forward()
        graph.replay()
        return result

    return step


class Pace(NamedTuple):
    seconds: float
    bits: str
    moved_bytes: float
    link: float
    """The link's median in GB/s, if it took turns with the tokens."""


def paces_of(
    steps: list[Step],
    handle: Offloaded | None,
    warming: int = WARMING,
    timed: int = TIMED,
    link: Link | None = None,
) -> list[Pace]:
    """The steps take turns at each token. `handle` is that of the first."""
    seconds: list[list[float]] = [[] for _ in steps]
    digests, moved, results = [hashlib.sha256() for _ in steps], 0, []
    links = []
    for token in range(warming + timed):
        if link and token >= warming and token % 4 == 0:
            links.append(link.speed())
        moved = handle.report().moved_bytes if handle and token == warming else moved
        for step, times, digest in zip(steps, seconds, digests, strict=True):
            times.append(seconds_of(lambda step=step, token=token: results.append(step(token))))
            digest.update(results.pop().view(torch.uint8).cpu().numpy())
    moved = (handle.report().moved_bytes - moved) / timed if handle else 0
    return [
        Pace(
            statistics.median(times[warming:]),
            digest.hexdigest(),
            moved,
            statistics.median(links or [0]),
        )
        for times, digest in zip(seconds, digests, strict=True)
    ]


def same(*paces: Pace) -> tuple[Pace, ...]:
    if len({each.bits for each in paces}) > 1:
        raise SystemExit("An offloaded model's results differ from the resident one's.")
    return paces


def bytes_for_a_token(model: Any) -> int:
    experts = sum(size_of(each.mlp.experts) for each in model.model.layers)
    return experts * model.config.num_experts_per_tok // model.config.num_experts


def with_cache(model: Any, share: float) -> Offloaded:
    """Offloads it so that the cache has that share of the experts' bytes."""
    layers = [size_of(each.mlp.experts) for each in model.model.layers]
    table = model.model.embed_tokens.weight.nbytes
    needed = size_of(model) - sum(layers) - table + max(layers[0], table) + (1 << 20)
    return offload(model, device_budget=needed + int(share * sum(layers)))


def whole_layers(model: Any) -> Offloaded:
    with mock.patch("hostlink.torch._offload.weights._note_routings"):
        return offload(model, device_budget=BUDGET)


def tokens(
    way: str, is_recorded: bool, cache_share: float | None, prefetches: bool
) -> tuple[list[Row], float]:
    """With no `cache_share` the model has the usual budget. Also returns the share that it had."""
    changes = {"num_experts": expert_hits.EXPERTS} if is_recorded else {}
    model, resident = mixture(**changes), mixture(**changes)
    handle = with_cache(model, cache_share) if cache_share is not None else None
    handle = handle or offload(model, device_budget=BUDGET)
    used, link, rows = bytes_for_a_token(model), Link(), []
    name = f"`{way}`, {'recorded' if is_recorded else 'even'} routing"
    name += ", no cache" if cache_share == 0 else ""
    if not prefetches:
        name += ", no prefetch"
        _core.prefetched_expert_bytes = 0
    for each in (model, resident):
        each.set_experts_implementation(way)
    for captures in [False] * prefetches + [True] * (way != "eager"):
        steps = [step_of(each, (1, 1), captures, is_recorded) for each in (model, resident)]
        mine, usual = same(*paces_of(steps, handle, link=link if captures else None))
        hits = f"{max(0, 1 - mine.moved_bytes / used):.2f} hit"
        if captures:
            ratio, most = (
                mine.seconds / (used / mine.link / 1e9),
                1.05 if cache_share == 0 else 0.8,
            )
            text = f"{ratio:.2f} of the link's time for its experts"
        else:
            ratio, most = mine.seconds / usual.seconds, 1.6
            text = f"{ratio:.2f} x the resident model's time"
        text = f"{mine.seconds * 1e3:.1f} ms, {text}; {hits}; resident {usual.seconds * 1e3:.1f} ms"
        work = f"{name}: a token{' in a graph' * captures}"
        rows.append((work, text, *(f"{most}", ratio <= most) * prefetches))
    experts = used * model.config.num_experts // model.config.num_experts_per_tok
    return rows, handle.report().cache_bytes / experts


def prompt_and_table() -> list[Row]:
    routed, whole, resident = mixture(), mixture(), mixture()
    handle, _ = offload(routed, device_budget=BUDGET), whole_layers(whole)
    steps = [step_of(each, (1, 4096), False) for each in (routed, whole, resident)]
    mine, streamed, usual = same(*paces_of(steps, handle, 3, 7))
    ratio = mine.seconds / streamed.seconds
    text = f"{mine.seconds * 1e3:.0f} ms, {ratio:.2f} x the time with no cache or routing"
    rows = [("4,096 tokens", f"{text}; resident {usual.seconds * 1e3:.0f} ms", "1 x", ratio <= 1)]
    before = handle.report().moved_bytes
    seconds_of(lambda: routed.model.embed_tokens(torch.tensor([[7]]).cuda()))
    moved = handle.report().moved_bytes - before
    rows.append(
        ("One token of the embedding table", f"{moved} bytes move", "1 MiB", moved < 1 << 20)
    )
    return rows


def token_by(way: str) -> Pace:
    """One of the first eager tokens, since a peer takes seconds for each."""
    model = mixture()
    if way in PEERS:
        WAYS[way].set_up(hostlink.to_host(model), Path())
    elif way == "whole":
        whole_layers(model)
    elif way == "routed":
        offload(model, device_budget=BUDGET)
    return paces_of([step_of(model, (1, 1), False)], None, 4, 5)[0]


def report_peers() -> None:
    names = {"routed": "`offload`", "whole": "`offload` with no routing"}
    names |= {way: WAYS[way].name for way in PEERS}
    usual, speeds = in_fresh_process(token_by, "resident"), {}
    for way, name in names.items():
        try:
            pace = in_fresh_process(token_by, way)
        except Exception as failure:
            if way not in PEERS:
                raise
            report(f"{name}: an early token", failure_text(failure))
            continue
        speeds[way], times = 1 / same(pace, usual)[0].seconds, pace.seconds / usual.seconds
        text = f"{pace.seconds * 1e3:.0f} ms, {times:.1f} x the resident time"
        report(f"{name}: an early token", text)
    if speeds.keys() == names.keys():
        others = ("accelerate", speeds["accelerate"]), ("group offloading", speeds["fastest"])
        headline("Offload: a mixture of experts, eagerly", speeds["routed"], *others, "tokens/s")


def hit_rates() -> list[Row]:
    rows, policies = [], (expert_hits.by_hostlink, expert_hits.by_decaying_counts)
    for share in (0.125, 0.25, 0.5, 0.75):
        slots = int(share * expert_hits.LAYERS * expert_hits.EXPERTS)
        mine, counts, best = (
            each(expert_hits.ROUTING, slots) for each in (*policies, expert_hits.by_foresight)
        )
        text = f"{mine:.3f}; decaying counts {counts:.3f}, with foresight {best:.3f}"
        rows.append(
            (f"Hit rate with {share:.1%} of the experts", text, "0.02", mine >= counts - 0.02)
        )
    return rows


def sweep() -> dict[str, list[tuple[float, float]]]:
    """Tokens a second in a graph, by the budget in GiB. The last budget has the whole model."""
    batches, resident = (1, 8, 64), mixture()
    expected = [paces_of([step_of(resident, (at, 1), True)], None, 24, 12)[0] for at in batches]
    curves: dict[str, list[tuple[float, float]]] = {f"Batch of {each}": [] for each in batches}
    for gib in (2.5, 5, 7.5, 10, 12.5, None):
        handle = offload(model := mixture(), device_budget=int((gib or 20) * GIB))
        for batch, usual, points in zip(batches, expected, curves.values(), strict=True):
            mine, _ = same(*paces_of([step_of(model, (batch, 1), True)], handle, 24, 12), usual)
            points.append((gib or size_of(model) / GIB, batch / mine.seconds))
    return curves


def under_a_cap() -> list[Row]:
    model, count, results = mixture(num_hidden_layers=48), 32, []
    expected = generated(model, count)
    (usual,) = paces_of([step_of(model, (1, 1), True)], None, 32, 32)
    ram = private_bytes()
    hostlink.to_host(model)
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(12e9 / torch.cuda.mem_get_info()[1])
    handle = offload(model, device_budget="11GB")
    mine, _ = same(*paces_of([step_of(model, (1, 1), True)], handle, 32, 32), usual)
    seconds = seconds_of(lambda: results.append(generated(model, count)))
    if not torch.equal(results[0], expected):
        raise SystemExit("An offloaded model generated other tokens than the resident one.")
    hostlink.trim()
    work = f"Qwen3-30B-A3B's shape, {size_of(model) / 1e9:.0f} GB, with the GPU capped at 12 GB"
    text = (
        f"`generate` {count / seconds:.1f} tokens a second, and in a graph {1 / mine.seconds:.1f}"
    )
    return [(work, f"{text}; RAM {(private_bytes() - ram) / 1e9:.1f} GB")]


def report_tokens(
    way: str, is_recorded: bool, cache_share: float | None, prefetches: bool = True
) -> float:
    rows, share = in_fresh_process(tokens, way, is_recorded, cache_share, prefetches)
    for row in rows:
        report(*row)
    return share


def main() -> None:
    parts = {"prompt": prompt_and_table, "hits": hit_rates, "cap": under_a_cap}
    names = ["tokens", "peers", "sweep", *parts]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    chosen = parser.parse_args().only
    start(in_fresh_process(torch.cuda.get_device_name))
    section("experts")
    if "tokens" in chosen:
        share = report_tokens("grouped_mm", False, None)
        for way in ("batched_mm", "eager"):
            report_tokens(way, False, None)
        report_tokens("grouped_mm", False, 0)
        report_tokens("grouped_mm", True, share)
        report_tokens("grouped_mm", False, None, prefetches=False)
        report_tokens("grouped_mm", True, share, prefetches=False)
    if "peers" in chosen:
        report_peers()
    for name, points in in_fresh_process(sweep).items() if "sweep" in chosen else ():
        curve(name, points)
    for row in (row for name in chosen if name in parts for row in in_fresh_process(parts[name])):
        report(*row)
    finish()


if __name__ == "__main__":
    main()
