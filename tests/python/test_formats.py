import io
import json
import os
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy
from file_support import by_reference, described, loaded
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes
from support import native_bytes, random_array

import hostlink

NPY_TYPES = [
    "?",
    "i1",
    "i2",
    "i4",
    "i8",
    "u1",
    "u2",
    "u4",
    "u8",
    "f2",
    "f4",
    "f8",
    "g",
    "c8",
    "c16",
    "G",
]


def samples(pattern):
    if "HOSTLINK_SAMPLES" not in os.environ:
        pytest.skip("HOSTLINK_SAMPLES names no folder of sample files")
    found = sorted(Path(os.environ["HOSTLINK_SAMPLES"]).rglob(pattern))
    assert found
    return found


def check_array(path):
    expected = np.load(path)
    native = str(expected.dtype.newbyteorder("="))
    result = described({"": hostlink.load_array(path)})[""]
    assert result == (native, expected.shape, native_bytes(expected)), path


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("byte_order", "<>")
def test_f4_npy_equals_numpy_load(tmp_path, version, order, byte_order):
    for code in NPY_TYPES:
        array = random_array((3, 4, 5), np.dtype(code).newbyteorder(byte_order)).copy(order)
        with (tmp_path / "no suffix").open("wb") as file:
            np.lib.format.write_array(file, array, version)
        check_array(tmp_path / "no suffix")


@pytest.mark.parametrize(
    "header",
    [
        '{"shape": (2,3), "fortran_order": False, "descr": "<i2"}',
        "{u'descr': u'=i2', u'fortran_order': True, u'shape': (2L, 3L, ), }\r\n",
    ],
)
@pytest.mark.filterwarnings("ignore:.*Python 2")
def test_npy_headers_of_other_writers(tmp_path, header):
    start = b"\x93NUMPY\1\0" + len(header).to_bytes(2, "little")
    (tmp_path / "a").write_bytes(start + header.encode() + bytes(range(12)) + b"and more")
    check_array(tmp_path / "a")


def test_every_spelling_of_a_type_that_numpy_reads(tmp_path):
    letters = [order + letter for letter in "?bBhHiIlLqQpPefdgFDG" for order in ("", "<", ">")]
    own = [name for name, kind in np.sctypeDict.items() if kind.__module__ == "numpy"]
    for descr in letters + [name for name in own if np.dtype(name).kind in "biufc"]:
        with (tmp_path / "a").open("wb") as file:
            header = {"descr": descr, "fortran_order": False, "shape": (3,)}
            np.lib.format.write_array_header_1_0(file, header)
            file.write(random_array(3, descr).tobytes())
        check_array(tmp_path / "a")


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2"])
def test_a_type_that_numpy_saves_as_void_is_read_when_dtype_says_so(tmp_path, name):
    array = random_array((3, 5), getattr(ml_dtypes, name))
    np.save(tmp_path / "a.npy", array)
    assert described({"": hostlink.load_array(tmp_path / "a.npy", dtype=name)}) == described(
        {"": array}
    )
    other_size = "bfloat16" if array.itemsize == 1 else "float8_e5m2"
    for dtype in (None, "float16", "uint8", "float32", other_size):
        with pytest.raises(
            ValueError, match=r"only the size.*Give the type that it holds as dtype"
        ):
            hostlink.load_array(tmp_path / "a.npy", dtype=dtype)


def test_the_sample_arrays_equal_numpy_load():
    for path in samples("*.npy"):
        if path.name.startswith("ragged"):
            with pytest.raises(ValueError, match="pickled"):
                hostlink.load_array(path)
        else:
            check_array(path)


def test_the_sample_tensors_equal_the_reference():
    for path in samples("*.safetensors"):
        assert loaded(path) == by_reference(path), path
        with safetensors.safe_open(path, "np") as reference:
            assert hostlink.open(path).metadata == (reference.metadata() or {})
    for index in samples("*.index.json"):
        expected = {}
        for shard in index.parent.glob("*.safetensors"):
            expected |= by_reference(shard)
        assert loaded(index) == loaded(index.parent) == expected


@st.composite
def arrays(draw, types):
    dtype = np.dtype(draw(st.sampled_from(types))).newbyteorder(draw(st.sampled_from("<>")))
    shape = draw(array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=40))
    array = random_array(shape, dtype, draw(st.integers(0, 9)))
    array = array.transpose(draw(st.permutations(range(len(shape)))))
    return array[(..., *[slice(None, None, draw(st.sampled_from([1, 1, -1, 2])))] * bool(shape))]


