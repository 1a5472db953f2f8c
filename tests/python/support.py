"""Looks at the device, and keeps it busy, without the code under test."""

import collections
import ctypes
import functools
import gc
import inspect
import multiprocessing
import os
import runpy
import shutil
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import numpy as np
import pytest

import hostlink
from hostlink import _core

EMULATED = _core.emulated()
LEGACY = 1
ROOT = Path(__file__).parents[2]
ON_LOOPBACK = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}

needs_gpu = pytest.mark.skipif(EMULATED, reason="needs a GPU")


def framework(name):
    if name == "cupy" and EMULATED:
        pytest.skip("CuPy needs a GPU")
    return pytest.importorskip(name)


@functools.cache
def _driver_and_context():
    cuda = ctypes.CDLL("libcuda.so.1")
    context = ctypes.c_void_p()
    assert cuda.cuInit(0) == 0
    assert cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
    return cuda, context


def _cuda():
    """The driver, with the context current on this thread."""
    cuda, context = _driver_and_context()
    assert cuda.cuCtxSetCurrent(context) == 0
    return cuda


def address_of(array):
    if isinstance(array, hostlink.Array):
        return array._memory.address
    if hasattr(array, "data_ptr"):
        return array.data_ptr()
    if hasattr(array, "unsafe_buffer_pointer"):
        return array.unsafe_buffer_pointer()
    return array.data.ptr


def device_bytes(array):
    """The bytes of a contiguous device array, which must be in device memory."""
    size, address = array.nbytes, address_of(array)
    if size == 0:
        return b""
    assert _core.device_at(address) == 0
    if EMULATED:
        return ctypes.string_at(address, size)
    result = ctypes.create_string_buffer(size)
    assert _cuda().cuMemcpyDtoH_v2(result, ctypes.c_uint64(address), ctypes.c_size_t(size)) == 0
    return result.raw


def native_bytes(array):
    """What a device array with the values of a NumPy array must hold."""
    if not array.dtype.isnative:
        array = array.byteswap()
    return array.tobytes()


def new_stream():
    return _core.create_stream(0)


def occupy(stream, seconds):
    if EMULATED:
        _core.occupy_emulated(0, stream, seconds)
        return
    sleep = ctypes.cast(ctypes.CDLL(None).usleep, ctypes.c_void_p)
    microseconds = ctypes.c_void_p(int(seconds * 1e6))
    assert _cuda().cuLaunchHostFunc(ctypes.c_void_p(stream), sleep, microseconds) == 0


def copy_in_stream(dst, src, stream):
    """Copies between contiguous tensors as a framework would, and so unknown to hostlink."""
    if EMULATED:
        _core.copy_emulated(0, stream, dst.data_ptr(), src.data_ptr(), src.nbytes)
        return
    arguments = map(ctypes.c_void_p, (dst.data_ptr(), src.data_ptr(), src.nbytes, stream))
    assert _cuda().cuMemcpyAsync(*arguments) == 0


def trim_when_idle():
    """trim alone leaves the memory that the copies of earlier tests still hold."""
    _core.synchronize(0)
    hostlink.trim()


def registered_bytes():
    return hostlink.pool_stats()["registered"]


def registered_for_good():
    """The pinned bytes that stay when all garbage is gone, that of earlier tests too."""
    if torch := sys.modules.get("torch"):  # It keeps a failed backward's graph until the next one.
        torch.ones((), requires_grad=True).backward()
    gc.collect()
    trim_when_idle()
    return registered_bytes()


def random_array(shape, dtype=np.float32, seed=0):
    """Every bit pattern is as likely as any other, NaNs included."""
    dtype = np.dtype(dtype)
    size = int(np.prod(shape)) * dtype.itemsize
    raw = np.random.default_rng(seed).integers(0, 2 if dtype.kind == "b" else 256, size, np.uint8)
    return raw.view(dtype).reshape(shape)


class DeviceView:
    """Another library's device array: `view` of `base`, laid over the device's copy of `base`."""

    def __init__(self, on_device, base, view, read_only=False, stream=None):
        self.owner = on_device
        address = address_of(on_device) + view.ctypes.data - base.ctypes.data
        self.__cuda_array_interface__ = {
            "version": 3,
            "shape": view.shape,
            "typestr": view.dtype.str,
            "strides": view.strides,
            "data": (address if view.size else 0, read_only),
            "stream": stream,
        }


