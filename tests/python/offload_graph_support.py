"""Graphs of an offloaded model on either device. The emulated one captures copies and no more."""

import contextlib
from unittest import mock

from offload_support import torch
from support import EMULATED, LEGACY

import hostlink
from hostlink import _core
from hostlink._arrays import torch_graphs
from hostlink._arrays.torch_gpu import GPU
from hostlink._arrays.torch_tensors import describe


class CopiesGraph:
    """Stands in for PyTorch's where there is no GPU."""

    def capture_begin(self, pool=None):
        self._end = _core.begin_emulated_capture()

    def capture_end(self):
        self._launch = self._end()

    def pool(self):
        return id(self), 0

    def replay(self):
        self._launch()


torch_graphs.watch(CopiesGraph, (CopiesGraph, "replay"))


@contextlib.contextmanager
def capturing():
    if not EMULATED:
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            yield graph
        return
    graph = CopiesGraph()
    with mock.patch.multiple(GPU, is_capturing=lambda: True, before_kernels=lambda stream: None):
        graph.capture_begin()
        try:
            yield graph
        finally:
            graph.capture_end()


class Shown(torch.nn.Linear):
    """`show` is a kernel that copies the weight to `result`, and `rows` a view that it returns."""

    def forward(self, x=None, *, show=None, rows=None):
        if show is not None:
            source = _core.view_like(self, self.weight.data_ptr(), describe(show))
            stream = 0, GPU.stream_handle(0) or LEGACY
            _core.copy_async([describe(show)], [source], *stream)
        return super().forward(x) if x is not None else self.weight[:rows]


def places_for(model):
    return [hostlink.to_device(torch.zeros(each.weight.shape)) for each in model]


def show(model, order, places):
    for at in order:
        model[at](show=places[at])
