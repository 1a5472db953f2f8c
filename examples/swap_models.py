"""Two models take turns on one GPU, which only ever holds the weights of one."""

import time

import torch
from torch import nn

from hostlink.torch import park

WIDTH, LAYERS = 4096, 32


def new_model(seed: int) -> nn.Module:
    torch.manual_seed(seed)
    options = {"device": "cuda", "dtype": torch.bfloat16}
    layers = [
        (nn.Linear(WIDTH, WIDTH, **options), nn.RMSNorm(WIDTH, **options)) for _ in range(LAYERS)
    ]
    return nn.Sequential(*(each for layer in layers for each in layer))


@torch.no_grad()
def main() -> None:
    request = torch.randn(16, WIDTH, device="cuda", dtype=torch.bfloat16)
    models, parked, answers = {}, {}, {}
    for seed, name in enumerate(["first", "second"]):
        models[name] = new_model(seed)
        answers[name] = models[name](request)
        parked[name] = park(models[name], unchanged=True)  # The host keeps its copy.

    for name in ["first", "second"] * 2:
        start = time.perf_counter()
        parked[name].resume()
        resumed = time.perf_counter() - start
        if not torch.equal(models[name](request), answers[name]):
            raise SystemExit("A model came back changed.")
        in_use = torch.cuda.memory_allocated()
        parked[name] = park(models[name], unchanged=True)  # Nothing moves.
        print(
            f"{name}: resumed in {resumed * 1e3:.0f} ms, identical; {in_use / 1e9:.2f} GB on the "
            f"GPU, then {torch.cuda.memory_allocated() / 1e9:.2f}"
        )


if __name__ == "__main__":
    main()
