"""Swaps pages of a 32-layer KV cache out to the host and back, with hostlink and with PyTorch."""

import time
from collections.abc import Callable

import torch

import hostlink

LAYERS, PAGES, SWAPPED = 32, 512, 128
PAGE = (16, 8, 128)  # Tokens, heads and the size of a head: 32 KiB

Cache = list[torch.Tensor]
Swap = Callable[[Cache, Cache, torch.Tensor, torch.Tensor], None]


def swap_with_hostlink(dst: Cache, src: Cache, to: torch.Tensor, source: torch.Tensor) -> None:
    hostlink.copy_rows(dst, src, dst_index=to, src_index=source, axis=1)


def swap_with_pytorch(dst: Cache, src: Cache, to: torch.Tensor, source: torch.Tensor) -> None:
    to, source = to.to(dst[0].device), source.to(src[0].device)
    for dst_layer, src_layer in zip(dst, src, strict=True):
        dst_layer[:, to] = src_layer[:, source].to(dst_layer.device)
    torch.cuda.synchronize()


def out_and_back(swap: Swap, gpu: Cache, host: Cache) -> tuple[float, float]:
    """Moves a request's pages out, and back to other pages. Returns the two times."""
    pages, parked = torch.randperm(PAGES), torch.randperm(PAGES)[:SWAPPED]
    before, after = pages[:SWAPPED], pages[SWAPPED : 2 * SWAPPED]
    for layer in gpu:
        layer.normal_()
    torch.cuda.synchronize()
    start = time.perf_counter()
    swap(host, gpu, parked, before)
    middle = time.perf_counter()
    swap(gpu, host, after, parked)
    end = time.perf_counter()
    if not all(torch.equal(layer[:, after], layer[:, before]) for layer in gpu):
        raise SystemExit("The pages came back changed.")
    return middle - start, end - middle


def main() -> None:
    shape = (2, PAGES, *PAGE)  # Keys and values
    gpu = [torch.empty(shape, dtype=torch.float16, device="cuda") for _ in range(LAYERS)]
    host = [torch.empty(shape, dtype=torch.float16, pin_memory=True) for _ in range(LAYERS)]
    for name, swap in [("hostlink", swap_with_hostlink), ("PyTorch", swap_with_pytorch)]:
        out_and_back(swap, gpu, host)
        out, back = out_and_back(swap, gpu, host)
        print(f"{name}: out in {out * 1e3:.1f} ms, back in {back * 1e3:.1f} ms, identical")


if __name__ == "__main__":
    main()
