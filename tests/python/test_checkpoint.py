"""What comes back from a checkpoint, and what is refused."""

import json
import shutil
from collections import Counter, OrderedDict
from itertools import permutations

import numpy as np
import pytest
from checkpoint_support import as_format_1, described, version_1_state
from hypothesis import given, settings
from hypothesis import strategies as st
from support import ROOT, framework, is_on_device, new_stream, occupy, random_array, run_python

import hostlink
from hostlink import load_checkpoint, save_checkpoint, save_checkpoint_async, to_device

torch = framework("torch")

TYPES = ["bool", "uint8", "int16", "int64", "float16", "float32", "float64", "complex128"]
MAKERS = [
    lambda x: x,
    lambda x: x.T,
    lambda x: x.astype(x.dtype.newbyteorder()),
    to_device,
    torch.from_numpy,
    lambda x: to_device(torch.from_numpy(x)),
    lambda x: to_device(torch.from_numpy(x)).permute([*reversed(range(x.ndim))]),
    lambda x: torch.nn.Parameter(to_device(torch.from_numpy(x)), x.dtype.kind == "f"),
]
arrays = st.builds(
    lambda make, shape, dtype, seed: make(random_array(shape, dtype, seed)),
    st.sampled_from(MAKERS),
    st.lists(st.integers(0, 5), max_size=3).map(tuple),
    st.sampled_from(TYPES),
    st.integers(0, 99),
)
texts = st.text(st.characters(exclude_categories=()), max_size=5) | st.sampled_from(
    ["$array", "$dict", "__metadata__", "a.b", "a", "b", "0"]
)
keys = texts | st.integers()
atoms = st.one_of(
    st.none(), st.booleans(), st.integers(), st.floats(), texts, st.binary(max_size=5)
) | st.sampled_from([2**300, np.float64(0.5), np.int8(-3), np.bool_(True)])
states = st.recursive(
    atoms | arrays | arrays,
    lambda inner: st.one_of(
        st.lists(inner, max_size=4),
        st.lists(inner, max_size=3).map(tuple),
        inner.map(lambda each: [each, each]),
        *(st.dictionaries(keys, inner, max_size=4).map(k) for k in (dict, OrderedDict, Counter)),
    ),
    max_leaves=12,
)


@settings(max_examples=150)
@given(states, st.sampled_from([None, 1, 100]), st.sampled_from([None, 0, 100, "1GiB"]))
def test_random_states_come_back_as_they_were(tmp_path_factory, state, shard_size, budget):
    folder = tmp_path_factory.getbasetemp() / "random_states"
    if budget is None:
        save_checkpoint(folder, state, shard_size=shard_size)
    else:
        save_checkpoint_async(folder, state, shard_size=shard_size, device_budget=budget).wait()
    assert described(load_checkpoint(folder)) == described(state)


@pytest.mark.parametrize("release", ["0.1", "0.2", "0.3"])
def test_each_releases_checkpoint_still_opens(release):
    loaded = load_checkpoint(ROOT / "tests/fixtures" / release / "checkpoint")
    assert described(loaded) == described(version_1_state())
    assert loaded["transposed"].stride() == (1, 3)
    loaded["model"]["row"].fill_(9)
    assert loaded["model"]["weight"].tolist() == [[0, 1, 2], [9, 9, 9]]


@pytest.mark.parametrize("shape", [(2, 3, 4), (2, 1, 4), (1, 3, 4)])
def test_a_tensor_keeps_the_order_of_its_axes_in_memory(tmp_path, shape):
    state = [to_device(torch.rand(shape)).permute(each) for each in permutations(range(3))]
    save_checkpoint(tmp_path, state)
    for saved, loaded in zip(state, load_checkpoint(tmp_path), strict=True):
        assert saved.is_contiguous() or loaded.stride() == saved.stride()
        assert loaded.is_contiguous() == saved.is_contiguous()


