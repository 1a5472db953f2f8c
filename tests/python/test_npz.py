"""Zip archives of .npy files, beside numpy.load."""

import io
import re
import struct
import zipfile
import zlib

import ml_dtypes
import numpy as np
import pytest
from file_support import described, loaded
from hypothesis import given, settings
from hypothesis import strategies as st
from support import native_bytes, random_array
from test_formats import NPY_TYPES, arrays

import hostlink
from hostlink._arrays.builtin import Own

SAVERS = [np.savez, np.savez_compressed]


def by_numpy(path):
    with np.load(path) as file:
        return {
            name: (str(each.dtype.newbyteorder("=")), each.shape, native_bytes(each))
            for name, each in file.items()
        }


@settings(max_examples=60)
@given(
    st.dictionaries(st.text("aü/. ", min_size=1, max_size=5), arrays(NPY_TYPES), max_size=6),
    st.sampled_from(SAVERS),
    st.sampled_from([None, "cpu"]),
)
def test_a_load_equals_numpys(tmp_path_factory, named, save, device):
    path = tmp_path_factory.getbasetemp() / "round trip.npz"
    save(path, **named)
    assert list(loaded(path, device=device).items()) == list(by_numpy(path).items())


@pytest.mark.parametrize("save", SAVERS)
def test_entries_are_sliced_converted_and_loaded_in_place(tmp_path, save):
    matrix = np.random.default_rng(0).integers(0, 999, (1500, 1001)).astype(np.float32)
    save(tmp_path / "a.npz", m=matrix, turned=np.asfortranarray(matrix.astype(">f4")))
    for entry in hostlink.open(tmp_path / "a.npz").values():
        assert np.array_equal(hostlink.to_host(entry[700:, 5::3]), matrix[700:, 5::3])
    halves = hostlink.load(tmp_path / "a.npz", dtype="float16")
    assert described(halves) == described(dict.fromkeys(halves, matrix.astype(np.float16)))
    tied = hostlink.to_device(np.zeros_like(matrix))
    hostlink.load(tmp_path / "a.npz", into={"m": tied, "turned": tied})
    assert np.array_equal(hostlink.to_host(tied), matrix)


def test_tied_arrays_with_the_same_bytes_in_another_order_differ(tmp_path):
    square = np.arange(4).reshape(2, 2)
    np.savez(tmp_path / "a.npz", a=square, b=square.T)
    with pytest.raises(ValueError, match="values differ"):
        hostlink.load(tmp_path / "a.npz", into=dict.fromkeys("ab", np.zeros_like(square)))


@pytest.mark.parametrize("save", SAVERS)
def test_arrays_that_are_not_numeric_are_named_and_spare_the_others(tmp_path, save):
    path, halves = tmp_path / "a.npz", random_array(5, ml_dtypes.bfloat16)
    save(path, x=np.arange(3), labels=np.array(["cat"]), more=np.array([{}]), halves=halves)
    with pytest.raises(ValueError, match=r'a.npz: For "halves": .*list them in names'):
        hostlink.load(path)
    with pytest.raises(ValueError, match=r'For "more": It holds pickled .* runs.$'):
        hostlink.load(path, names=["x", "more"])
    assert loaded(path, names=["x"]) == described({"x": np.arange(3)})
    assert loaded(path, names=["halves"], dtype="bfloat16") == described({"halves": halves})
    with pytest.warns(UserWarning, match="passed over") as heard:
        assert list(hostlink.open(path)) == ["x"]
    assert re.search('"labels" .* "<U3" is not numeric', str(heard[1].message))


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


A, B = npy(np.arange(1000)), npy(np.ones(9))


