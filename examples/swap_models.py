"""Two models in CUDA graphs take turns on one GPU, which only ever holds the memory of one."""

import time

import torch
from torch import nn

from hostlink.torch import park, stable_memory

WIDTH, LAYERS = 4096, 32


class Served:
    """A model with its captured step, which reads `request` and writes `answer`."""

    def __init__(self, seed: int, request: torch.Tensor) -> None:
        torch.manual_seed(seed)
        options = {"device": "cuda", "dtype": torch.bfloat16}
        with stable_memory():  # The weights and the graph's own pool keep their addresses.
            self.model = nn.Sequential()
            for _ in range(LAYERS):
                self.model += nn.Sequential(
                    nn.Linear(WIDTH, WIDTH, **options), nn.RMSNorm(WIDTH, **options)
                )
            self.expected = self.model(request).cpu()
            self.graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(self.graph):
                self.answer = self.model(request)
        self.parked = park(self.model, unchanged=True)  # The host keeps its copy.


@torch.no_grad()
def main() -> None:
    request = torch.randn(16, WIDTH, device="cuda", dtype=torch.bfloat16)
    served = {name: Served(seed, request) for seed, name in enumerate(["first", "second"])}
    for name in ["first", "second"] * 2:
        active, start = served[name], time.perf_counter()
        active.parked.resume()
        resumed = time.perf_counter() - start
        active.graph.replay()
        if not torch.equal(active.answer.cpu(), active.expected):
            raise SystemExit("A model came back changed.")
        active.parked = park(active.model, unchanged=True)  # No weight moves.
        print(f"{name}: resumed in {resumed * 1e3:.0f} ms, identical.\n{active.parked.report()}")


if __name__ == "__main__":
    main()
