import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import basic_indices
from support import device_bytes, random_array, run_python

import hostlink

VALUES = random_array((6, 50, 700), np.int16)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("entries")
    safetensors.numpy.save_file({"w": VALUES}, folder / "plain", {"key": "value"})
    np.save(folder / "fortran.npy", np.asfortranarray(VALUES.astype(">i2")))
    return folder


@pytest.fixture
def entry(folder):
    return hostlink.open(folder / "plain")["w"]


def test_open_needs_no_gpu(folder):
    shown = run_python(
        f"""
        import hostlink
        file = hostlink.open({str(folder / "plain")!r})
        print(file.metadata, list(file), file["w"][1, ..., 2:9:3], "x" in file)
        """,
        HOSTLINK_DEVICE="cuda",
        CUDA_VISIBLE_DEVICES="",
    )
    assert shown == "{'key': 'value'} ['w'] hostlink.Entry(shape=(50, 3), dtype=int16) False\n"


@settings(max_examples=150)
@given(st.sampled_from(["plain", "fortran.npy"]), basic_indices(VALUES.shape))
def test_any_slice_equals_numpys(folder, name, index):
    (entry,) = hostlink.open(folder / name).values()
    part, expected = entry[index], VALUES[index]
    assert part.shape == expected.shape
    assert device_bytes(hostlink.to_device(part)) == expected.tobytes()
    assert hostlink.to_host(part).tobytes() == expected.tobytes()


def test_slices_of_slices_and_huge_bounds(entry):
    part = entry[::-1][1:, -(10**30) : 10**30][:: 10**30, np.int64(-1)]
    assert np.array_equal(hostlink.to_host(part), VALUES[4:5, -1])


@pytest.mark.parametrize(
    ("index", "error"),
    [
        (6, IndexError),
        (-7, IndexError),
        ((0, 0, 0, 0), IndexError),
        ((..., ...), IndexError),
        ([0], TypeError),
        (np.array([0]), TypeError),
        (True, TypeError),
        (None, TypeError),
        (slice(0, 1, 0), ValueError),
    ],
)
def test_a_bad_index_is_refused(entry, index, error):
    with pytest.raises(error):
        entry[index]


def test_entries_and_arrays_mix_in_one_copy(entry):
    sources = [entry[:, :, 100:200], VALUES[0], entry, entry[2], entry]
    expected = [VALUES[:, :, 100:200], VALUES[0], VALUES, VALUES[2], VALUES]
    shards = [hostlink.to_device(np.zeros_like(each)) for each in expected]
    hostlink.copy(shards, sources)
    assert [device_bytes(each) for each in shards] == [each.tobytes() for each in expected]


def test_an_entry_is_no_destination_and_has_no_asynchronous_copy(entry):
    with pytest.raises(ValueError, match="read-only"):
        hostlink.copy(entry, VALUES)
    with pytest.raises(ValueError, match="no asynchronous form"):
        hostlink.copy_async(np.empty_like(VALUES), entry)
    with pytest.raises(ValueError, match="in a file"):
        hostlink.pin(entry)
    with pytest.raises(TypeError, match="to_host"):
        np.asarray(entry)


def test_an_entry_is_saved_as_any_array_is(entry, tmp_path):
    hostlink.save(tmp_path / "copy", {"w": entry[1:]})
    assert np.array_equal(hostlink.load(tmp_path / "copy", device="cpu")["w"], VALUES[1:])


def test_a_stash_tells_apart_entries_at_the_same_place_in_two_files(tmp_path):
    for value in (1, 2):
        hostlink.save(tmp_path / str(value), {"w": np.full(4, value)})
    kept = hostlink.stash([hostlink.open(tmp_path / name)["w"] for name in "12"])
    assert [each.tolist() for each in kept.restore()] == [[1] * 4, [2] * 4]


@pytest.mark.parametrize("name", ["plain", "fortran.npy"])
def test_a_pipeline_reads_entries(folder, name):
    (entry,) = hostlink.open(folder / name).values()
    result = np.zeros((50, 300), np.int16)

    def body(chunk, rows, out):
        hostlink.copy_async(out, rows, stream=chunk.stream)

    report = hostlink.pipeline(body, entry[3, :, 100:400], result, chunk_rows=7)
    assert np.array_equal(result, VALUES[3, :, 100:400])
    assert report.chunks == 8


def test_a_file_that_is_replaced_is_still_read_as_it_was(tmp_path):
    hostlink.save_array(tmp_path / "a", VALUES)
    old = hostlink.open(tmp_path / "a")["array"]
    hostlink.save_array(tmp_path / "a", VALUES + 1)
    assert np.array_equal(hostlink.to_host(old), VALUES)


def test_raw_bytes_go_to_and_from_any_offset(tmp_path):
    path, raw = tmp_path / "raw", VALUES.tobytes()
    hostlink.write_bytes(path, hostlink.to_device(VALUES), offset=3)
    hostlink.write_bytes(path, b"xy", offset=1)
    assert path.read_bytes() == b"\0xy" + raw
    part = hostlink.to_device(np.zeros(99_999, np.uint8))
    hostlink.read_bytes(part, path, offset=10)
    assert device_bytes(part) == raw[7:100_006]
    with pytest.raises(ValueError, match=f"raw: It ends at byte {len(raw) + 3}"):
        hostlink.read_bytes(part, path, offset=len(raw))
    with pytest.raises(ValueError, match="offset is -1"):
        hostlink.read_bytes(part, path, offset=-1)
    assert device_bytes(part) == raw[7:100_006]
