import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import device_bytes, framework, new_stream, occupy, random_array

import hostlink

TABLE = random_array((10, 6, 4), np.int16)


def placed(array, where):
    if where == "device":
        return hostlink.to_device(array)
    result = hostlink.pinned_empty(array.shape, array.dtype) if where == "pinned" else array.copy()
    result[...] = array
    return result


places = st.sampled_from(["pageable", "pinned", "device"])


@settings(max_examples=200)
@given(st.data(), st.integers(-3, 2), places, places, places, st.sampled_from(["i4", "i8", ">u2"]))
def test_copy_rows_equals_assignment(data, axis, dst_place, src_place, index_place, index_type):
    rows = TABLE.shape[axis]
    to = data.draw(st.lists(st.integers(0, rows - 1), unique=True))
    least = 0 if "u" in index_type else -rows
    source = data.draw(st.lists(st.integers(least, rows - 1), min_size=len(to), max_size=len(to)))
    sources = [TABLE, TABLE + 1]
    layers = [placed(np.zeros_like(TABLE), dst_place) for _ in sources]
    hostlink.copy_rows(
        layers,
        [placed(each, src_place) for each in sources],
        dst_index=to,
        src_index=placed(np.array(source, index_type), index_place),
        axis=axis,
    )
    for layer, values in zip(layers, sources, strict=True):
        expected = np.zeros_like(TABLE)
        np.moveaxis(expected, axis, 0)[to] = np.moveaxis(values, axis, 0)[source]
        assert np.array_equal(hostlink.to_host(layer), expected)


@pytest.mark.parametrize("where", ["pageable", "pinned", "device", "file"])
@pytest.mark.parametrize("index", [[3, -1, 3], [[0, 1], [2, 0]], [], 2, range(4)])
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_gather_equals_take(tmp_path, where, index, axis):
    if where == "file":
        np.save(tmp_path / "table.npy", TABLE)
    table = (
        hostlink.open(tmp_path / "table.npy")["array"] if where == "file" else placed(TABLE, where)
    )
    expected = np.take(TABLE, np.array(index, int), axis)
    result = hostlink.gather(table, index, axis=axis)
    assert (result.shape, device_bytes(result)) == (expected.shape, expected.tobytes())
    (on_host,) = hostlink.gather([table], index, axis=axis, device="cpu", dtype="f4")
    assert (on_host.dtype, on_host.tolist()) == (np.float32, expected.tolist())


@pytest.mark.parametrize("name", ["torch", "cupy", "jax"])
@pytest.mark.parametrize("explicit", [False, True])
def test_gather_keeps_a_framework(name, explicit):
    framework(name)
    stream = new_stream() if explicit else None
    index = hostlink.to_device(np.int32([[4, 2]]), framework=name)
    first = hostlink.gather(TABLE, index, framework=name, dtype="float32", stream=stream)
    second = hostlink.gather(first, [1], axis=1, stream=stream)
    assert type(first) is type(second) is type(index)
    assert np.array_equal(hostlink.gather(second, 0, device="cpu:0"), TABLE[[2]])


def test_the_asynchronous_form_does_not_wait_and_lets_go_of_its_indices():
    stream, index = new_stream(), np.arange(10)[::-1].copy()
    device = hostlink.to_device(np.zeros_like(TABLE))
    hostlink.copy_rows(device, np.zeros_like(TABLE), dst_index=index, stream=stream)
    occupy(stream, 0.5)
    transfer = hostlink.copy_rows_async(device, TABLE.copy(), dst_index=index, stream=stream)
    assert not transfer.done()
    index[:] = 1 << 40
    transfer.wait()
    assert device_bytes(device) == TABLE[::-1].tobytes()
    with pytest.raises(ValueError, match="not in host memory"):
        hostlink.copy_rows_async(device, TABLE, src_index=hostlink.to_device(np.arange(10)))


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"dst_index": [0, 10], "src_index": [0, 1]}, IndexError, r"dst_index\[1\] is 10"),
        ({"dst_index": [0, 1], "src_index": [0, -11]}, IndexError, r"src_index\[1\] is -11"),
        ({"dst_index": [0], "src_index": [2**70]}, IndexError, "outside any table"),
        ({"dst_index": [0], "src_index": np.uint64([2**63])}, IndexError, "outside any table"),
        ({"dst_index": [9, -1], "src_index": [0, 1]}, ValueError, "row 9 twice"),
        ({"dst_index": [0, 1], "src_index": [0]}, ValueError, "names 2 rows.*names 1"),
        ({"src_index": [0]}, ValueError, "destination has 10 rows"),
        ({"dst_index": [0], "src_index": [0.0]}, TypeError, "float64, but must hold integers"),
        ({"src_index": np.ones(10, bool)}, TypeError, "bool, but must hold integers"),
        ({"axis": 3}, IndexError, "no axis 3"),
    ],
)
def test_a8_bad_indices_write_nothing(options, error, message):
    device = hostlink.to_device(np.zeros_like(TABLE))
    for call in (hostlink.copy_rows, hostlink.copy_rows_async):
        with pytest.raises(error, match=message):
            call(device, TABLE, **options)
    assert not any(device_bytes(device))


def test_layers_must_match_but_for_their_rows():
    device = hostlink.to_device(np.zeros_like(TABLE))
    with pytest.raises(ValueError, match="but for axis 0"):
        hostlink.copy_rows(device, TABLE[:, :5])
    with pytest.raises(ValueError, match="2 destinations and 1 sources"):
        hostlink.copy_rows([device, device], [TABLE])
    with pytest.raises(ValueError, match="10 and 3 rows"):
        hostlink.copy_rows([device, np.zeros_like(TABLE)], [TABLE, TABLE[:3]], src_index=[9] * 10)
    with pytest.raises(IndexError, match="the 0 rows"):
        hostlink.gather(TABLE[:0], [0])
    assert hostlink.copy_rows_async([], [], dst_index=[1]).done()


def test_a_negative_axis_over_layers_of_different_rank_is_refused():
    sources = [np.arange(9).reshape(3, 3), np.arange(27).reshape(3, 3, 3)]
    layers = [np.zeros_like(each) for each in sources]
    with pytest.raises(ValueError, match="equally many dimensions"):
        hostlink.copy_rows(layers, sources, dst_index=[0], src_index=[2], axis=-1)
    assert not any(each.any() for each in layers)
    hostlink.copy_rows(layers, sources, dst_index=[0], src_index=[2], axis=1)
    assert all(np.array_equal(a[:, 0], b[:, 2]) for a, b in zip(layers, sources, strict=True))
