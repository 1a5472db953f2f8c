"""Parks models that run in CUDA graphs, with another model taking their memory each time.

usage: graph_jobs.py JOB [LAYERS]. With LAYERS, the model is large, and the GPU must be otherwise
idle, since the driver's count of free memory is checked.
"""

import sys

import torch
import transformers
from torch import nn

from hostlink.torch import park, stable_memory

CYCLES, LAYERS = 20, int(sys.argv[2]) if sys.argv[2:] else 0


def new_llama():
    width, hidden = (4096, 14336) if LAYERS else (256, 512)
    sizes = {"hidden_size": width, "intermediate_size": hidden, "num_hidden_layers": LAYERS or 2}
    config = transformers.LlamaConfig(**sizes, num_attention_heads=width // 128)
    with torch.device("cuda"):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    return model.eval(), transformers.StaticCache(config=config, max_cache_len=2048)


def take_turns(model, cache, answer, pool):
    expected = answer()
    assert expected.float().std() > 0
    for cycle in range(CYCLES):
        torch.cuda.empty_cache()
        segments = torch.cuda.memory_snapshot()
        pooled = sum(each["total_size"] for each in segments if each["segment_pool_id"] == pool)
        cached = sum(each.keys.nbytes + each.values.nbytes for each in cache.layers)
        size = sum(each.nbytes for each in model.parameters()) + cached + pooled
        free = torch.cuda.mem_get_info()[0]
        parked = park(model, discard=[cache], unchanged=cycle % 2 == 0)
        freed = torch.cuda.mem_get_info()[0] - free
        assert pooled
        assert not LAYERS or freed >= 0.99 * size, (freed, size, parked.report())
        assert not any(
            "pool" in each.name and "cuBLAS" not in each.reason for each in parked.report().stayed
        )
        other = [torch.randn(size // 32, device="cuda") for _ in range(8)]
        del other
        parked.resume()
        assert torch.equal(answer(), expected), cycle
    print(f"{CYCLES} cycles are equal. {freed / size:.2%} of {size / 1e9:.2f} GB was given back.")
    print(parked.report())


@torch.no_grad()
def by_hand():
    prompt, token = torch.randint(32000, (1, 9), device="cuda"), torch.ones(1, 1).long().cuda()
    with stable_memory():
        (model, cache), graph = new_llama(), torch.cuda.CUDAGraph()
        model(prompt, past_key_values=cache)
        model(token, past_key_values=cache)
        with torch.cuda.graph(graph):
            logits = model(token, past_key_values=cache).logits

    def answer():
        cache.reset()
        steps = [model(prompt, past_key_values=cache).logits[:, -1:]]
        for _ in range(4):
            token.copy_(steps[-1].argmax(-1))
            graph.replay()
            steps.append(logits.clone())
        return torch.cat(steps).cpu()

    take_turns(model, cache, answer, graph.pool())


def compiled_graphs():
    manager = torch._inductor.cudagraph_trees.get_manager(0, create_if_none_exists=False)
    return manager.cuda_graphs_thread_pool, len(list(manager.get_roots()))


def generate():
    prompt = torch.randint(32000, (1, 9), device="cuda")
    options = {"max_new_tokens": 6, "min_new_tokens": 6, "do_sample": False, "output_logits": True}
    options["compile_config"] = transformers.CompileConfig(mode="reduce-overhead")

    def answer():
        cache.reset()
        made = model.generate(
            prompt, past_key_values=cache, return_dict_in_generate=True, **options
        )
        return torch.cat(made.logits).cpu()

    with stable_memory():
        model, cache = new_llama()
        answer()
    answer()
    pool, graphs = compiled_graphs()
    take_turns(model, cache, answer, pool)
    assert compiled_graphs() == (pool, graphs), "A graph was captured again."


def new_compiled(x):
    model = nn.Sequential(nn.Linear(512, 4096), nn.GELU(), nn.Linear(4096, 512)).cuda()
    compiled = torch.compile(model, mode="reduce-overhead")
    return model, compiled, [compiled(x).cpu() for _ in range(3)][-1]


@torch.no_grad()
def two_compiled():
    x = torch.randn(4096, 512, device="cuda")
    with stable_memory():
        first, second = new_compiled(x), new_compiled(x)
    parked = park(first[0])
    assert "not parked shares the pool" in repr(parked.report())
    output = second[1](x)
    with park(second[0]) as later:
        assert later.report().freed_bytes >= 64 << 20, later.report()
    assert torch.equal(output.cpu(), second[2])
    later = park(second[0])
    new_compiled(x)  # It finds the pool parked.
    for handle, (model, compiled, expected) in [(parked, first), (later, second)]:
        handle.resume()
        for _ in range(3):
            assert torch.equal(compiled(x).cpu(), expected)
            park(model).resume()


@torch.no_grad()
def ordinary_compiled():
    x, others = torch.randn(4096, 512, device="cuda"), []
    model, compiled, expected = new_compiled(x)
    for _ in range(3):
        with park(model):
            others.append(torch.full((512, 4096), 7.0, device="cuda"))
        assert all(torch.equal(compiled(x).cpu(), expected) for _ in range(3))


if __name__ == "__main__":
    globals()[sys.argv[1]]()
