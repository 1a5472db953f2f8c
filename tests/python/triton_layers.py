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
