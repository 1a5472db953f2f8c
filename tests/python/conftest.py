"""The suite runs on whichever device HOSTLINK_DEVICE selects, and is skipped if there is none."""

import gc
import os

import pytest
from hypothesis import HealthCheck, settings

import hostlink

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
# PyTorch's idle threads would spin on the cores that the suite's other processes need.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=400,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def _device():
    try:
        hostlink.pool_stats()
    except hostlink.Error as failure:
        if failure.code != "no_device":
            raise
        pytest.skip("there is no GPU")


def pytest_collection_finish():
    """A full collection of the frameworks' objects outlasts the time that a test holds a stream."""
    gc.freeze()


@pytest.fixture
def reads(monkeypatch):
    """How many tensors each of hostlink's loads has read."""
    counts, load_new = [], hostlink._core.load_new

    def counting(source, *rest):
        counts.append(getattr(source, "count", 1))
        return load_new(source, *rest)

    monkeypatch.setattr(hostlink._core, "load_new", counting)
    return counts