def test_the_tensors_are_plain_safetensors_and_the_rest_is_plain_json(tmp_path):
    from safetensors.numpy import load_file

    whole = np.ones(2)
    state = {"model": {"w": whole, "part": whole[1:]}, "step": 7, "huge": 10**5000}
    save_checkpoint(tmp_path, state)
    manifest = json.loads((tmp_path / "checkpoint.json").read_text())
    assert load_file(tmp_path / manifest["weight_map"]["model.w"])["model.w"].tolist() == [1, 1]
    assert json.loads((tmp_path / manifest["state"]).read_text())["python"]["step"] == 7
    assert load_checkpoint(tmp_path)["huge"] == 10**5000
    with pytest.raises(OSError, match="load_checkpoint"):
        hostlink.load(tmp_path)


@pytest.mark.parametrize("name", ["torch", "cupy", "jax"])
def test_each_framework_gets_its_arrays_back_and_device_moves_the_gpus_share(tmp_path, name):
    library, values = framework(name), np.arange(6, dtype=np.float32)
    on_host = {"torch": torch.from_numpy, "cupy": np.array}.get(name) or (
        lambda x: library.device_put(x, library.devices("cpu")[0])
    )
    state = [to_device(values, framework=name), on_host(values)]
    save_checkpoint(tmp_path, state)
    assert described(load_checkpoint(tmp_path, device="cuda:0")) == described(state)
    assert described(load_checkpoint(tmp_path, device="cpu:0")) == described(
        [on_host(values), on_host(values)]
    )


@pytest.mark.parametrize("name", ["numpy", "torch", "cupy"])
def test_views_that_overlap_do_so_again_and_those_that_do_not_are_saved_alone(tmp_path, name):
    def new_state(start):
        whole, other = (np.arange(start, start + 4000, dtype=np.int32).reshape(4, -1) for _ in "ab")
        if name != "numpy":
            framework(name)
            whole, other = to_device([whole, other], framework=name)
        return [whole[1:3], whole[2:].T, whole[1, 5], other[:, 0], other[:, 1]]

    state = new_state(0)
    save_checkpoint(tmp_path, state)
    assert sum(each.stat().st_size for each in tmp_path.glob("*.safetensors")) < 13_000
    loaded = load_checkpoint(tmp_path)
    assert described(loaded) == described(state)
    loaded[0][1, 7] = -1
    assert int(loaded[1][7, 0]) == -1
    existing = new_state(50)
    del existing[2:]
    assert described(load_checkpoint(tmp_path, into=existing, strict=False)) == described(state)
    assert described(existing) == described(state[:2])


def test_into_fills_arrays_in_any_memory_and_the_result_holds_them(tmp_path):
    tied = to_device(torch.rand(3))
    state = {"model": {"a": tied, "b": tied.detach()}, "more": [np.ones(2), np.ones(1)], "step": 3}
    save_checkpoint(tmp_path, state)
    into = {"model": {"a": torch.zeros(3), "b": to_device(torch.zeros(3))}, "step": 0}
    into["more"] = [None, np.zeros(1)]
    loaded = load_checkpoint(tmp_path, into=into)
    assert loaded["model"]["a"] is into["model"]["a"]
    assert is_on_device(loaded["model"]["b"])
    assert described(hostlink.to_host(loaded)) == described(hostlink.to_host(state))


@pytest.mark.parametrize("name", [None, "torch", "cupy"])
def test_a_load_follows_the_work_in_its_stream(tmp_path, name):
    if name:
        framework(name)
    values, stream = np.arange(1 << 16, dtype=np.int32), new_stream()
    state = [*(to_device(values, framework=name) for _ in range(2)), values]
    save_checkpoint(tmp_path, state)
    existing, zeros = (to_device(values * 0, framework=name) for _ in range(2))
    occupy(stream, 0.3)
    clearing = hostlink.copy_async(existing, zeros, stream=stream)
    loaded = load_checkpoint(tmp_path, into=[existing, None, None], stream=stream)
    clearing.wait()
    assert described(loaded) == described(state)


