import contextlib
import gc
import itertools
import os
import signal
import struct
import time

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
from file_support import STORED_TYPES, by_hand, by_reference, described, entry, loaded, with_header
from support import EMULATED, address_of, device_bytes, new_stream, occupy, random_array

import hostlink


@pytest.fixture
def arrays():
    return {
        "big": random_array((700, 1001), np.float32, 1),
        "odd": random_array((3,), np.uint8, 2),
        "wide": random_array((5, 7), np.int64, 3),
    }


@pytest.fixture
def path(tmp_path, arrays):
    safetensors.numpy.save_file(arrays, tmp_path / "weights", {"made by": "ü"})
    return tmp_path / "weights"


def zeros_like(arrays):
    return {name: hostlink.to_device(np.zeros_like(each)) for name, each in arrays.items()}


@pytest.mark.parametrize("spell", [str, os.fsencode, lambda path: path])
def test_a_file_of_the_reference_writer_loads(path, arrays, spell):
    assert loaded(spell(path)) == described(arrays)


def test_f1_unaligned_tensors_arrive_aligned(tmp_path):
    tensors = {
        "a": ("U8", [3], b"abc"),
        "b": ("F32", [2], struct.pack("<2f", 1.5, -2)),
        "c": ("F64", [1], struct.pack("<d", 1e300)),
    }
    (tmp_path / "f").write_bytes(by_hand(tensors))
    result = hostlink.load(tmp_path / "f")
    values = [hostlink.to_host(each).tolist() for each in result.values()]
    assert values == [[97, 98, 99], [1.5, -2], [1e300]]
    assert [address_of(each) % 256 for each in result.values()] == [0, 0, 0]


def test_f2_empty_and_scalar_shapes_are_kept(tmp_path):
    tensors = {"a": ("F32", [0], b""), "b": ("I16", [2, 0], b""), "c": ("I8", [], b"\x07")}
    (tmp_path / "f").write_bytes(by_hand(tensors))
    expected = {"a": ("float32", (0,), b""), "b": ("int16", (2, 0), b""), "c": ("int8", (), b"\7")}
    assert loaded(tmp_path / "f") == expected
    (tmp_path / "none").write_bytes(by_hand({}))
    assert hostlink.load(tmp_path / "none") == {}


