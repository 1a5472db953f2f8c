"""Imports Transformers' models without starting CUDA, so that forked processes need not.

They import torchao, which would start CUDA if it saw a GPU.
"""

import importlib
import os
import sys
from contextlib import AbstractContextManager
from unittest import mock


def hidden_gpu() -> AbstractContextManager[object]:
    return mock.patch.dict(os.environ, CUDA_VISIBLE_DEVICES="")


os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"
os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"
with hidden_gpu():
    importlib.import_module("transformers.models.llama.modeling_llama")
if "bitsandbytes" in sys.modules:
    raise SystemExit("bitsandbytes was imported with the GPU hidden, and has no CUDA kernels.")
