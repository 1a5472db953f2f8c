"""One rank of a model under FSDP2. Usage: fsdp_rank.py JOB RANK RANKS FOLDER"""

import datetime
import sys
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.utils._pytree import tree_map

from hostlink.torch import CheckpointReader, CheckpointWriter

job, rank, ranks, folder = sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), Path(sys.argv[4])
dist.init_process_group(
    "gloo", f"file://{folder}/{job}{ranks}.store", datetime.timedelta(seconds=100), ranks, rank
)
mesh = init_device_mesh("cpu", (ranks,))


def new_model(seed):
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Linear(5, 11), nn.LayerNorm(11), nn.Linear(11, 2))
    for each in (model[0], model[2], model):
        fully_shard(each, mesh=mesh)
    return model, torch.optim.AdamW(model.parameters())


def train(model, optimizer):
    for step in range(2):
        batch = torch.randn(4, 5, generator=torch.Generator().manual_seed(step * ranks + rank))
        model(batch).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()


def state_of(model, optimizer):
    return dict(zip(("model", "optimizer"), get_state_dict(model, optimizer), strict=True))


def whole(parts):
    state = state_of(*parts)
    tensors = state["model"], state["optimizer"]["state"]
    return tree_map(lambda each: getattr(each, "full_tensor", lambda: each)().clone(), tensors)


def save():
    parts = new_model(0)
    train(*parts)
    values = whole(parts)
    if rank == 0:
        torch.save(values, folder / "whole.pt")
    dcp.save(state_of(*parts), checkpoint_id=folder / "theirs")
    saving = dcp.async_save(
        state_of(*parts),
        storage_writer=CheckpointWriter(folder / "ours"),
        process_group=dist.new_group(),
    )
    train(*parts)
    saving.result()


def resume():
    ends = []
    for reader in (CheckpointReader(folder / "ours"), dcp.FileSystemReader(folder / "theirs")):
        parts = new_model(1)
        state = state_of(*parts)
        dcp.load(state, storage_reader=reader)
        set_state_dict(*parts, model_state_dict=state["model"], optim_state_dict=state["optimizer"])
        torch.testing.assert_close(whole(parts), torch.load(folder / "whole.pt"), rtol=0, atol=0)
        train(*parts)
        ends.append(whole(parts))
    torch.testing.assert_close(*ends, rtol=0, atol=0)


{"save": save, "resume": resume}[job]()
dist.barrier()
dist.destroy_process_group()
print("passed")
