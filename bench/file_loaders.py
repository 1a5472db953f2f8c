"""Ways to load a safetensors file into PyTorch tensors on GPU 0, with the settings to try."""

import functools
import itertools
import json
import os
from collections.abc import Callable
from typing import Any

import torch

Loader = Callable[[str], dict[str, Any]]
Settings = dict[str, Loader]
"""By a description. The first is the library's default."""

MIB = 1 << 20


def with_hostlink() -> Settings:
    import hostlink

    return {"default": functools.partial(hostlink.load, framework="torch")}


def with_safetensors() -> Settings:
    from safetensors import safe_open
    from safetensors.torch import load_file

    def prefetch(path: str, threads: int) -> dict[str, Any]:
        with safe_open(path, "pt") as file, file.prefetch(device=0, threads=threads) as loader:
            return dict(iter(loader))

    settings: Settings = {
        "default": functools.partial(load_file, device="cuda:0"),
        "pread": functools.partial(load_file, device="cuda:0", backend="pread"),
    }
    for threads in (8, 16):
        settings[f"prefetch, {threads} threads"] = functools.partial(prefetch, threads=threads)
    return settings


def with_fastsafetensors() -> Settings:
    from fastsafetensors import SafeTensorsFileLoader

    def load(path: str, block: int = 16 << 30, **options: Any) -> dict[str, Any]:
        # Left to itself it bypasses the page cache on a disk, even for a file that is cached.
        os.environ.pop("FASTSAFETENSORS_ODIRECT", None)
        if options:
            os.environ["FASTSAFETENSORS_ODIRECT"] = "0"
        loader = SafeTensorsFileLoader(None, "cuda:0", **options)
        loader.add_filenames({0: [path]})
        buffer = loader.copy_files_to_device(max_copy_block_size=block)
        tensors = {name: buffer.get_tensor(name) for name in loader.get_keys()}
        buffer.close()
        loader.close()
        return tensors

    settings: Settings = {"default": load}
    for threads, bounce, block in itertools.product((8, 16), (16, 64), (64, 256)):
        settings[f"{threads} threads, {bounce} MiB buffer, {block} MiB blocks"] = functools.partial(
            load, block=block * MIB, nogds=True, max_threads=threads, bbuf_size_kb=bounce << 10
        )
    return settings


def with_instanttensor() -> Settings:
    from instanttensor import Backend, safe_open

    def load(path: str, **options: Any) -> dict[str, Any]:
        with safe_open(path, framework="pt", device=0, **options) as file:
            return dict(file.tensors())

    settings: Settings = {"default": load}
    for threads, chunk, depth in itertools.product((12, 16), (1, 2, 8), (1, 3)):
        settings[f"mmap, {threads} threads, {chunk} MiB chunks, depth {depth * threads}"] = (
            functools.partial(
                load,
                backend=Backend.MMAP,
                concurrency=threads,
                chunk_size=chunk * MIB,
                io_depth=depth * threads,
            )
        )
    settings["buffered io_uring"] = functools.partial(load, backend=Backend.URING_BUFFERED)
    return settings


def with_kvikio() -> Settings:
    import kvikio
    import kvikio.defaults

    types = {"BF16": torch.bfloat16, "F32": torch.float32, "I64": torch.int64, "U8": torch.uint8}

    def load(path: str, **options: Any) -> dict[str, Any]:
        # KvikIO reads byte ranges, so the header is parsed here.
        with open(path, "rb") as file:
            length = int.from_bytes(file.read(8), "little")
            header = json.loads(file.read(length))
        for key, value in options.items():
            if kvikio.defaults.get(key) != value:
                kvikio.defaults.set(key, value)
        tensors, reads = {}, []
        with kvikio.CuFile(path) as file:
            for name, entry in header.items():
                begin, end = entry["data_offsets"]
                raw = torch.empty(end - begin, dtype=torch.uint8, device="cuda:0")
                reads.append(file.pread(raw, file_offset=8 + length + begin))
                tensors[name] = raw.view(types[entry["dtype"]]).view(entry["shape"])
            for read in reads:
                read.get()
        return tensors

    settings: Settings = {"default": load}
    for threads, task in itertools.product((8, 16), (1, 4, 16)):
        settings[f"{threads} threads, {task} MiB tasks"] = functools.partial(
            load, num_threads=threads, task_size=task * MIB, compat_mode=kvikio.CompatMode.ON
        )
    return settings


LIBRARIES: dict[str, Callable[[], Settings]] = {
    "hostlink": with_hostlink,
    "safetensors": with_safetensors,
    "fastsafetensors": with_fastsafetensors,
    "instanttensor": with_instanttensor,
    "kvikio": with_kvikio,
}
