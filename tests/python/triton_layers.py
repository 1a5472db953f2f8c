"""A layer whose kernel is Triton's, which takes its weight by address."""

import torch
import triton
import triton.language as tl


@triton.jit
def _product(x, weight, result, width: tl.constexpr):
    rows = (16 * tl.program_id(0) + tl.arange(0, 16))[:, None] * width
    columns = tl.arange(0, width)[None, :]
    matrix = tl.load(weight + tl.arange(0, width)[:, None] * width + columns)
    tl.store(result + rows + columns, tl.dot(tl.load(x + rows + columns), matrix))


class TritonLinear(torch.nn.Module):
    """It takes a multiple of 16 rows."""

    def __init__(self, width):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.randn(width, width) / 8, requires_grad=False)

    def forward(self, x):
        result = torch.empty_like(x)
        _product[(len(x) // 16,)](x, self.weight, result, x.shape[1])
        return result


@triton.jit
def _dequantize(weight, scales, result, width, block: tl.constexpr):
    row, part = tl.program_id(0), tl.program_id(1)
    at = row * width + part * block + tl.arange(0, block)
    scale = tl.load(scales + row // block * (width // block) + part)
    tl.store(result + at, (tl.load(weight + at).to(tl.float32) * scale).to(tl.bfloat16))


def fp8_product(x, weight, scales, block_size, dtype, activation_scale):
    """In place of the Triton kernel that Transformers' FP8 layers fetch from the Hub."""
    (rows, width), block = weight.shape, block_size[0]
    values = torch.empty(rows, width, dtype=dtype, device=x.device)
    _dequantize[(rows, width // block)](weight, scales, values, width, block)
    return torch.nn.functional.linear(x, values)
