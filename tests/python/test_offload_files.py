"""Offloading straight from a checkpoint's files."""

import json
import os

import numpy as np
import pytest
from offload_support import layers, least_budget, random_input, same_bits, torch
from safetensors.torch import save_file

import hostlink
from hostlink.torch import offload

nn = torch.nn


def build():
    model = layers(6).append(nn.BatchNorm1d(128)).eval()
    model[3].weight = model[0].weight
    model[6].running_mean.normal_()
    return model


def skeleton():
    with torch.device("meta"):
        return build()


def stored():
    return {name: each for name, each in build().state_dict().items() if name != "3.weight"}


@pytest.fixture
def path(tmp_path):
    save_file(stored(), tmp_path / "model.safetensors")
    return tmp_path / "model.safetensors"


def sharded(folder):
    files = {name: f"part-{at % 3}.safetensors" for at, name in enumerate(stored())}
    for file in set(files.values()):
        save_file(
            {name: each for name, each in stored().items() if files[name] == file}, folder / file
        )
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    return folder / "model.safetensors.index.json"


@pytest.mark.parametrize("form", ["file", "index", "folder"])
@pytest.mark.parametrize("extra", [0, 200_000, 1 << 20])
def test_a_model_on_the_meta_device_runs_and_can_be_made_ordinary(extra, form, path, tmp_path):
    (tmp_path / "shards").mkdir()
    index = sharded(tmp_path / "shards")
    weights = {"file": path, "index": str(index), "folder": index.parent}[form]
    model, resident = skeleton(), hostlink.to_device(build())
    handle = offload(
        model, weights=weights, device_budget=least_budget(model, weights=path) + extra
    )
    for seed in range(2):
        assert same_bits(*(each(random_input(4, 128, seed=seed)) for each in (model, resident)))
    assert (handle.report().held_bytes, bool(handle.report().streamed)) == (0, extra < 1 << 20)
    handle.remove()
    assert model[3].weight is model[0].weight
    assert same_bits(model(torch.ones(2, 128)), build()(torch.ones(2, 128)))


def test_the_files_values_replace_the_models_own(path):
    model = build()
    for each in model.state_dict().values():
        each.zero_()
    model.register_buffer("own", torch.arange(3), persistent=False)
    offload(model, weights=path, device_budget="300KiB")
    assert same_bits([*model.state_dict().values()], [*build().state_dict().values()])
    assert (model.own.tolist(), model.own.device) == ([0, 1, 2], model[0].weight.device)


@pytest.mark.parametrize(
    ("change", "kind", "cause"),
    [
        (lambda s: s.pop("4.bias"), ValueError, r'model.safetensors" lacks "4.bias"'),
        (lambda s: s.pop("6.running_var"), ValueError, r'lacks "6.running_var"'),
        (lambda s: s.update({"net.5.bias": s.pop("5.bias")}), ValueError, r'It has "net.5.bias"'),
        (
            lambda s: s.update({"1.bias": torch.ones(2, 64)}),
            ValueError,
            r'"1.bias".*\(2, 64\).*\(128,\)',
        ),
        (
            lambda s: s.update({"2.weight": s["2.weight"].half()}),
            TypeError,
            r'"2.weight" is float16',
        ),
    ],
)
def test_a_file_that_does_not_match_is_refused_before_anything_changes(change, kind, cause, path):
    state, model = stored(), skeleton()
    change(state)
    save_file(state, path)
    with pytest.raises(kind, match=cause):
        offload(model, weights=path)
    assert all(each.is_meta for each in model.state_dict().values())


def test_a_buffer_that_is_left_on_the_meta_device_is_refused_by_name(path):
    model = skeleton()
    model[2].register_buffer("inv_freq", torch.empty(4, device="meta"), persistent=False)
    with pytest.raises(ValueError, match=r'"2\.inv_freq".*meta device'):
        offload(model, weights=path)


def test_tensors_that_the_model_lacks_get_a_warning(path):
    save_file(stored() | {"new\nhead": torch.ones(1)}, path)
    with pytest.warns(UserWarning, match=r'left out "new\\nhead"'):
        offload(skeleton(), weights=path)


@pytest.mark.parametrize("harm", ["modified", "shrank"])
def test_a_file_that_changes_raises_in_place_of_a_result(harm, path):
    model = skeleton()
    offload(model, weights=path, device_budget="200KiB")
    model(random_input(4, 128))
    written = path.stat().st_mtime
    with path.open("r+b") as file:
        file.truncate(1000) if harm == "shrank" else file.write(bytes(200_000))
    os.utime(path, (written + 1, written + 1))
    for _ in range(2):
        with pytest.raises(ValueError, match=f"model.safetensors.*{harm}"):
            model(random_input(4, 128))


def test_a_file_that_is_replaced_by_another_still_gives_its_own_values(path):
    model = skeleton()
    offload(model, weights=path, device_budget="200KiB")
    hostlink.save(path, {name: torch.zeros_like(each) for name, each in stored().items()})
    assert same_bits(*(each(random_input(4, 128)) for each in (model, hostlink.to_device(build()))))


def test_arrays_in_another_order_of_axes_or_bytes_stream_too(tmp_path):
    arrays = {name: each.numpy() for name, each in layers(3).state_dict().items()}
    arrays["0.weight"] = np.asfortranarray(arrays["0.weight"])
    arrays["1.weight"] = arrays["1.weight"].astype(">f4")
    np.savez(tmp_path / "model.npz", **arrays)
    model = layers(3).to("meta")
    offload(model, weights=tmp_path / "model.npz", device_budget="70KiB")
    assert same_bits([*hostlink.to_host(model.state_dict()).values()], [*layers(3).parameters()])


def test_tied_weights_that_the_file_has_twice_must_agree(tmp_path):
    state, model = stored(), skeleton()
    save_file(state | {"3.weight": state["0.weight"] + 1}, tmp_path / "differ")
    with pytest.raises(ValueError, match=r'ties "3\.weight" to "0\.weight", and they differ'):
        offload(model, weights=tmp_path / "differ")
    assert model[0].weight.is_meta
    save_file(state | {"3.weight": state["0.weight"].clone()}, tmp_path / "agree")
    offload(model, weights=tmp_path / "agree")
    assert same_bits(model[3].weight, state["0.weight"])
