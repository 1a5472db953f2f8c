"""Models' folders as they are found."""

import json

import numpy as np
import pytest
import safetensors.numpy
from support import framework

import hostlink

pytestmark = pytest.mark.filterwarnings("error:hostlink")


def write(folder, name, **values):
    (folder / name).parent.mkdir(exist_ok=True)
    arrays = {key: np.array([value]) for key, value in values.items()}
    safetensors.numpy.save_file(arrays, folder / name)


def write_shards(folder, index, pattern, value):
    shards = {"a": pattern.format(1), "b": pattern.format(2)}
    for key, shard in shards.items():
        write(folder, shard, **{key: value})
    if index:
        (folder / index).write_text(json.dumps({"weight_map": shards}))


def values(folder, **options):
    return {k: hostlink.to_host(v).item() for k, v in hostlink.load(folder, **options).items()}


def test_the_shards_that_transformers_saves_as_a_variant_load(tmp_path):
    transformers = framework("transformers")
    config = transformers.GPT2Config(n_layer=1, n_embd=8, n_head=1, vocab_size=9, n_positions=9)
    model = transformers.GPT2Model(config).half()
    model.save_pretrained(tmp_path, variant="fp16", max_shard_size="1KB")
    assert (tmp_path / "model.safetensors.index.fp16.json").exists()
    for options in ({}, {"variant": "fp16"}):
        loaded = hostlink.load(tmp_path, framework="torch", **options)
        assert loaded.keys() == model.state_dict().keys()
        assert all(loaded[name].cpu().equal(each) for name, each in model.state_dict().items())


@pytest.mark.parametrize("stem", ["model", "diffusion_pytorch_model", "unet"])
def test_a_variant_chooses_among_several(tmp_path, stem):
    shard = "-0000{}-of-00002"
    write_shards(
        tmp_path, f"{stem}.safetensors.index.fp16.json", f"{stem}.fp16{shard}.safetensors", 1
    )
    write_shards(
        tmp_path, f"{stem}.safetensors.bf16.index.json", f"{stem}{shard}.bf16.safetensors", 2
    )
    with pytest.raises(ValueError, match=r"several sets.*bf16.*fp16.*or its variant"):
        hostlink.load(tmp_path)
    write(tmp_path, f"{stem}.ema.safetensors", a=3)
    write(tmp_path, f"{stem}.safetensors", a=4)
    assert values(tmp_path, variant="fp16") == {"a": 1, "b": 1}
    assert values(tmp_path, variant="bf16") == {"a": 2, "b": 2}
    assert list(hostlink.open(tmp_path, variant="ema")) == ["a"]
    with pytest.raises(FileNotFoundError, match=rf'no weights of the variant "fp8", but "{stem}'):
        hostlink.load(tmp_path, variant="fp8")
    with pytest.raises(ValueError, match="is a file, and a variant"):
        hostlink.load(tmp_path / f"{stem}.safetensors", variant="fp16")
    with pytest.raises(TypeError, match="variant must be a str"):
        hostlink.load(tmp_path, variant=16)


@pytest.mark.parametrize("stem", ["model", "diffusion_pytorch_model"])
def test_with_no_variant_the_plain_weights_load(tmp_path, stem):
    write(tmp_path, f"{stem}.fp16.safetensors", a=1)
    write(tmp_path, f"{stem}.safetensors", a=2)
    with pytest.warns(UserWarning, match=f'passed over "{stem}.fp16.safetensors"'):
        assert values(tmp_path) == {"a": 2}


@pytest.mark.parametrize(
    ("side", "index"),
    [("value_head.safetensors", None), ("model.safetensors", "model.safetensors.index.json")],
)
def test_shards_that_are_passed_over_are_named(tmp_path, side, index):
    write_shards(tmp_path, index, "model-0000{}-of-00002.safetensors", 1)
    write(tmp_path, side, old=7)
    named = rf'{side}", and passed over "model-00001-of-00002.safetensors", "model-00002'
    with pytest.warns(UserWarning, match=named) as heard:
        assert values(tmp_path) == {"old": 7}
    assert [each.filename for each in heard] == [__file__]
    with pytest.warns(UserWarning, match=named):
        hostlink.open(tmp_path)
    assert values(tmp_path / side) == {"old": 7}


def test_a_tensor_that_the_index_omits_is_named(tmp_path, monkeypatch):
    write_shards(tmp_path, "model.safetensors.index.json", "m{}.safetensors", 1)
    assert values(tmp_path) == {"a": 1, "b": 1}
    write(tmp_path, "m2.safetensors", b=1, **{"late\n": 2})
    monkeypatch.chdir(tmp_path)
    for path in (tmp_path, "model.safetensors.index.json"):
        with pytest.warns(UserWarning, match=r'"late\\n" in "m2.safetensors".*does not list'):
            assert values(path) == {"a": 1, "b": 1}


def test_the_root_of_a_pipeline_names_its_parts(tmp_path):
    parts = ["safety_checker", "text_encoder", "unet", "vae"]
    (tmp_path / "model_index.json").write_text("{}")
    (tmp_path / "scheduler").mkdir()
    for part in parts:
        write(tmp_path, f"{part}/model.safetensors", a=1)
        write(tmp_path, f"{part}/model.fp16.safetensors", a=1)
    with pytest.raises(FileNotFoundError, match=f"subfolders {json.dumps(parts)[1:-1]} do"):
        hostlink.load(tmp_path)
    write(tmp_path, "lora.safetensors", a=2)
    with pytest.warns(UserWarning, match='passed over "safety_checker/model'):
        assert values(tmp_path) == {"a": 2}