@settings(max_examples=60)
@given(
    st.dictionaries(st.text(), arrays([*NPY_TYPES[:12], "c8"]), max_size=6),
    st.dictionaries(st.text(), st.text(), max_size=3),
    st.booleans(),
)
def test_safetensors_round_trip(tmp_path_factory, tensors, metadata, from_device):
    path = tmp_path_factory.getbasetemp() / "round trip"
    tensors.pop("__metadata__", None)
    hostlink.save(path, hostlink.to_device(tensors) if from_device else tensors, metadata=metadata)
    expected = {
        name: (str(each.dtype.newbyteorder("=")), each.shape, native_bytes(each))
        for name, each in tensors.items()
    }
    assert by_reference(path) == loaded(path) == expected
    with safetensors.safe_open(path, "np") as reference:
        assert (reference.metadata() or {}) == hostlink.open(path).metadata == metadata


@settings(max_examples=60)
@given(arrays(NPY_TYPES), st.booleans())
def test_npy_round_trip(tmp_path_factory, array, from_device):
    path = tmp_path_factory.getbasetemp() / "round trip"
    hostlink.save_array(path, hostlink.to_device(array) if from_device else array)
    saved = np.load(io.BytesIO(path.read_bytes()))
    assert (saved.shape, saved.tobytes()) == (array.shape, native_bytes(array))
    assert saved.dtype == array.dtype.newbyteorder("=")
    check_array(path)


class TestShards:
    ARRAYS = {name: random_array((9, 9), seed=ord(name)) for name in "abü"}  # noqa: RUF012
    MAP = {"a": "m-1-of-2.safetensors", "b": "m-1-of-2.safetensors", "ü": "m-2-of-2.safetensors"}  # noqa: RUF012

    @pytest.fixture
    def index(self, tmp_path):
        for shard in set(self.MAP.values()):
            held = {name: self.ARRAYS[name] for name in self.MAP if self.MAP[name] == shard}
            safetensors.numpy.save_file(held, tmp_path / shard, {"format": "np"})
        index = tmp_path / "model.safetensors.index.json"
        index.write_text(json.dumps({"metadata": {"total_size": 972}, "weight_map": self.MAP}))
        return index

    @pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
    @pytest.mark.parametrize("newline", ["\n", "\r\n"])
    def test_an_index_as_editors_save_it(self, index, encoding, newline):
        reordered = {name: f"./{shard}" for name, shard in reversed(self.MAP.items())}
        content = {"x": [{"weight_map": None}, 1.5], "weight_map": reordered, "metadata": None}
        text = "\n" + json.dumps(content, indent="\t", ensure_ascii=False) + "\n\n"
        index.write_bytes(text.replace("\n", newline).encode(encoding))
        assert list(loaded(index).items()) == list(described(self.ARRAYS).items())
        assert hostlink.open(index).metadata == {"format": "np"}

    def test_a_hugging_face_cache_of_links(self, index, tmp_path):
        files = list(tmp_path.iterdir())
        snapshot = tmp_path / "snapshots" / "main"
        snapshot.mkdir(parents=True)
        for number, file in enumerate(files):
            file.rename(tmp_path / f"blob{number}")
            (snapshot / file.name).symlink_to(f"../../blob{number}")
        assert loaded(snapshot) == loaded(snapshot / index.name) == described(self.ARRAYS)

    def test_a_folder_is_never_a_guess(self, index, tmp_path):
        index.rename(tmp_path / "m.safetensors.index.json")
        (tmp_path / "._m.safetensors").write_text("macOS")
        assert loaded(tmp_path) == described(self.ARRAYS)
        (tmp_path / "adapter.safetensors").touch()
        with pytest.raises(ValueError, match="several sets of weights"):
            hostlink.open(tmp_path)
        for name in ("adapter.safetensors", "m.safetensors.index.json"):
            (tmp_path / name).unlink()
        with pytest.raises(FileNotFoundError, match="no index"):
            hostlink.open(tmp_path)

    def test_f6_a_missing_shard_is_named(self, index, tmp_path):
        (tmp_path / self.MAP["ü"]).unlink()
        with pytest.raises(FileNotFoundError, match=r"index.json names, is missing") as failure:
            hostlink.load(tmp_path)
        assert failure.value.filename == str(tmp_path / self.MAP["ü"])

    @pytest.mark.parametrize(
        ("shard", "message"),
        [
            ("../m-1-of-2.safetensors", "outside its folder"),
            ("x/../../y", "outside its folder"),
            ("/m-1-of-2.safetensors", "outside its folder"),
            ("m-1-of-2.safetensors\0", "no file can be called"),
            ("m-2-of-2.safetensors", 'm-2-of-2.safetensors: It lacks tensor "a"'),
            ("model.safetensors.index.json", "not a safetensors file"),
            (["m-1-of-2.safetensors"], "must map"),
        ],
    )
    def test_an_index_that_is_wrong(self, index, shard, message):
        index.write_text(json.dumps({"weight_map": {**self.MAP, "a": shard}}))
        with pytest.raises(ValueError, match=message):
            hostlink.open(index)