def test_progress_counts_every_array_of_a_load_once(tmp_path):
    tied = to_device(torch.ones(1000))
    state = [np.ones(10), tied, tied[:5], to_device(np.ones(20)), torch.ones(30)]
    save_checkpoint(tmp_path, state)
    calls, total = [], 80 + 4000 + 160 + 120
    load_checkpoint(
        tmp_path, into=[np.zeros(10)], strict=False, progress=lambda *each: calls.append(each)
    )
    assert calls == sorted(calls)
    assert {each[1] for each in calls} == {total}
    assert calls[-1] == (total, total)
    with pytest.raises(TypeError, match="progress"):
        load_checkpoint(tmp_path, progress=1)


def test_an_opened_checkpoint_keeps_its_values_through_a_later_save(tmp_path):
    whole = to_device(torch.arange(6.0).reshape(2, 3))
    save_checkpoint(tmp_path, {"step": 7, "w": [whole, whole.T[1:]], "z": np.array([1 + 2j])})
    saved = hostlink.open_checkpoint(tmp_path)
    save_checkpoint(tmp_path, None)
    assert saved["step"] == 7
    assert isinstance(saved["z"], hostlink.Entry)
    entries = [saved["w"][0][1], saved["w"][1], saved["z"]]
    values = [hostlink.to_host(each).tolist() for each in entries]
    assert values == [[3, 4, 5], [[1, 4], [2, 5]], [1 + 2j]]


def test_opening_a_checkpoint_needs_neither_a_gpu_nor_its_framework():
    program = f"""
        import sys, hostlink
        saved = hostlink.open_checkpoint({str(ROOT / "tests/fixtures/0.1/checkpoint")!r})
        print(saved["on_gpu"].dtype, saved["transposed"].shape, saved["plain"][3][2])
        print("torch" in sys.modules)
    """
    printed = run_python(program, HOSTLINK_DEVICE="cuda", CUDA_VISIBLE_DEVICES="")
    assert printed == "bfloat16 (3, 2) 7\nFalse\n"


SHARED = torch.zeros(3)


@pytest.mark.parametrize(
    ("wrong", "error", "message"),
    [
        ({"b": torch.zeros(4)}, ValueError, r'\["b"\].*shape \(3,\), and the array \(4,\)'),
        ({"b": torch.zeros(3).double()}, TypeError, r'\["b"\].*float32, and the array is float64'),
        ({"b": 0}, TypeError, r'\["b"\].*has an array here'),
        ({"b": np.broadcast_to(np.float32(0), 3)}, ValueError, r'\["b"\].*read-only'),
        ({"d": [torch.zeros(3)]}, ValueError, r'\["d"\]\[0\].*no array here'),
        ({"d": torch.nn.Linear(1, 1)}, TypeError, r'\["d"\].*state_dict'),
        ({"b": SHARED, "c": SHARED}, ValueError, r'\["b"\] and \["c"\] share memory'),
    ],
)
def test_into_is_checked_before_any_array_is_written(tmp_path, wrong, error, message):
    save_checkpoint(tmp_path, {name: torch.ones(3) for name in "abc"})
    first = to_device(torch.zeros(3))
    with pytest.raises(error, match=message):
        load_checkpoint(tmp_path, into={"a": first, "b": None, "c": None, **wrong})
    assert hostlink.to_host(first).tolist() == [0, 0, 0]


def nested(depth):
    return {0: nested(depth - 1)} if depth else b""


def holding_itself():
    value = []
    value.append(value)
    return value