def zipped(members=(("a.npy", A), ("b.npy", B)), method=zipfile.ZIP_STORED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", method) as archive:
        for name, content in members:
            archive.writestr(name, content)
    return file.getvalue()


def test_an_archive_as_other_programs_write_it(tmp_path):
    class Pipe(io.BytesIO):
        def seek(self, *where):
            raise OSError

    piped = Pipe()
    with zipfile.ZipFile(piped, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.comment = b"made by hand"
        archive.writestr("set/", b"")
        archive.writestr("set/a.npy", A)
        archive.writestr("__MACOSX/set/._a.npy", b"attributes")
        archive.writestr("README", b"text")
        archive.writestr("plain", B, zipfile.ZIP_STORED)
    (tmp_path / "a").write_bytes(piped.getvalue())
    assert loaded(tmp_path / "a") == described({"set/a": np.arange(1000), "plain": np.ones(9)})


@pytest.mark.parametrize("save", SAVERS)
def test_sizes_and_offsets_in_their_64_bit_form(tmp_path, monkeypatch, save):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 500)
    named = {"first": np.arange(999), "small": np.arange(2), "last": np.arange(99.0)}
    save(tmp_path / "a.npz", **named)
    assert loaded(tmp_path / "a.npz") == described(named)


def stating(content, member=0, local=True, **fields):
    """An archive whose headers say something else of a member."""
    places = {"flags": (8, "H"), "crc": (16, "I"), "stored": (20, "I"), "size": (24, "I")}
    result = bytearray(content)
    central = [each.start() for each in re.finditer(b"PK\1\2", content)][member]
    (header,) = struct.unpack_from("<I", content, central + 42)
    for field, value in fields.items():
        at, code = places.get(field, (42, "I"))
        struct.pack_into(f"<{code}", result, central + at, value)
        if local and field in places:
            struct.pack_into(f"<{code}", result, header + at - 2, value)
    return bytes(result)


def counting(content, count):
    return content[:-14] + struct.pack("<HH", count, count) + content[-10:]


DEFLATED = zipped(method=zipfile.ZIP_DEFLATED)
PADDED = zipped([("a.npy", A + bytes(99))], zipfile.ZIP_DEFLATED)
LONGER = zipped([("a.npy", A.replace(b"(1000,)", b"(9000,)"))], zipfile.ZIP_DEFLATED)
BAD = [
    (zipped()[:-1], "truncated"),
    (zipped()[:5000], "truncated"),
    (zipped([("a.npy", A), ("inner.zip", zipped())])[:-130], "damaged|run past"),
    (counting(zipped(), 1), "directory .* is damaged"),
    (counting(zipped(), 0), "directory .* is damaged"),
    (counting(zipped(), 3), "directory .* is damaged"),
    (stating(zipped(), stored=len(A) + 1, size=len(A) + 1), '"a.npy" and "b.npy" overlap'),
    (stating(zipped([("a.npy", A), ("b.npy", A)]), 1, offset=0), "overlap"),
    (stating(zipped(), 1, stored=1 << 31, size=1 << 31), '"b.npy" .* run past'),
    (stating(zipped(), size=1 << 31), "said to hold 2147483648 bytes"),
    (stating(DEFLATED, size=1 << 31), "said to hold 2147483648 bytes"),
    (stating(zipped(), local=False, stored=9, size=9), "disagrees with the directory"),
    (stating(zipped(), stored=999, size=999), '"a.npy": It is truncated'),
    (stating(zipped(), flags=1), "encrypted"),
    (stating(PADDED, size=len(A), crc=zlib.crc32(A)), f"inflates past the {len(A)} bytes"),
    (stating(LONGER, size=99999), f"inflates to {len(A)} bytes, and not to the 99999"),
    (stating(DEFLATED, stored=999), "cut short"),
    (stating(DEFLATED, crc=1), "checksum is wrong"),
    (zipped(method=zipfile.ZIP_BZIP2), "method 12"),
    (zipped().replace(b"b.npy", b"a.npy"), '"a.npy" twice'),
    (zipped([("a.npy", A), ("a", B)]), '"a" twice'),
    (zipped().replace(b"b.npy", b"\xfc.npy"), "not UTF-8"),
    (zipped([("a.npy", b"no array here")]), '"a.npy": It is not an .npy file'),
    (zipped([("model.safetensors", b"")]), 'such as "model.safetensors". Unzip it'),
]


@pytest.mark.parametrize(("content", "cause"), BAD, ids=[cause for _, cause in BAD])
def test_a_bad_archive_is_named_before_anything_is_allocated(tmp_path, monkeypatch, content, cause):
    path = tmp_path / "a.npz"
    path.write_bytes(content)
    for allocating in ("add_slab", "new_on_device"):
        monkeypatch.setattr(Own, allocating, lambda *_: pytest.fail("It allocated."))
    with pytest.raises(ValueError, match=f"^{path}: .*({cause})"):
        hostlink.load(path)
    with pytest.raises(ValueError, match=f"{path}: .*({cause})"):
        hostlink.to_device(hostlink.open(path)["a"])


def test_a_damaged_member_leaves_every_destination_alone(tmp_path):
    (tmp_path / "a.npz").write_bytes(stating(DEFLATED, 1, crc=1))
    into = {"a": np.zeros(1000, np.int64), "b": np.zeros(9)}
    with pytest.raises(ValueError, match=r'"b.npy" is damaged'):
        hostlink.load(tmp_path / "a.npz", into=into)
    assert not into["a"].any()
