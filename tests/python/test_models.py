"""Whole models, through the frameworks."""

import os

import numpy as np
import pytest
import safetensors.numpy
from file_support import by_reference, loaded
from support import EMULATED, aligned, device_bytes, framework, needs_gpu, new_stream, random_array

import hostlink


@pytest.mark.parametrize("name", ["torch", "cupy", "jax"])
@pytest.mark.parametrize("explicit", [False, True])
def test_each_framework_loads_and_saves_its_own_arrays(tmp_path, name, explicit):
    framework(name)
    arrays = {"a": random_array((999, 999)), "b": np.uint8([1, 2, 3]), "c": np.zeros((2, 0), "f2")}
    safetensors.numpy.save_file(arrays, tmp_path / "f")
    stream = new_stream() if explicit else None
    result = hostlink.load(tmp_path / "f", framework=name, stream=stream)
    for key, array in arrays.items():
        assert type(result[key]).__module__.startswith(name)
        assert (result[key].shape, device_bytes(result[key])) == (array.shape, array.tobytes())
    hostlink.save(tmp_path / "g", result)
    assert by_reference(tmp_path / "g") == by_reference(tmp_path / "f")


def test_a_published_model_loads_bit_for_bit():
    if "HOSTLINK_TEST_MODEL" not in os.environ:
        pytest.skip("HOSTLINK_TEST_MODEL names no model of the Hugging Face hub")
    hub = pytest.importorskip("huggingface_hub")
    pytest.importorskip("ml_dtypes")  # It teaches NumPy bfloat16.
    path = hub.hf_hub_download(os.environ["HOSTLINK_TEST_MODEL"], "model.safetensors")
    expected = safetensors.numpy.load_file(path)
    result = hostlink.load(os.path.dirname(path))
    assert result.keys() == expected.keys()
    for name, array in expected.items():
        assert (result[name].dtype, result[name].shape) == (array.dtype, array.shape)
        assert device_bytes(result[name]) == array.tobytes(), name


@pytest.mark.parametrize("shard_size", ["1GB", "1MB"])
def test_a_transformers_model_filled_with_into_gives_the_same_logits(tmp_path, shard_size):
    torch, transformers = framework("torch"), framework("transformers")
    device = "cpu" if EMULATED else "cuda"
    config = transformers.GPT2Config(
        n_layer=3, n_embd=128, n_head=4, vocab_size=5000, bos_token_id=0, eos_token_id=0
    )
    transformers.GPT2LMHeadModel(config).save_pretrained(tmp_path, max_shard_size=shard_size)
    usual = aligned(transformers.GPT2LMHeadModel.from_pretrained(tmp_path)).to(device).eval()
    ours = transformers.GPT2LMHeadModel(config).to(device).eval()
    tokens = torch.arange(40, device=device)[None]
    assert not torch.equal(ours(tokens).logits, usual(tokens).logits)
    assert "lm_head.weight" in ours.state_dict().keys() - hostlink.open(tmp_path).keys()
    hostlink.load(tmp_path, into=ours.state_dict())
    assert torch.equal(ours(tokens).logits, usual(tokens).logits)


@needs_gpu
def test_a_save_sees_what_the_current_stream_is_still_writing(tmp_path):
    torch = framework("torch")
    with torch.cuda.stream(torch.cuda.Stream()):
        weight = torch.nn.Parameter(torch.zeros(500, 700, device="cuda"))
        torch.cuda._sleep(100_000_000)
        weight.data.copy_(torch.arange(700, device="cuda"))
        hostlink.save(tmp_path / "f", {"w": weight.T})
    expected = np.broadcast_to(np.arange(700, dtype="f4")[:, None], (700, 500))
    assert loaded(tmp_path / "f") == {"w": ("float32", (700, 500), expected.tobytes())}
