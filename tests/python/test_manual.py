"""Runs the Python blocks of the manual, and follows its links."""

import re

import numpy as np
import pytest
from support import EMULATED, ROOT, framework

import hostlink

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
BLOCKS = [
    pytest.param(block, id=f"{page.stem}-{index}")
    for page in PAGES
    for index, block in enumerate(
        re.findall(r"^```python\n(.*?)^```", page.read_text(), re.M | re.S)
    )
]


@pytest.fixture
def scene(tmp_path, monkeypatch):
    """The names that the blocks take for granted."""
    torch = framework("torch")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model").mkdir()
    weights, index = torch.rand(4, 4), np.array([3, 1])
    model = torch.nn.ParameterDict({"w": torch.zeros(4, 4)})
    hostlink.save("model/model.safetensors", {"w": weights})
    torch.save({"w": weights}, "state.pt")
    hostlink.save_array("x.npy", weights)
    hostlink.write_bytes("any.bin", bytes(8192))
    names = {
        **dict.fromkeys(["weights", "x", "a", "b", "embeddings", "matrix"], weights),
        **dict.fromkeys(["free", "parked", "token_ids"], index),
        "hostlink": hostlink,
        "torch": torch,
        "model": model,
        "path": "model/",
        "lo": 1,
        "hi": 3,
        "shape": (4, 4),
        "array": hostlink.shared_empty(4, "int32"),
        "c": torch.empty(4, 4),
        "buffer": hostlink.to_device(weights),
        "shard": hostlink.to_device(weights[:, :2].clone()),
        "gpu_layers": [hostlink.to_device(weights)],
        "host_layers": [weights],
        "loader": [(weights, torch.arange(4))] * 3,
        "step": lambda images, labels: images.sum(),
        "side": None if EMULATED else torch.cuda.Stream(),
    }
    yield names
    names.clear()


@pytest.mark.parametrize("block", BLOCKS)
def test_an_example_runs(block, scene, monkeypatch):
    torch = scene["torch"]
    if "cupy" in block:
        framework("cupy")
    if EMULATED and "torch.cuda" in block:
        pytest.skip("needs a GPU")
    if "from_pretrained" in block:
        transformers = framework("transformers")
        config = transformers.GPT2Config(n_layer=1, n_embd=8, n_head=1, vocab_size=9)
        transformers.GPT2LMHeadModel(config).save_pretrained("llm")
    if "distributed" not in block:
        exec(block, scene)
        return
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.distributed.init_process_group(
        "gloo", store=torch.distributed.HashStore(), rank=0, world_size=1
    )
    try:
        exec(block, scene)
    finally:
        torch.distributed.destroy_process_group()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_every_link_within_the_project_leads_somewhere(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.S)
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
