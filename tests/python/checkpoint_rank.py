"""One rank of test_distributed_checkpoint.py. Usage: checkpoint_rank.py JOB RANK RANKS FOLDER"""

import datetime
import inspect
import sys
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed._shard.sharded_tensor import Shard as LocalShard
from torch.distributed._shard.sharded_tensor import init_from_local_shards
from torch.distributed._tensor import Replicate, Shard, distribute_tensor
from torch.distributed.device_mesh import init_device_mesh

from hostlink import _core
from hostlink.torch import CheckpointReader, CheckpointStager, CheckpointWriter

job, rank, ranks, folder = sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), Path(sys.argv[4])
dist.init_process_group(
    "gloo", f"file://{folder}/{job}.store", datetime.timedelta(seconds=100), ranks, rank
)
mesh = init_device_mesh("cpu", (ranks,))


def state_of(seed, placements):
    torch.manual_seed(seed)
    whole = [torch.randn(7, 10), torch.randn(5, 6).bfloat16(), torch.randn(3), torch.randn(1, 2)]
    pairs = enumerate(zip(whole, placements, strict=True))
    model = {f"w{index}": distribute_tensor(each, mesh, [how]) for index, (each, how) in pairs}
    rows = torch.randn(8, 2).chunk(ranks)[rank].clone()
    shard = LocalShard.from_tensor_and_offsets(rows, [rank * len(rows), 0], rank)
    older = init_from_local_shards([shard], 8, 2)
    return {"model": model, "older": older, "step": torch.tensor(seed), "rates": {"lr": [seed]}}


def local_values(state):
    tensors = [each.to_local() for each in state["model"].values()]
    return [*tensors, state["older"].local_tensor(), state["step"]]


def save():
    placements = [Shard(0), Shard(1), Replicate(), Shard(0)]
    writer = CheckpointWriter(folder / "ours", shard_size=100)
    dcp.save(state_of(1, placements), storage_writer=writer)
    stock = {"checkpoint_id": folder / "stock", "async_stager": CheckpointStager()}
    takes_stager = "async_stager" in inspect.signature(dcp.async_save).parameters
    if not takes_stager:
        dcp.save(state_of(2, placements), checkpoint_id=folder / "stock")
    for options in ({"storage_writer": writer}, stock)[: 1 + takes_stager]:
        state = state_of(2, placements)
        saving = dcp.async_save(state, **options)
        for each in local_values(state):
            each.zero_()
        state["rates"]["lr"].clear()
        getattr(saving, "upload_completion", saving).result()

    def full_disk(*_):
        raise OSError("No space left")

    with pytest.MonkeyPatch.context() as patch:
        if rank == 1:
            patch.setattr(_core, "write_files", full_disk)
        for _ in range(2):
            with pytest.raises(dcp.CheckpointException, match="No space left"):
                dcp.save(state_of(3, placements), storage_writer=CheckpointWriter(folder / "ours"))


def load():
    placements = [Shard(1), Shard(0), Shard(0), Replicate()]
    for name in ("ours", "stock"):
        for reader in (CheckpointReader, dcp.FileSystemReader):
            state, expected = state_of(9, placements), state_of(2, placements)
            dcp.load(state, storage_reader=reader(folder / name))
            torch.testing.assert_close(local_values(state), local_values(expected), rtol=0, atol=0)
            assert state["rates"] == {"lr": [2]}


{"save": save, "load": load}[job]()
dist.barrier()
dist.destroy_process_group()
print("passed")
