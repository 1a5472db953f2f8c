"""Measures moving modules and tables, each as the first call of a fresh process."""

import time
from collections.abc import Callable
from typing import Any

import cupy
import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from llama import is_intact, llama, size_of
from python_harness import GIB, in_fresh_process, synchronized
from reporting import finish, report, section, start

import hostlink

COLUMNS = 16


def speed_of(action: Callable[[], Any], size: int) -> tuple[float, Any]:
    begin = time.perf_counter()
    result = synchronized(action())
    return size / (time.perf_counter() - begin) / 1e9, result


def move_model(ours: bool) -> float:
    model = llama("cpu")
    speed, _ = speed_of(lambda: hostlink.to_device(model) if ours else model.cuda(), size_of(model))
    if not is_intact(model):
        raise SystemExit("A copy delivered wrong bytes.")
    return speed


def move_table(ours: bool, form: str) -> float:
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
    synchronized(None)
    if ours:
        speed, moved = speed_of(lambda: hostlink.to_device(table, framework="cupy"), GIB)
        result = cupy.stack(list(moved.values()))
    else:
        speed, moved = speed_of(lambda: cupy.asarray(table), GIB)
        result = moved.T
    if not cupy.array_equal(result, values):
        raise SystemExit("A copy delivered wrong bytes.")
    return speed


def compare(work: str, target: int | None, move: Callable[..., float], *arguments: Any) -> None:
    mine, own = (in_fresh_process(move, ours, *arguments) for ours in (True, False))
    text = f"{mine:.1f} GB/s against {own:.1f}, {mine / own:.1f} x"
    report(work, text, f"{target} x" if target else "", mine >= (target or 0) * own)


def main() -> None:
    start(in_fresh_process(torch.cuda.get_device_name))
    section("trees")
    compare("`to_device` of a 6.6 GB model, against `model.cuda()`", 5, move_model)
    for work, form, target in [
        ("a 1 GiB DataFrame of 16 columns", "columns", 5),
        ("a DataFrame that wraps a row-major 1 GiB matrix", "rows", None),
        ("a 1 GiB Arrow table in 1,024 chunks", "chunks", None),
    ]:
        compare(f"`to_device` of {work}, against `cupy.asarray`", target, move_table, form)
    finish()


if __name__ == "__main__":
    main()
