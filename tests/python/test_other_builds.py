"""hostlink.torch with the builds and allocators of PyTorch that containers and clusters have."""

import pytest
from offload_support import torch
from support import compiled, needs_gpu, run_python

from hostlink import _core
from hostlink._arrays.torch_gpu import Gpu

JOBS = """
        from offload_support import layers, random_input, same_bits, twins
        from hostlink.torch import park
        model, twin, _ = twins(layers())
        park(model).resume()
        print(same_bits(model(random_input(2, 128)), twin(random_input(2, 128))))
"""


@pytest.mark.parametrize("version", ["2.7.0a0+7c8ec84dab.nv25.03", "2.4.0a0+git0000000"])
def test_a_prerelease_is_judged_by_what_it_can_do(version):
    program = f"""
        import torch, torch._dynamo
        torch.__version__ = torch.torch_version.TorchVersion({version!r})
    """
    assert run_python(program + JOBS) == "True\n"


def test_the_free_memory_is_known_though_the_allocator_keeps_no_figures(monkeypatch):
    def refuse(device):
        raise RuntimeError("CUDAPluggableAllocator does not yet support getDeviceStats.")

    for name in ("memory_reserved", "memory_allocated", "get_per_process_memory_fraction"):
        monkeypatch.setattr(torch.cuda, name, refuse, raising=False)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (5000, 9000))
    monkeypatch.setattr(_core, "free_bytes", lambda device: 5000)
    monkeypatch.setattr(Gpu, "has_streams", staticmethod(lambda: True))
    assert Gpu().free_bytes(0) == 5000


@needs_gpu
def test_park_and_offload_under_a_pluggable_allocator(tmp_path):
    code = """
        #include <stddef.h>
        int cuMemAlloc_v2(void**, size_t), cuMemFree_v2(void*), cuCtxSynchronize(void);
        int cuDevicePrimaryCtxRetain(void**, int), cuCtxSetCurrent(void*);
        static void enter(int device) {
          void* context;
          cuDevicePrimaryCtxRetain(&context, device);
          cuCtxSetCurrent(context);
        }
        void* take(size_t size, int device, void* stream) {
          void* memory = 0;
          enter(device);
          if (size > 0) cuMemAlloc_v2(&memory, size);
          return memory;
        }
        void give(void* memory, size_t size, int device, void* stream) {
          enter(device);
          cuCtxSynchronize();
          if (memory) cuMemFree_v2(memory);
        }
    """
    library = compiled(tmp_path, "allocator.so", code, "-shared", "-fPIC")
    program = f"""
        import ctypes, torch
        ctypes.CDLL("libcuda.so.1", ctypes.RTLD_GLOBAL).cuInit(0)
        allocator = torch.cuda.memory.CUDAPluggableAllocator({str(library)!r}, "take", "give")
        torch.cuda.memory.change_current_allocator(allocator)
    """
    assert run_python(program + JOBS) == "True\n"