def test_f3_every_type_of_whole_bytes_is_bit_exact_both_ways(tmp_path):
    def size(name):
        return np.dtype(getattr(ml_dtypes, name, name)).itemsize

    raw = bytes(range(256)) * 8
    tensors = {kind: (kind, [2, 1024 // size(name)], raw) for kind, name in STORED_TYPES.items()}
    (tmp_path / "f").write_bytes(by_hand(tensors))
    result = hostlink.load(tmp_path / "f")
    assert described(result) == by_reference(tmp_path / "f")
    hostlink.save(tmp_path / "again", result)
    assert by_reference(tmp_path / "again") == by_reference(tmp_path / "f")


@pytest.mark.parametrize(
    ("kind", "shape", "size", "expected"),
    [
        ("F4", [2, 8], 8, ("float4_e2m1fn_x2", (2, 4))),
        ("F4", [2, 3], 3, ("float4_e2m1fn_x2", (3,))),
        ("F6_E2M3", [2, 8], 12, ("uint8", (2, 6))),
        ("F6_E3M2", [2, 2], 3, ("uint8", (3,))),
    ],
)
def test_f3_values_smaller_than_a_byte_stay_packed(tmp_path, kind, shape, size, expected):
    raw = bytes(range(200, 200 + size))
    (tmp_path / "f").write_bytes(by_hand({"x": (kind, shape, raw)}))
    assert len(safetensors.deserialize((tmp_path / "f").read_bytes())) == 1
    result = hostlink.load(tmp_path / "f")
    assert described(result) == {"x": (*expected, raw)}
    assert hostlink.to_host(result["x"]).tobytes() == raw


def test_f3_float4_is_saved_by_its_values(tmp_path):
    (tmp_path / "f").write_bytes(by_hand({"x": ("F4", [2, 8], b"12345678")}))
    hostlink.save(tmp_path / "g", hostlink.load(tmp_path / "f"))
    saved = dict(safetensors.deserialize((tmp_path / "g").read_bytes()))
    assert saved == {"x": {"dtype": "F4", "shape": [2, 8], "data": b"12345678"}}


def test_f7_tensors_outlive_later_loads_and_their_neighbours(path, tmp_path, arrays):
    first = hostlink.load(path)
    del first["big"], arrays["big"]
    other = {
        name: random_array(entry.shape, entry.dtype, 9)
        for name, entry in hostlink.open(path).items()
    }
    safetensors.numpy.save_file(other, tmp_path / "other")
    for _ in range(3):
        assert loaded(tmp_path / "other") == described(other)
    assert described(first) == described(arrays)


def test_names_choose_tensors(path, arrays):
    del arrays["big"]
    assert loaded(path, names=iter(["wide", "odd", "wide"])) == described(arrays)
    assert hostlink.load(path, names=[]) == {}
    with pytest.raises(ValueError, match=r'weights.*no tensor "absent"'):
        hostlink.load(path, names=["odd", "absent"])
    with pytest.raises(TypeError, match="one string"):
        hostlink.load(path, names="odd")


def test_into_fills_arrays_in_any_memory(path, arrays):
    into = zeros_like(arrays)
    into["odd"] = hostlink.pinned_empty(3, np.uint8)
    into["wide"] = np.zeros((7, 5), np.int64).T
    result = hostlink.load(path, into=into)
    assert described(into) == described(arrays)
    assert all(result[name] is into[name] for name in into)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (lambda into: into.pop("odd"), ValueError, 'no array for its "odd".*names'),
        (lambda into: into.update(extra=np.zeros(1)), ValueError, 'no tensor "extra"'),
        (lambda into: into.update(extra=np.zeros(0)), ValueError, 'no tensor "extra"'),
        (lambda into: into.update(odd=np.zeros(4, "u1")), ValueError, r'"odd".*\(4,\).*\(3,\)'),
        (lambda into: into.update(odd=np.zeros(3, "i1")), TypeError, '"odd".*int8.*uint8'),
        (lambda into: into.update(odd=b"abc"), ValueError, '"odd".*read-only'),
        (lambda into: into.update(odd=None), TypeError, '"odd".*not an array'),
    ],
)
def test_into_is_checked_before_anything_is_written(path, arrays, change, error, message):
    into = zeros_like(arrays)
    change(into)
    with pytest.raises(error, match=message):
        hostlink.load(path, into=into)
    assert not any(device_bytes(into["wide"]) + device_bytes(into["big"]))


def test_into_with_names_leaves_the_rest(path, arrays):
    into = {**zeros_like(arrays), "step": 5}
    assert list(hostlink.load(path, into=into, names=["odd"])) == ["odd"]
    assert device_bytes(into["odd"]) == arrays["odd"].tobytes()
    assert not any(device_bytes(into["wide"]))


def test_a_mismatch_gets_the_remedy_that_applies(path, arrays):
    into = zeros_like(arrays) | {"extra": np.zeros(2)}
    for names in (["odd", "extra"], ["odd", "absent"]):
        with pytest.raises(ValueError, match=r"no tensor .*\. Both must have each name [\w ]*\.$"):
            hostlink.load(path, into=into, names=names)
    into = zeros_like(arrays) | {"head": np.zeros_like(arrays["big"])}
    with pytest.raises(ValueError, match=r'"head".*tied to "big", tie them') as failure:
        hostlink.load(path, into=into)
    assert "names" not in str(failure.value).removeprefix(str(path))


def test_a_load_past_pytorchs_memory_fraction_names_that(tmp_path, monkeypatch):
    torch = pytest.importorskip("torch")
    from hostlink._arrays.torch_gpu import GPU

    np.lib.format.open_memmap(
        tmp_path / "a.npy", "w+", np.uint8, (1 << 40 if EMULATED else 4 << 30,)
    )
    with contextlib.ExitStack() as undo:
        if EMULATED:
            monkeypatch.setattr(GPU, "memory_fraction", lambda device: 0.01)
            monkeypatch.setattr(GPU, "free_bytes", lambda device: 1 << 20)
        else:
            torch.cuda.set_per_process_memory_fraction(0.01)
            undo.callback(torch.cuda.set_per_process_memory_fraction, 1.0)
        with pytest.raises(
            hostlink.Error, match=r"memory_fraction\(0.01\) leaves .* Raise that\.$"
        ):
            hostlink.load_array(tmp_path / "a.npy", framework="torch")


def test_tied_weights_need_only_one_name_in_the_file(path, arrays):
    into = {name: np.zeros_like(each) for name, each in arrays.items()}
    into |= {"head": into["big"], "a row": into["big"][3], "turned": into["wide"].T}
    for names in (None, into):
        into["big"][:] = 0
        hostlink.load(path, into=into, names=names)
        assert into["head"].tobytes() == arrays["big"].tobytes()


def test_tied_weights_that_the_file_has_twice_must_agree(tmp_path, arrays):
    tied = hostlink.to_device(np.zeros_like(arrays["big"]))
    other = arrays["big"].copy()
    safetensors.numpy.save_file({"a": arrays["big"], "b": other}, tmp_path / "same")
    other.view(np.uint8)[-1, -1] ^= 1
    safetensors.numpy.save_file({"a": arrays["big"], "b": other}, tmp_path / "different")
    with pytest.raises(ValueError, match='"a" and "b" differ, but are tied'):
        hostlink.load(tmp_path / "different", into={"a": tied, "b": tied})
    assert not any(device_bytes(tied))
    hostlink.load(tmp_path / "same", into={"a": tied, "b": tied})
    assert device_bytes(tied) == arrays["big"].tobytes()


def views_of(base):
    return {
        "row": base[2],
        "top": base[:4],
        "bottom": base[3:],
        "turned": base.T,
        "columns": base[:, 1::2],
        "whole": base,
        "bytes": base.view(-1).view(pytest.importorskip("torch").uint8)[3:9],
        "repeated": base[0].expand(3, -1),
    }


@pytest.mark.parametrize("move", [hostlink.to_device, lambda tensor: tensor])
def test_a_dict_of_views_loads_back_into_one_of_its_form(tmp_path, move):
    torch = pytest.importorskip("torch")
    source = torch.arange(42, dtype=torch.int32).reshape(6, 7)
    for chosen in [*itertools.combinations(views_of(source), 2), views_of(source)]:
        saved, views = views_of(source), views_of(move(torch.zeros_like(source)))
        hostlink.save(tmp_path / "f", {name: saved[name] for name in chosen})
        hostlink.load(tmp_path / "f", into={name: views[name] for name in chosen})
        assert all(hostlink.to_host(views[name]).equal(saved[name]) for name in chosen), chosen


@pytest.mark.parametrize(
    ("chosen", "message"),
    [
        (("top", "bottom"), '"(top|bottom)" overlaps "(top|bottom)"'),
        (("repeated",), "overlaps itself"),
    ],
)
def test_views_to_which_the_file_gives_different_values_are_refused(tmp_path, chosen, message):
    torch = pytest.importorskip("torch")
    base = hostlink.to_device(torch.zeros(6, 7, dtype=torch.int32))
    saved = {name: views_of(torch.ones(6, 7, dtype=torch.int32))[name].clone() for name in chosen}
    saved[chosen[0]][-1, -1] = 2
    hostlink.save(tmp_path / "f", saved)
    with pytest.raises(ValueError, match=f"{message}, and the file's values differ"):
        hostlink.load(tmp_path / "f", into={name: views_of(base)[name] for name in chosen})
    assert not any(device_bytes(base))


def test_a_load_follows_earlier_work_in_its_stream(path, arrays):
    stream, into = new_stream(), zeros_like(arrays)
    occupy(stream, 0.1)
    hostlink.copy_async(into["big"], np.ones_like(arrays["big"]), stream=stream)
    hostlink.load(path, into=into, stream=stream)
    assert described(into) == described(arrays)


def test_progress_rises_to_the_total_and_can_stop_a_load(path, arrays):
    heard, total = [], sum(each.nbytes for each in arrays.values())
    hostlink.load(path, progress=lambda *both: heard.append(both))
    assert heard == sorted(heard)
    assert [each for each in heard if each[0] == total] == [heard[-1]] == [(total, total)]
    with pytest.raises(ZeroDivisionError):
        hostlink.load(path, progress=lambda done, total: 1 / 0)
    assert loaded(path) == described(arrays)


def test_ctrl_c_stops_a_load_that_waits(path):
    stream = new_stream()
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    occupy(stream, 0.5)
    signal.setitimer(signal.ITIMER_REAL, 0.05)
    heard = []
    sent = time.monotonic() + 0.05
    with pytest.raises(KeyboardInterrupt):
        hostlink.load(path, stream=stream, progress=lambda done, total: heard.append(done == total))
    assert time.monotonic() - sent < 0.2
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    assert not any(heard)


@pytest.mark.parametrize("framework", [None, "torch", "cupy", "jax"])
def test_a_load_that_does_not_fit_says_so_and_leaks_nothing(tmp_path, framework):
    if framework is not None:
        if EMULATED and framework == "cupy":
            pytest.skip("CuPy needs a GPU")
        pytest.importorskip(framework)
    small, large = 100 << 20, 1 << 40
    header = {
        "a": entry("U8", [small], 0, small),
        "b": entry("U8", [1 << 20] * 2, small, small + large),
    }
    with (tmp_path / "sparse").open("wb") as file:
        file.truncate(file.write(with_header(header)) + small + large)
    messages = []
    remedy = "(has .* free|MEM_FRACTION)" if framework == "jax" else "has .* free"
    for _ in range(3):
        with pytest.raises(hostlink.Error, match=f"sparse needs 1 TiB.*{remedy}") as failure:
            hostlink.load(tmp_path / "sparse", framework=framework)
        assert failure.value.code == "out_of_device_memory"
        messages.append(failure)  # With their tracebacks
    assert str(messages[1].value) == str(messages[2].value)


def test_no_descriptor_stays_open(path):
    def count():
        gc.collect()
        return len(os.listdir("/proc/self/fd"))

    hostlink.load(path)
    before = count()
    kept = hostlink.load(path, direct=True)
    with hostlink.open(path) as file:
        assert count() == before + 1
    assert (count(), len(kept)) == (before, 3)
    with pytest.raises(ValueError, match="closed"):
        file["odd"]
