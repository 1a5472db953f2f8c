"""One rank of an offloaded run. Usage: training_rank.py JOB RANK RANKS FOLDER"""

import datetime
import sys

import peft
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from offload_support import layers, random_input, same_bits
from support import EMULATED
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from training_support import is_stored

import hostlink
from hostlink.torch import (
    CheckpointReader,
    CheckpointWriter,
    offload,
    offload_activations,
    offload_optimizer,
)

job, rank, ranks, folder = sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), sys.argv[4]
backend, timeout = "gloo" if EMULATED else "nccl", datetime.timedelta(seconds=100)
dist.init_process_group(backend, f"file://{folder}/{job}.store", timeout, ranks, rank)


def train(model, optimizer, steps):
    for step in steps:
        with offload_activations(least_bytes=512):
            loss = model(random_input(16, 128, seed=step * ranks + rank)).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()


def adapters(offloads):
    """Each rank starts with other weights, and DDP gives it those of the first."""
    model = layers()
    with torch.no_grad():
        for each in model.parameters():
            each.add_(rank)
    if offloads:
        assert offload(model, device_budget=200_000).report().streamed
    else:
        hostlink.to_device(model)
    torch.manual_seed(rank)
    model = peft.get_peft_model(model, peft.LoraConfig(target_modules=r"\d", r=32))
    wrapped = torch.nn.parallel.DistributedDataParallel(model)
    trained = [each for each in model.parameters() if each.requires_grad]
    optimizer = torch.optim.AdamW(trained)
    train(wrapped, offload_optimizer(optimizer) if offloads else optimizer, range(5))
    assert any(map(is_stored, model.parameters())) == offloads
    return list(model.parameters())


def by_hand(offloads):
    """Collectives on the stored weights and gradients themselves."""
    model = layers()
    _ = offload(model, device_budget=70_000) if offloads else hostlink.to_device(model)
    with torch.no_grad():
        for each in model.parameters():
            dist.broadcast(each.add_(rank), 0)
    model(random_input(16, 128, seed=rank)).sum().backward()
    for work in [dist.all_reduce(each.grad, async_op=True) for each in model.parameters()]:
        work.wait()
    return [[each, each.grad] for each in model.parameters()]


def shards(offloads):
    def new_run():
        model, mesh = layers(4), init_device_mesh("cpu" if EMULATED else "cuda", (ranks,))
        for each in (*model, model):
            fully_shard(each, mesh=mesh)
        optimizer = torch.optim.AdamW(model.parameters())
        return model, offload_optimizer(optimizer, device_budget=140_000) if offloads else optimizer

    def state_of(run):
        return dict(zip(("model", "optimizer"), get_state_dict(*run), strict=True))

    train(*(first := new_run()), range(3))
    path = f"{folder}/{offloads}"
    dcp.save(state_of(first), storage_writer=CheckpointWriter(path))
    state = state_of(second := new_run())
    dcp.load(state, storage_reader=CheckpointReader(path))
    set_state_dict(*second, model_state_dict=state["model"], optim_state_dict=state["optimizer"])
    train(*second, range(3, 6))
    model, optimizer = second
    averages = [each["exp_avg"]._local_tensor for each in optimizer.state.values()]
    assert any(map(is_stored, averages)) == offloads
    return [[each.full_tensor() for each in model.parameters()], averages]


run = {"adapters": adapters, "by_hand": by_hand, "shards": shards}[job]
assert same_bits(run(True), run(False))
dist.barrier()
dist.destroy_process_group()
print("passed")
