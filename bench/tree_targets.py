"""Measures moving modules and tables, each as the first call of a fresh process."""

import time
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import cupy
import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from by_hand import BUFFER_MIB, Staging
from llama import is_intact, llama, size_of
from python_harness import GIB, in_fresh_process, synchronized
from reporting import finish, report, section, start

import hostlink

COLUMNS = 16
Way = str | int
"""Either "ours" or "usual", or else the MiB in each of the buffers of a copy by hand."""


def speed_of(action: Callable[[], Any], size: int) -> tuple[float, Any]:
    begin = time.perf_counter()
    result = synchronized(action())
    return size / (time.perf_counter() - begin) / 1e9, result


def by_staging(mib: int, tensors: Iterable[Any]) -> list[Any]:
    pinned = Staging(mib)
    return [pinned.upload(torch.empty_like(each, device="cuda"), each) for each in tensors]


def move_model(way: Way) -> float:
    model = llama("cpu")

    def by_hand() -> None:
        parameters = list(model.parameters())
        for each, moved in zip(parameters, by_staging(int(way), parameters), strict=True):
            each.data = moved

    moves = {"ours": lambda: hostlink.to_device(model), "usual": model.cuda}
    speed, _ = speed_of(moves.get(way, by_hand), size_of(model))
    if not is_intact(model):
        raise SystemExit("A copy delivered wrong bytes.")
    return speed


def move_table(way: Way, form: str) -> float:
    values = cupy.random.random((COLUMNS, GIB // 8 // COLUMNS))
    columns = {f"c{index}": each.get() for index, each in enumerate(values)}
    if form == "rows":
        table = pd.DataFrame(cupy.ascontiguousarray(values.T).get(), copy=False)
    elif form == "chunks":
        table = pa.table({name: pa.chunked_array(np.split(x, 64)) for name, x in columns.items()})
    else:
        table = pd.DataFrame(columns)
    cupy.get_default_pinned_memory_pool().free_all_blocks()
    cupy.get_default_memory_pool().free_all_blocks()
    synchronized(torch.zeros(1, device="cuda"))
    if way == "ours":
        speed, moved = speed_of(lambda: hostlink.to_device(table, framework="cupy"), GIB)
        result = cupy.stack(list(moved.values()))
    elif way == "usual":
        speed, moved = speed_of(lambda: cupy.asarray(table), GIB)
        result = moved.T
    else:
        parts = [table] if form == "rows" else [table[name] for name in columns]
        tensors = (torch.from_numpy(each.to_numpy()) for each in parts)
        speed, moved = speed_of(lambda: by_staging(int(way), tensors), GIB)
        result = cupy.from_dlpack(moved[0].T if form == "rows" else torch.stack(moved))
    if not cupy.array_equal(result, values):
        raise SystemExit("A copy delivered wrong bytes.")
    return speed


def compare(work: str, usual: str, least: int, move: Callable[..., float], *arguments: Any) -> None:
    mine, own = (in_fresh_process(move, way, *arguments) for way in ("ours", "usual"))
    peer, mib = max((in_fresh_process(move, mib, *arguments), mib) for mib in BUFFER_MIB)
    cells = [f"{mine:.1f} GB/s"]
    for name, each in [(usual, own), (f"pinned {mib} MiB buffers by hand", peer)]:
        cells.append(f"{name}: {each:.1f} GB/s; ours {mine / each:.2f} x")
    report(work, " | ".join(cells), f"{least} x usual" if least else "", mine >= least * own)


def main() -> None:
    warnings.filterwarnings("ignore", "The given NumPy array is not writable")
    start(in_fresh_process(torch.cuda.get_device_name))
    section("trees")
    compare("`to_device` of a 6.6 GB model", "`model.cuda()`", 5, move_model)
    for work, form, target in [
        ("a 1 GiB DataFrame of 16 columns", "columns", 5),
        ("a DataFrame that wraps a row-major 1 GiB matrix", "rows", 0),
        ("a 1 GiB Arrow table in 1,024 chunks", "chunks", 0),
    ]:
        compare(f"`to_device` of {work}", "`cupy.asarray`", target, move_table, form)
    finish()


if __name__ == "__main__":
    main()
