"""Loads one model on every GPU of a job, with each byte read from storage once.

    torchrun --nproc-per-node=gpu examples/load_together.py path/to/model

With HOSTLINK_DEVICE=emulated it runs over Gloo, with any number of processes.
"""

import os
import sys

import torch
import torch.distributed as dist

import hostlink


def main(path: str) -> None:
    if os.environ.get("HOSTLINK_DEVICE", "").startswith("emulated"):
        dist.init_process_group("gloo")
    else:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        dist.init_process_group("nccl")
    try:
        read = [0]
        tensors = hostlink.load(
            path,
            framework="torch",
            group=dist.group.WORLD,
            progress=lambda done, total: read.append(done),
        )
        size = sum(tensor.nbytes for tensor in tensors.values())
        print(f"Rank {dist.get_rank()} has {size} bytes, and read {read[-1]} of them.\n", end="")
    finally:
        dist.destroy_process_group()


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
