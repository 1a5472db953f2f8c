import io
import os
import pickle
import struct
import zipfile

import numpy as np
import pytest
from file_support import by_hand, entry, with_header

import hostlink

GOOD = by_hand({"a": ("F32", [2, 2], bytes(16))})


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def npy_with(header):
    return b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header


def zipped():
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("archive/data.pkl", pickle.dumps({}))
    return file.getvalue()


def one(kind, shape, begin, end, size=8):
    return with_header({"a": entry(kind, shape, begin, end)}, bytes(size))


TWICE = b'"a":{"dtype":"U8","shape":[0],"data_offsets":[0,0]}'
BAD = [
    (b"", "empty"),
    (GOOD[:5], "truncated"),
    (GOOD[:30], "truncated"),
    (GOOD[:-1], 'truncated.*"a" ends at byte 16'),
    (GOOD + b"x", "1 bytes after its last tensor"),
    (struct.pack("<Q", 100_000_001) + b"{}", "over the limit of 100 MB"),
    (struct.pack("<Q", 2**64 - 1) + b"{}", "over the limit of 100 MB"),
    (one("U8", [9], 0, 9), "past the end"),
    (one("U8", [2**60], 0, 2**60), "past the end"),
    (one("U8", [0], 8, 0), "backwards"),
    (one("U8", [4], 4, 8), "gap of 4 bytes"),
    (one("F32", [3], 0, 8), r"\(3,\).*takes 12 bytes of F32.*span 8"),
    (one("F32", [2**62, 2**62], 0, 0), "overflows"),
    (one("F32", [2**63], 0, 0), "overflows"),
    (one("F32", [-2], 0, 8), "whole numbers"),
    (one("F32", [2.0], 0, 8), "whole numbers"),
    (one("F32", [[2]], 0, 8), "whole numbers"),
    (one("U8", [1] * 65, 0, 1, 1), "more than 64"),
    (one("F4", [3], 0, 2, 2), "do not end on a byte"),
    (one("F4", [], 0, 1, 1), "do not end on a byte"),
    (one("Q4_K", [8], 0, 8), '"Q4_K".*unknown'),
    (with_header({"a": entry("U8", [6], 0, 6), "b": entry("U8", [4], 4, 8)}, bytes(8)), "overlap"),
    (with_header({"a": {"dtype": "U8"}}), "must give"),
    (with_header({"a": 1}), "must give"),
    (with_header({"__metadata__": {"a": 1}}), "strings to strings"),
    (with_header(b"{%s,%s}" % (TWICE, TWICE)), '"a" twice'),
    (with_header(b"{%s,%s}" % (TWICE, TWICE.replace(b'"a"', b'"\\u0061"'))), '"a" twice'),
    (with_header(b'{"a":{"x":' + b"[" * 100_000), "nested too deep"),
    (with_header(b'{"\xff":1}'), "not valid JSON"),
    (with_header(b"{}\0x"), "not valid JSON"),
    (with_header(b"[]"), "not a JSON object"),
    (b"version https://git-lfs.github.com/spec/v1\noid sha256:12\nsize 9\n", "Git LFS pointer"),
    *[
        (pickle.dumps({"a": 1}, protocol), "pickle.*hostlink.torch.load")
        for protocol in (2, 3, 4, 5)
    ],
    (zipped(), "torch.save: a pickle.*hostlink.torch.load"),
    (b"<!DOCTYPE html><html>", "web page"),
    (b'// Weights\n{"weight_map": {}}', 'text that begins with "// Weights'),
    (b'{"architectures": []}', "no weight_map"),
    (b'{"weight_map": {"a": "x", "a": "y"}}', '"a" twice'),
    (b'{"weight_map": {"a": ', "not valid JSON"),
    (npy(np.array([{}, None])), "pickled"),
    (npy(np.zeros(2, "i4,f4")), "structured"),
    (npy(np.array(["text"])), '"<U4" is not numeric'),
    (npy(np.zeros(5))[:-1], "truncated.*40 bytes, and 39"),
    (npy(np.zeros(5))[:40], "truncated"),
    (b"\x93NUMPY\4\0\0\0\0\0", "version is 4.0"),
    (b"\x93NUMPY\2\0\xff\xff\xff\xff", "over the limit"),
    (npy_with(b"{'descr':'<f8','fortran_order':False,'shape':(%d,4)}" % 2**62), "overflows"),
    (npy_with(b"{'descr':'<f8','fortran_order':False,'shape':(-1,)}"), "0 or more"),
    (npy_with(b"{'descr':'<f8','shape':()}"), "lacks"),
    (npy_with(b"{'descr':'<f8','descr':'<f4'}"), "repeated"),
]


@pytest.mark.parametrize(("content", "cause"), BAD, ids=[cause for _, cause in BAD])
def test_f6_a_bad_file_is_named_with_its_cause(tmp_path, content, cause):
    path = tmp_path / "model.safetensors"
    path.write_bytes(content)
    for call in (hostlink.open, hostlink.load_array if b"NUMPY" in content else hostlink.load):
        with pytest.raises(ValueError, match=f"^{path}: .*{cause}"):
            call(path)


@pytest.mark.parametrize("length", [0x7B, 0x280, 0x8B1F, 0xFEFF, 0x88B1F, 0xBFBBEF])
def test_a_header_whose_length_looks_like_another_format_is_read(tmp_path, length):
    (tmp_path / "f").write_bytes(with_header(b"{}".ljust(length)))
    assert len(hostlink.open(tmp_path / "f")) == 0


def test_the_wrong_call_points_to_the_right_one(tmp_path):
    (tmp_path / "a.safetensors").write_bytes(npy(np.zeros(1)))
    (tmp_path / "a.npy").write_bytes(GOOD)
    with pytest.raises(ValueError, match="Use load_array"):
        hostlink.load(tmp_path / "a.safetensors")
    with pytest.raises(ValueError, match="use load"):
        hostlink.load_array(tmp_path / "a.npy")


def test_what_is_no_file_is_an_os_error(tmp_path):
    absent = os.fsdecode(os.fsencode(tmp_path) + b"/\xff")
    with pytest.raises(FileNotFoundError) as failure:
        hostlink.load(absent)
    assert failure.value.filename == absent
    with pytest.raises(FileNotFoundError, match=r"no .safetensors"):
        hostlink.load(tmp_path)
    with pytest.raises(IsADirectoryError):
        hostlink.load_array(tmp_path)
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(OSError, match="not a regular file"):
        hostlink.load(tmp_path / "pipe")
    with pytest.raises(ValueError, match="null"):
        hostlink.load(f"{tmp_path}\0")


def test_a_file_that_shrinks_or_changes_is_noticed(tmp_path):
    path = tmp_path / "a.npy"
    np.save(path, np.ones(1 << 20))
    once = iter([4096])
    with pytest.raises(ValueError, match=r"a.npy: It shrank"):
        hostlink.load_array(path, progress=lambda *_: [os.truncate(path, size) for size in once])
    np.save(path, np.ones(5))
    os.utime(path, (0, 0))
    opened = hostlink.open(path)["array"]
    np.save(path, np.zeros(5))
    with pytest.raises(ValueError, match="modified after it was opened"):
        hostlink.to_device(opened)
