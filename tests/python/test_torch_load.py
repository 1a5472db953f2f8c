"""The files of torch.save, beside torch.load."""

import argparse
import collections
import io
import os
import pickle
import random
import zipfile

import numpy as np
import pytest
from support import EMULATED, is_on_device, random_array, run_python

import hostlink

torch = pytest.importorskip("torch")
import hostlink.torch  # noqa: E402

TYPES = [torch.bool, torch.uint8, torch.int64, torch.bfloat16, torch.float32, torch.complex64]
TYPES += [torch.float8_e4m3fn, torch.uint16] * (torch.__version__ >= "2.5")


def random_state(seed):
    choose = random.Random(seed)
    tensors = []

    def tensor():
        if tensors and choose.random() < 0.5:
            base = choose.choice(tensors).detach()
            views = [
                base,
                base[1:],
                base[::2],
                base.transpose(0, -1),
                base[None].expand(2, *base.shape),
            ]
            return choose.choice([*views, choose.choice(tensors)])
        dtype, shape = choose.choice(TYPES), (choose.randrange(400), choose.randrange(1, 400))
        raw = random_array(shape[0] * shape[1] * dtype.itemsize, np.uint8, choose.randrange(99))
        made = torch.tensor(raw % 2 if dtype is torch.bool else raw)
        made = made.view(dtype).reshape(shape) if raw.size else torch.empty(shape, dtype=dtype)
        learns = dtype is torch.float32 and choose.random() < 0.5
        tensors.append(torch.nn.Parameter(made) if learns else made)
        return tensors[-1]

    def value(depth):
        kind = choose.randrange(5) if depth else choose.randrange(3, 7)
        if kind > 2:
            return choose.choice([None, 2**70, 1.5, "cuda:0", "storage"]) if kind == 6 else tensor()
        items = [value(depth - 1) for _ in range(choose.randrange(5))]
        return [items, tuple(items), collections.OrderedDict(enumerate(items))][kind]

    return {str(key): value(2) for key in range(choose.randrange(1, 9))}


def account(value, storages):
    """All that can be told of a loaded value. A storage is numbered where it is first met."""
    if isinstance(value, dict):
        return type(value), [(key, account(each, storages)) for key, each in value.items()]
    if isinstance(value, list | tuple):
        return type(value), [account(each, storages) for each in value]
    if not isinstance(value, torch.Tensor):
        return value
    storage = value.untyped_storage()
    raw = torch.empty(0, dtype=torch.uint8, device=value.device).set_(storage).cpu().numpy()
    number = storages.setdefault(storage.data_ptr(), len(storages)) if raw.size else None
    form = value.dtype, value.shape, value.stride(), value.storage_offset(), value.requires_grad
    return type(value), form, number, raw.tobytes()


def check(path, map_location, on_device):
    loaded, storages = hostlink.torch.load(path, map_location=map_location), {}
    assert account(loaded, storages) == account(torch.load(path, "cpu", weights_only=True), {})
    assert all((hostlink._core.device_at(each) == 0) == on_device for each in storages)


