"""How a tensor lies in a .distcp file: as `torch.save` without a zip archive would write it.

That is some pickles and then the elements, with no checksum and nothing after them. So they can be
written and read where they are, and PyTorch's reader loads them with `weights_only=True`.
"""

import functools
import io
import math
import pickle
import struct

import torch
from torch.serialization import MAGIC_NUMBER, PROTOCOL_VERSION

from .._compat.serialization import Reduction, reduce_tensor

FILE_PREFIX = "hostlink-"
FILE_SUFFIX = ".distcp"
_STORAGE = object()
_PICKLE_PROTOCOL = 2
_SYSTEM = {"protocol_version": PROTOCOL_VERSION, "little_endian": True}


class _Tensor:
    def __init__(self, dtype: torch.dtype, shape: tuple[int, ...]) -> None:
        strides = torch.empty(shape, device="meta").stride()
        self._reduction = reduce_tensor(_STORAGE, dtype, shape, strides, 0)

    def __reduce__(self) -> Reduction:
        return self._reduction


@functools.lru_cache(maxsize=4096)
def header_for(dtype: torch.dtype, shape: tuple[int, ...]) -> bytes:
    size = math.prod(shape) * dtype.itemsize

    class Pickler(pickle.Pickler):
        def persistent_id(self, value: object) -> object:
            stored = "storage", torch.ByteStorage, "0", "cpu", size, None
            return stored if value is _STORAGE else None

    header = io.BytesIO()
    for each in (MAGIC_NUMBER, PROTOCOL_VERSION, _SYSTEM, _Tensor(dtype, shape), ["0"]):
        Pickler(header, _PICKLE_PROTOCOL).dump(each)
    return header.getvalue() + struct.pack("<q", size)
