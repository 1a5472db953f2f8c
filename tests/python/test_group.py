import subprocess
import sys

import numpy as np
import pytest
from safetensors.numpy import save_file
from support import EMULATED, ON_LOOPBACK, ROOT, needs_gpu, random_array, run_ranks

import hostlink

pytest.importorskip("torch")


@pytest.fixture
def weights(tmp_path):
    tensors = {f"small.{index}": random_array(index, np.uint8, index) for index in range(30)}
    tensors["matrix"] = np.random.default_rng(0).random((301, 1000), np.float32)
    tensors["one_row"] = random_array((1, 3, 50_001), np.int16)
    tensors["scalar"] = np.array(7.5)
    save_file(tensors, tmp_path / "weights.safetensors")
    return tmp_path / "weights.safetensors"


@pytest.mark.parametrize(
    ("backend", "ranks"), [("gloo", 2), ("gloo", 4), pytest.param("nccl", 1, marks=needs_gpu)]
)
def test_ranks_read_each_byte_once_and_all_hear_of_a_failure(weights, backend, ranks):
    run_ranks("group_rank.py", backend, ranks, weights.parent)


def test_a_group_must_be_one(weights):
    with pytest.raises(TypeError, match="process group"):
        hostlink.load(weights, group=True)


def test_the_example_runs_under_torchrun(weights):
    ranks = 2 if EMULATED else 1
    torchrun = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
    meeting = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    result = subprocess.run(
        [*torchrun, *meeting, ROOT / "examples/load_together.py", weights],
        env=ON_LOOPBACK,
        capture_output=True,
        text=True,
        timeout=200,
    )
    assert result.returncode == 0, result.stderr
    lines = [line.split() for line in result.stdout.splitlines() if line.startswith("Rank")]
    assert len(lines) == ranks
    assert sum(int(line[7]) for line in lines) == int(lines[0][3])
