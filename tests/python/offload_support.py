"""Sets a model beside its offloaded twin."""

import copy
import ctypes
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
    taken = report.resident_bytes + report.buffer_bytes + report.cache_bytes
    return bool(report.streamed) and taken <= budget


def settled_report(handle):
    """The report once the device has done its work so far."""
    hostlink._core.synchronize(0)
    return handle.report()


def bytes_moved_by(handle, action):
    """The action's result, and how many bytes came from the host for it."""
    before = settled_report(handle).moved_bytes
    result = action()
    return result, settled_report(handle).moved_bytes - before


def raw_copy(destination, source, size):
    """A kernel that knows only addresses."""
    if EMULATED:
        ctypes.memmove(destination, source, size)
        return
    copy_async = ctypes.CDLL("libcuda.so.1").cuMemcpyAsync
    words = destination, source, size, torch.cuda.current_stream().cuda_stream
    assert copy_async(*map(ctypes.c_uint64, words)) == 0


def read_at(address, like):
    result = torch.empty(like.shape, dtype=like.dtype, device=like.device)
    raw_copy(result.data_ptr(), address, result.nbytes)
    return result


def generated(model, tokens, count=6):
    options = {"max_new_tokens": count, "min_new_tokens": count, "do_sample": False}
    options |= {"output_logits": True, "return_dict_in_generate": True, "pad_token_id": 0}
    tokens = tokens.to(model.device)
    result = model.generate(tokens, attention_mask=torch.ones_like(tokens), **options)
    return [result.sequences, *result.logits]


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
