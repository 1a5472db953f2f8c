"""Sets a model beside its offloaded twin."""

import copy
import re
import threading

import pytest
from support import EMULATED, framework

import hostlink

torch = framework("torch")
if not hasattr(torch._C, "_set_storage_data_ptr_access_error_msg"):
    pytest.skip("offload needs a later PyTorch", allow_module_level=True)

from hostlink.torch import offload  # noqa: E402


def least_budget(model, **options):
    with pytest.raises(ValueError, match="least") as refusal:
        offload(model, device_budget=0, **options)
    return int(re.search(r"would do is (\d+) bytes", str(refusal.value))[1])


def size_of(model):
    return sum(each.nbytes for each in [*model.parameters(), *model.buffers()])


def twins(model, share=0.0, **options):
    """The model on the device, and a copy with `share` of the way from the least budget to all."""
    twin = copy.deepcopy(model.eval())
    least = least_budget(twin)
    handle = offload(twin, device_budget=least + int(share * (size_of(twin) - least)), **options)
    assert handle.report().streamed
    return hostlink.to_device(model), twin, handle


def same_bits(one, other):
    if not isinstance(one, torch.Tensor):
        return len(one) == len(other) and all(map(same_bits, one, other))
    one, other = (each.detach().clone().contiguous().cpu() for each in (one, other))
    alike = (one.dtype, one.shape) == (other.dtype, other.shape)
    return alike and torch.equal(*(each.view(-1).view(torch.uint8) for each in (one, other)))


def random_input(*shape, seed=0, dtype=torch.float32):
    values = torch.randn(shape, generator=torch.Generator().manual_seed(seed))
    return hostlink.to_device(values.to(dtype))


def layers(count=8, width=128, dtype=torch.float32):
    torch.manual_seed(0)
    return torch.nn.Sequential(*(torch.nn.Linear(width, width) for _ in range(count))).to(dtype)


def is_within(handle, budget):
    report = handle.report()
    return bool(report.streamed) and report.resident_bytes + report.buffer_bytes <= budget


def assert_threads_share(model, resident, calls):
    """Three threads call the model at once, each in a stream of its own."""
    results = {}

    def run(seed):
        with torch.cuda.stream(None if EMULATED else torch.cuda.Stream()):
            results[seed] = [model(random_input(4, 128, seed=seed)).cpu() for _ in range(calls)]

    threads = [threading.Thread(target=run, args=(seed,)) for seed in range(3)]
    for each in threads:
        each.start()
    for each in threads:
        each.join()
    for seed in range(3):
        assert same_bits(results[seed], [resident(random_input(4, 128, seed=seed))] * calls)