def interrupted(action, is_due):
    """Runs `action` with Ctrl-C at the first Python call that `is_due`, and says if one was."""
    raised = []

    def interrupt(frame, event, argument):
        code = frame.f_code
        # Python drops what a finalizer, a weak reference's callback or a closing generator raises.
        is_dropped = code.co_name == "__del__" or "weak" in code.co_filename
        is_dropped |= bool(code.co_flags & inspect.CO_GENERATOR)
        if event == "call" and not is_dropped and is_due(frame):
            raised.append(True)
            raise KeyboardInterrupt

    gc.disable()  # Libraries have callbacks that a collection runs, whose errors are dropped too.
    sys.setprofile(interrupt)
    try:
        action()
    except KeyboardInterrupt:
        assert raised
    finally:
        sys.setprofile(None)
        gc.enable()
    return bool(raised)


def each_interrupt(action):
    """Runs `action` again and again, and yields after each interrupt.

    Every line that calls a Python function is interrupted there twice: the first time that it makes
    the call in a run, and the third.
    """
    tried, counts = set(), collections.Counter()

    def is_due(frame):
        site = frame.f_code, frame.f_back.f_code, frame.f_back.f_lineno
        counts[site] += 1
        if counts[site] not in (1, 3) or (site, counts[site]) in tried:
            return False
        tried.add((site, counts[site]))
        return True

    while interrupted(action, is_due):
        counts.clear()
        yield
    assert len(tried) > 20


def run_python(code, **variables):
    """Runs a program of its own, which must end well and say nothing on stderr."""
    path = os.pathsep.join([str(Path(__file__).parent), os.environ.get("PYTHONPATH", "")])
    result = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)],
        env={**os.environ, "PYTHONPATH": path, **variables},
        capture_output=True,
        text=True,
        timeout=240,
    )
    assert (result.returncode, result.stderr) == (0, ""), result.stderr
    return result.stdout


def _run_rank(log, arguments):
    os.environ.update(ON_LOOPBACK)
    with open(log, "w") as output:
        for descriptor in (1, 2):
            os.dup2(output.fileno(), descriptor)
    sys.argv = arguments
    runpy.run_path(arguments[0], run_name="__main__")


def run_ranks(script, job, ranks, folder):
    """Runs a script that is beside this one as several ranks, each of which must pass."""
    # Importing PyTorch takes most of a rank's time, and on a GPU it may start CUDA.
    context = multiprocessing.get_context("forkserver" if EMULATED else "spawn")
    if EMULATED:
        context.set_forkserver_preload(
            ["torch._dynamo", "torch.distributed.checkpoint", "torch.distributed.fsdp"]
        )
    with tempfile.TemporaryDirectory() as logs:
        started = {}
        for rank in map(str, range(ranks)):
            arguments = [str(Path(__file__).with_name(script)), job, rank, str(ranks), str(folder)]
            log = Path(logs, rank)
            started[log] = context.Process(target=_run_rank, args=(log, arguments))
            started[log].start()
        try:
            for each in started.values():
                each.join(200)
        finally:
            for each in started.values():
                each.kill()
        outputs = [log.read_text() for log in started]
    assert all("passed" in each.splitlines() for each in outputs), "\n".join(outputs)


def scripted(model):
    import torch

    if not hasattr(torch.jit, "script"):
        pytest.skip("this PyTorch has no TorchScript")
    return torch.jit.script(model)


def is_on_device(tensor):
    """Of a PyTorch tensor that is not empty."""
    return _core.device_at(tensor.untyped_storage().data_ptr()) == 0


def compiled(folder, name, code, *flags):
    """A program or a library, from C."""
    if not shutil.which("gcc"):
        pytest.skip("needs gcc")
    command = ["gcc", "-x", "c", "-", "-x", "none", "-o", folder / name, *flags]
    subprocess.run(command, input=code.encode(), check=True)
    return folder / name


def aligned(model):
    """A library leaves CPU weights unaligned in their file's map, where sums round differently."""
    for each in model.parameters():
        each.data = each.data.clone()
    return model


def tensors_of(model):
    """Its parameters and buffers, under every name that they have."""
    named = dict(model.named_parameters(remove_duplicate=False))
    return named | dict(model.named_buffers(remove_duplicate=False))
