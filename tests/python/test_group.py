import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file
from support import EMULATED, ROOT, needs_gpu, random_array

import hostlink

pytest.importorskip("torch")

ON_LOOPBACK = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}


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
    program = [sys.executable, Path(__file__).with_name("group_rank.py"), backend]
    started = [
        subprocess.Popen(
            [*program, str(rank), str(ranks), weights.parent],
            env=ON_LOOPBACK,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        for rank in range(ranks)
    ]
    try:
        outputs = [each.communicate(timeout=200)[0] for each in started]
    finally:
        for each in started:
            each.kill()
    assert all("passed" in each.splitlines() for each in outputs), "\n".join(outputs)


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