@pytest.mark.parametrize("save", [save_checkpoint, save_checkpoint_async])
@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ({torch.ones(1)}, "set"),
        (torch.nn.Linear(1, 1), "state_dict"),
        (type("Config", (dict,), {})(), "Config"),
        (bytearray(2), "bytearray"),
        ({torch.ones(1): 0}, "key must be"),
        (np.ma.zeros(2), "MaskedArray"),
        (np.array(["text"]), "numeric"),
        (np.zeros(2, np.longdouble), "safetensors lacks"),
        (torch.zeros(2, device="meta"), "meta"),
        (torch.eye(2).to_sparse(), "Tensor"),
        (nested(29), "nested over 30"),
        (holding_itself(), "holds itself"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_anything_else_is_refused_by_its_path_before_any_writing(tmp_path, save, value, cause):
    with pytest.raises((TypeError, ValueError), match=rf'For \["in"\]\[1\].*{cause}'):
        save(tmp_path / "new", {"in": [np.ones(2), value]})
    assert not (tmp_path / "new").exists()


def test_the_deepest_state_that_is_taken_also_loads(tmp_path):
    save_checkpoint(tmp_path, nested(30))
    assert load_checkpoint(tmp_path) == nested(30)


def changed(**fields):
    return lambda text: json.dumps(json.loads(text) | fields)


def with_array(**fields):
    return lambda text: changed(arrays=[json.loads(text)["arrays"][0] | fields])(text)


@pytest.mark.parametrize(
    ("which", "damage", "cause"),
    [
        ("checkpoint.json", lambda text: text[:-9], "not valid JSON"),
        ("checkpoint.json", lambda text: "", "not valid JSON"),
        ("checkpoint.json", lambda text: '{"a":' + "[" * 1_000_000, "too deep"),
        ("checkpoint.json", changed(hostlink_checkpoint=3), "version 3.*Upgrade"),
        ("checkpoint.json", changed(state="../state.json"), "outside its folder"),
        ("checkpoint.json", changed(weight_map={"w": "/w.safetensors"}), "outside its folder"),
        ("checkpoint.json", changed(weight_map={}), "damaged"),
        ("checkpoint.json", lambda text: "{}", "no weight_map"),
        ("checkpoint.json", lambda text: '{"weight_map": {}}', "not a checkpoint's manifest"),
        ("state-*.json", lambda text: text[:-1], "not valid JSON"),
        ("state-*.json", lambda text: "[" * 1_000_000, "too deep"),
        ("state-*.json", lambda text: "null", "not saved from Python"),
        ("state-*.json", changed(python={"$array": -1}), "damaged"),
        ("state-*.json", changed(python=[{"$same": 0}]), "damaged"),
        ("state-*.json", changed(python={"$scalar": "O 0000000000000000"}), "damaged"),
        ("state-*.json", changed(python={"$numpy.dtype": "(,f4"}), "damaged"),
        ("state-*.json", changed(python={"$pickle": []}), "damaged"),
        ("state-*.json", with_array(framework="os"), "damaged"),
        ("state-*.json", with_array(device=99), "device 99.*Give device"),
        ("state-*.json", with_array(offset=8, dtype="int64", shape=[2], strides=[8]), "damaged"),
    ],
)
def test_a_damaged_checkpoint_with_no_checksums_names_the_cause(tmp_path, which, damage, cause):
    save_checkpoint(tmp_path, {"w": np.ones(2)})
    as_format_1(tmp_path)
    (path,) = tmp_path.glob(which)
    path.write_text(damage(path.read_text()))
    with pytest.raises(ValueError, match=cause):
        load_checkpoint(tmp_path)


def test_a_checkpoint_survives_a_copy_and_an_editor_and_says_what_is_missing(tmp_path):
    save_checkpoint(tmp_path / "a", {"w": np.ones(2), "é": 1})
    folder = shutil.copytree(tmp_path / "a", tmp_path / "b")
    for path in folder.glob("*.json"):
        text = json.dumps(json.loads(path.read_text()), indent=1, ensure_ascii=False)
        path.write_text(text, "utf-8-sig", newline="\r\n")
    assert described(load_checkpoint(folder)) == described({"w": np.ones(2), "é": 1})
    next(folder.glob("*.safetensors")).unlink()
    with pytest.raises(FileNotFoundError, match="missing"):
        load_checkpoint(folder)
    with pytest.raises(FileNotFoundError, match=r"checkpoint\.json"):
        load_checkpoint(tmp_path)


def test_another_programs_file_of_the_manifests_name_is_left_alone(tmp_path):
    (tmp_path / "checkpoint.json").write_text('{"epoch": 3}')
    with pytest.raises(FileExistsError, match="not hostlink's"):
        save_checkpoint(tmp_path, 1)
    assert [each.read_text() for each in tmp_path.iterdir()] == ['{"epoch": 3}']
