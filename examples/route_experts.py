"""Offloads a mixture of experts of its own. A token moves only the experts that the GPU lacks."""

import copy

import torch
from torch import nn

import hostlink
from hostlink.torch import declare_routing, offload

WIDTH, EXPERTS, CHOSEN = 256, 32, 2


class Mixture(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.router = nn.Linear(WIDTH, EXPERTS)
        self.experts = nn.Parameter(torch.randn(EXPERTS, WIDTH, WIDTH) / WIDTH**0.5)
        declare_routing(self, "experts")

    def forward(self, token: torch.Tensor) -> torch.Tensor:
        shares, chosen = self.router(token).softmax(-1).topk(CHOSEN)
        return token + shares @ (self.experts[chosen] @ token).tanh()


def main() -> None:
    torch.manual_seed(0)
    model = nn.Sequential(*(Mixture() for _ in range(8))).bfloat16().requires_grad_(False)
    resident = hostlink.to_device(copy.deepcopy(model))
    handle = offload(model, device_budget="16MiB")  # Half of its size.

    for token in hostlink.to_device(torch.randn(100, WIDTH).bfloat16()):
        if not torch.equal(model(token), resident(token)):
            raise SystemExit("A result differs from the resident model's.")
    print(handle.report())


if __name__ == "__main__":
    main()