def rezip(path, method=zipfile.ZIP_STORED, change=lambda name, content: content):
    with zipfile.ZipFile(path) as archive:
        members = {name: change(name, archive.read(name)) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w", method) as archive:
        for name in sorted(members, reverse=True):
            if members[name] is not None:
                archive.writestr(name, members[name])


@pytest.mark.parametrize("seed", range(30))
def test_a_load_equals_pytorchs(tmp_path, seed):
    path = tmp_path / "état.pt"
    torch.save(random_state(seed), path)
    for form in (None, zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)[: 1 if seed % 3 else 3]:
        if form is not None:
            rezip(path, form)
        check(path, None, on_device=False)
        check(path, "cuda", on_device=True)
        check(path, {"cpu": "cuda:0"}, on_device=True)


@pytest.fixture(params=[True, False])
def zipped(request):
    """Each format of torch.save that this PyTorch loads with weights_only."""
    saved = io.BytesIO()
    torch.save(torch.ones(1), saved, _use_new_zipfile_serialization=request.param)
    try:
        torch.load(io.BytesIO(saved.getvalue()), weights_only=True)
    except pickle.UnpicklingError:
        pytest.skip("this PyTorch refuses its old format")
    return request.param


@pytest.mark.parametrize(
    ("map_location", "on_device"),
    [(torch.device("cuda", 0), True), ("cpu", False), (lambda storage, _: storage, False)],
)
def test_every_kind_of_map_location_in_both_formats(tmp_path, map_location, on_device, zipped):
    base = torch.arange(12.0)
    torch.save([base, base[3:]], tmp_path / "a", _use_new_zipfile_serialization=zipped)
    check(tmp_path / "a", map_location, on_device)
    assert hostlink.torch.load(tmp_path / "a", map_location="meta")[1].is_meta
    opened = io.BytesIO((tmp_path / "a").read_bytes())
    assert hostlink.torch.load(opened, map_location=map_location)[1].cpu().equal(base[3:])


def test_each_storage_goes_back_to_its_device_and_a_devices_in_one_transfer(tmp_path, monkeypatch):
    state = {f"w{index}": hostlink.to_device(torch.rand(9)) for index in range(300)}
    state |= {"step": torch.tensor(3), "cpu": "cuda:0", "view": state["w0"][1:]}
    with monkeypatch.context() as patch:
        if EMULATED:
            places = {-1: "cpu", 0: "cuda:0"}
            tag = lambda storage: places[hostlink._core.device_at(storage.data_ptr())]  # noqa: E731
            patch.setattr(torch.serialization, "location_tag", tag)
        torch.save(state, tmp_path / "a")
    transfers, load_new = [], hostlink._core.load_new
    monkeypatch.setattr(
        hostlink._core, "load_new", lambda *all: transfers.append(all[3]) or load_new(*all)
    )
    loaded = hostlink.torch.load(tmp_path / "a")
    assert account(loaded, {}) == account(state, {})
    assert [name for name in state if name != "cpu" and not is_on_device(loaded[name])] == ["step"]
    assert transfers.count(0) == 1
    check(tmp_path / "a", {"cuda:0": "cpu"}, on_device=False)
    with pytest.raises((RuntimeError, pickle.UnpicklingError), match="map_location"):
        hostlink.torch.load(tmp_path / "a", map_location={"cuda:0": "cuda:77"})


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_tensors_that_are_built_from_the_values_of_others(tmp_path):
    dense, scales = torch.rand(3, 4), torch.tensor([0.1, 0.2, 0.3])
    state = {
        "sparse": dense.to_sparse(),
        "rows": dense.to_sparse_csr(),
        "quantized": torch.quantize_per_channel(dense, scales, torch.zeros(3), 0, torch.qint8),
    }
    torch.save(state, tmp_path / "a")
    loaded = hostlink.torch.load(tmp_path / "a")
    assert loaded.pop("quantized").dequantize().equal(state["quantized"].dequantize())
    assert all(each.to_dense().equal(dense) for each in loaded.values())


@pytest.mark.parametrize("location", [None, "cuda"])
@pytest.mark.parametrize("layout", ["coo", "csr", "csc"])
def test_a_sparse_index_outside_its_tensor_is_refused(tmp_path, layout, location, zipped):
    sparse = torch.eye(3).to_sparse(layout=getattr(torch, f"sparse_{layout}"))
    indices = {"coo": "_indices", "csr": "col_indices", "csc": "row_indices"}[layout]
    getattr(sparse, indices)()[..., -1] = 10**6
    torch.save({"w": [sparse]}, tmp_path / "a", _use_new_zipfile_serialization=zipped)
    with pytest.raises(ValueError, match="a: A sparse tensor in it is malformed"):
        hostlink.torch.load(tmp_path / "a", map_location=location)


@pytest.fixture
def unpicklings(monkeypatch):
    """Whether each unpickling began during a read."""
    during, reading = [], []
    load_new, unpickle = hostlink._core.load_new, torch.serialization._load

    def read(*arguments):
        reading.append(True)
        try:
            return load_new(*arguments)
        finally:
            reading.pop()

    monkeypatch.setattr(hostlink._core, "load_new", read)
    monkeypatch.setattr(
        torch.serialization,
        "_load",
        lambda *all, **named: during.append(bool(reading)) or unpickle(*all, **named),
    )
    return during


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_only_plain_tensors_are_unpickled_while_they_arrive(tmp_path, unpicklings):
    state, dense = torch.nn.BatchNorm1d(9).state_dict(), torch.rand(3, 4)
    state |= {"learns": torch.nn.Parameter(dense), "last": dense[2, 1:], "none": dense[:0]}
    state |= {str(each): torch.zeros(3, dtype=each) for each in TYPES}
    torch.save(state, tmp_path / "plain")
    torch.save(state | {"sparse": dense.to_sparse()}, tmp_path / "sparse")
    plain = hostlink.torch.load(tmp_path / "plain", map_location="cuda")
    assert (account(plain, {}), plain._metadata) == (account(state, {}), state._metadata)
    sparse = hostlink.torch.load(tmp_path / "sparse", map_location="cuda")["sparse"]
    assert sparse.to_dense().cpu().equal(dense)
    assert unpicklings == [True, False]


def test_a_file_that_is_cut_beside_its_unpickling_gives_no_result(tmp_path, monkeypatch):
    torch.save(torch.ones(1 << 20), tmp_path / "a")
    read_storages = hostlink.torch._loading.pickles._Records.read_storages

    def cutting(records, *rest):
        pickled = records.get_record("data.pkl")
        records.get_record = lambda name: pickled if name == "data.pkl" else b"little"
        records.has_record = lambda name: False
        os.truncate(tmp_path / "a", 1 << 20)
        read_storages(records, *rest)

    monkeypatch.setattr(hostlink.torch._loading.pickles._Records, "read_storages", cutting)
    with pytest.raises(ValueError, match="shrank"):
        hostlink.torch.load(tmp_path / "a", map_location="cuda")


def test_a_file_of_the_other_byte_order(tmp_path):
    def swap(name, content):
        if name.endswith("data/0"):
            return np.frombuffer(content, "i4").byteswap().tobytes()
        return b"big" if name.endswith("byteorder") else content

    torch.save(torch.arange(5, dtype=torch.int32), tmp_path / "a")
    rezip(tmp_path / "a", change=swap)
    loaded = hostlink.torch.load(tmp_path / "a", map_location="cuda")
    assert (is_on_device(loaded), loaded.tolist()) == (True, [0, 1, 2, 3, 4])


def test_only_what_pytorch_allows_is_unpickled(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save([torch.ones(1), MakesFolder()], tmp_path / "a")
    with pytest.raises(pickle.UnpicklingError, match=r'/a": .*mkdir'):
        hostlink.torch.load(tmp_path / "a")
    assert not (tmp_path / "ran").exists()
    torch.save(argparse.Namespace(rate=0.5), tmp_path / "a")
    with pytest.raises(pickle.UnpicklingError, match="add_safe_globals"):
        hostlink.torch.load(tmp_path / "a")
    if not hasattr(torch.serialization, "safe_globals"):
        return
    with torch.serialization.safe_globals([argparse.Namespace]):
        assert hostlink.torch.load(tmp_path / "a").rate == 0.5


def changing(record, change):
    return lambda path: rezip(
        path, change=lambda name, content: change(content) if name.endswith(record) else content
    )


@pytest.mark.parametrize(
    ("damage", "error", "cause"),
    [
        (lambda path: os.truncate(path, 900), ValueError, "truncated"),
        (changing("data/0", lambda raw: raw[:-4]), ValueError, '4000 bytes of "data/0".* has 3996'),
        (changing("data/0", lambda raw: None), ValueError, '"data/0", which is missing'),
        (changing("data.pkl", lambda raw: None), ValueError, "no data.pkl"),
        (changing("data.pkl", lambda raw: raw[:-1]), pickle.UnpicklingError, ""),
        (lambda path: path.write_text("version https://git-lfs"), ValueError, "Git LFS pointer"),
        (lambda path: hostlink.save(path, {}), ValueError, "hostlink.load reads"),
        (lambda path: path.write_bytes(b""), ValueError, "empty"),
    ],
)
@pytest.mark.parametrize("map_location", [None, "cuda"])
def test_a_bad_file_is_named_with_its_cause(tmp_path, damage, error, cause, map_location):
    torch.save(torch.ones(1000), tmp_path / "a.pt")
    damage(tmp_path / "a.pt")
    with pytest.raises(error, match=f"{tmp_path}/a.pt.*{cause}"):
        hostlink.torch.load(tmp_path / "a.pt", map_location=map_location)


@pytest.mark.parametrize("map_location", [None, "cuda"])
@pytest.mark.parametrize(
    ("saved", "overrun"),
    [(b"K\x00Kd\x85", b"K\x00Ke\x85"), (b"K\x00Kd", b"K\x01Kd"), (b"K\x01\x85", b"K\x02\x85")],
    ids=["shape", "offset", "stride"],
)
def test_a_tensor_that_overruns_its_storage_is_refused(
    tmp_path, unpicklings, saved, overrun, map_location
):
    torch.save(torch.ones(100), tmp_path / "a.pt")
    changing("data.pkl", lambda raw: raw.replace(saved, overrun))(tmp_path / "a.pt")
    # An emulated device's storage cannot grow, so there PyTorch refuses.
    cause = '(needs (404|796) bytes of "data/0", which has 400|not resizable)'
    with pytest.raises((ValueError, RuntimeError, pickle.UnpicklingError), match=cause):
        hostlink.torch.load(tmp_path / "a.pt", map_location=map_location)
    assert unpicklings == [False]  # Growing a storage frees the memory that is being read into.


def test_tensors_on_the_host_need_no_gpu(tmp_path):
    torch.save(torch.arange(3), tmp_path / "a")
    code = f"import hostlink.torch; print(hostlink.torch.load('{tmp_path}/a').tolist())"
    assert run_python(code, HOSTLINK_DEVICE="cuda", CUDA_VISIBLE_DEVICES="") == "[0, 1, 2]\n"


@pytest.mark.skipif("HOSTLINK_HUGE_FILES" not in os.environ, reason="set HOSTLINK_HUGE_FILES")
@pytest.mark.parametrize("save", [torch.save, np.savez, np.savez_compressed])
def test_a_member_over_4_gib_and_one_after_it(tmp_path, save):
    block = random_array(4099, np.uint8)
    arrays = {"huge": np.tile(block, 1 << 20), "after": np.arange(5)}
    with (tmp_path / "a").open("wb") as file:
        if save is torch.save:
            save({name: torch.from_numpy(each) for name, each in arrays.items()}, file)
        else:
            save(file, **arrays)
    del arrays
    if save is torch.save:
        loaded = hostlink.torch.load(tmp_path / "a", map_location="cuda")
    else:
        loaded = hostlink.load(tmp_path / "a", framework="torch")
    (tmp_path / "a").unlink()
    assert loaded["after"].tolist() == [0, 1, 2, 3, 4]
    rows = loaded["huge"].view(1 << 20, 4099)
    assert rows.equal(torch.from_numpy(block).to(rows.device).expand_as(rows))
