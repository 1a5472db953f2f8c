"""Columns and tables of other libraries."""

import tracemalloc
import warnings

import numpy as np
import pytest
from support import device_bytes, framework, run_python

import hostlink

pd, pa = framework("pandas"), framework("pyarrow")

VALUES = np.arange(7) + 2**53


class Wrapping:
    def __array__(self, dtype=None, copy=None):
        return VALUES


def polars_column(*chunks):
    polars = framework("polars")
    return polars.concat([polars.Series(each) for each in chunks], rechunk=False)


COLUMNS = {
    "any": Wrapping,
    "series": lambda: pd.Series(VALUES, index=range(7, 0, -1)),
    "index": lambda: pd.Index(VALUES),
    "nullable": lambda: pd.Series(VALUES, dtype="Int64"),
    "categories": lambda: pd.Series(VALUES, dtype="category"),
    "series of arrow": lambda: pd.Series(pd.arrays.ArrowExtensionArray(COLUMNS["chunks"]())),
    "arrow": lambda: pa.array(np.append(0, VALUES))[1:],
    "chunks": lambda: pa.chunked_array([VALUES[:2], VALUES[:0], VALUES[2:]]),
    "dictionary": lambda: pa.array(VALUES).dictionary_encode(),
    "polars": lambda: polars_column(VALUES[:2], VALUES[2:]),
}


@pytest.mark.parametrize("name", COLUMNS)
def test_a_numeric_column_moves(name):
    column = COLUMNS[name]()
    moved = [hostlink.to_device(column), hostlink.to_device({"c": column})["c"]]
    moved += [*hostlink.prefetch([column])]
    assert [device_bytes(each) for each in moved] == [VALUES.tobytes()] * 3
    if not hasattr(column, "__dlpack__"):
        assert hostlink.to_host([column])[0] is column
    np.testing.assert_array_equal(hostlink.to_host(column, copy=True), VALUES, strict=True)


def test_to_host_copies_an_arrow_array_as_it_does_anything_with_dlpack():
    result = hostlink.to_host(pa.array(VALUES))
    assert (result.flags.writeable, result.tolist()) == (True, VALUES.tolist())


def test_an_hdf5_dataset_moves_and_so_does_its_group(tmp_path):
    with framework("h5py").File(tmp_path / "data.h5", "w") as file:
        file.create_dataset("group/x", data=VALUES.astype(">i8"), chunks=(2,))
        file["names"] = ["a", "b"]
        assert device_bytes(hostlink.to_device({"x": file["group/x"]})["x"]) == VALUES.tobytes()
        moved = hostlink.to_device(file)
        assert moved["names"] == file["names"]
    assert device_bytes(moved["group"]["x"]) == VALUES.tobytes()


@pytest.mark.parametrize(
    "make",
    [
        pd.DataFrame,
        pa.record_batch,
        lambda columns: pa.concat_tables([pa.table(columns)[:1], pa.table(columns)[1:]]),
        lambda columns: framework("polars").DataFrame(columns),
    ],
)
def test_a_table_gives_a_dict_of_columns_and_its_text_passes_through(make):
    columns = {"id": [5, 6], "name": ["a", None], "x": [0.5, np.nan], "on": [True, False]}
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        moved = hostlink.to_device(make(columns), float_dtype="float32")
    assert list(moved) == list(columns)
    assert np.asarray(moved.pop("name"))[0] == "a"
    assert {name: device_bytes(each) for name, each in moved.items()} == {
        "id": np.array([5, 6]).tobytes(),
        "x": np.array([0.5, np.nan], np.float32).tobytes(),
        "on": b"\1\0",
    }


def test_lists_of_one_size_are_an_axis_and_a_column_with_no_rows_keeps_its_type():
    rows = pa.array([[1, 2], [3, 4], [5, 6]], pa.list_(pa.float32(), 2))
    moved = hostlink.to_host(hostlink.to_device(pa.chunked_array([rows[1:], rows[:1]])))
    np.testing.assert_array_equal(moved, np.float32([[3, 4], [5, 6], [1, 2]]), strict=True)
    empty = hostlink.to_device(pa.chunked_array([], pa.int16()))
    assert (empty.shape, empty.dtype) == ((0,), np.int16)


@pytest.mark.parametrize(
    "make",
    [
        lambda: pd.Series([1, None], dtype="Int64"),
        lambda: pd.Series([1, None], dtype="Float32"),
        lambda: pd.Series([1, None], dtype="boolean"),
        lambda: pd.Series([1, None], dtype="int64[pyarrow]"),
        lambda: pd.Series([1, None], dtype="category"),
        lambda: pa.array([1.0, None]),
        lambda: pa.chunked_array([[True], [None, False]]),
        lambda: pa.array([[1.0, None]], pa.list_(pa.float32(), 2)),
        lambda: pa.array([1, None]).dictionary_encode(null_encoding="encode"),
        lambda: polars_column([1.0, None]),
        lambda: polars_column([[1.0, None]]).list.to_array(2),
    ],
)
def test_nulls_are_refused_by_column(make):
    with pytest.raises(ValueError, match=r'^For \["age"\]: The column has 1 null,'):
        hostlink.to_device({"id": pd.Series([1, 2]), "age": make()})


def test_what_is_ambiguous_or_ragged_is_named():
    with pytest.raises(ValueError, match='2 columns called "a"'):
        hostlink.to_device(pd.DataFrame([[1, 2]], columns=["a", "a"]))
    with pytest.raises(TypeError, match="Series does not hold plain numbers"):
        hostlink.to_device(pd.Series(["a"]))
    ragged = {"ids": [[1], [2, 3]]}
    for table in (pa.table(ragged), pd.DataFrame(ragged), pd.DataFrame({"ids": [1, "a"]})):
        with pytest.warns(UserWarning, match=r'inside \["ids"\]'):
            hostlink.to_device(table)


def test_chunks_are_not_joined_on_the_host():
    column = pa.chunked_array([np.full(1 << 20, number) for number in range(4)])
    hostlink.to_device(column)
    pool = pa.proxy_memory_pool(usual := pa.default_memory_pool())
    pa.set_memory_pool(pool)
    tracemalloc.start()
    try:
        moved = hostlink.to_device(column)
        assert tracemalloc.get_traced_memory()[1] + pool.max_memory() < 1 << 20
    finally:
        tracemalloc.stop()
        pa.set_memory_pool(usual)
    assert device_bytes(moved) == np.repeat(np.arange(4), 1 << 20).tobytes()


def test_no_library_of_columns_or_trees_is_imported():
    run_python("""
        import sys, types, numpy as np, hostlink

        column = type("Column", (), {"__array__": lambda *_, **__: np.ones(2)})
        assert hostlink.to_device(types.SimpleNamespace(a=column(), b=object())).a.size == 2
        assert not {"pandas", "pyarrow", "polars", "h5py", "torch", "jax"} & set(sys.modules)
    """)
