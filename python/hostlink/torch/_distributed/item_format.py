"""How a tensor lies in a .distcp file: as the zip archive that `torch.save` would write.

The elements are stored whole, between a head and a tail that depend only on the type and shape. So
they can be written and read where they are. The archive states no checksum of them, as with
PyTorch's `compute_crc32` off: the footer of the .distcp file has one of the whole archive.
"""

import functools
import io
import math
import pickle
import zipfile
from typing import BinaryIO, NamedTuple

import torch

from .._compat.serialization import Reduction, reduce_tensor

FILE_PREFIX = "hostlink2-"
FIRST_FILE_PREFIX = "hostlink-"
"""That of files of the first format, which have no checksums, and pickles in place of archives."""
FILE_SUFFIX = ".distcp"
ELEMENTS = "hostlink_elements"
"""The attribute of an item's storage info that has its `Elements`, as a plain tuple."""

_STORAGE = object()
_PICKLE_PROTOCOL = 2


class Elements(NamedTuple):
    """Where a tensor's elements begin in its item, and their form, which a planner may change."""

    start: int
    dtype: torch.dtype
    shape: tuple[int, ...]


class _Tensor:
    def __init__(self, dtype: torch.dtype, shape: tuple[int, ...]) -> None:
        strides = torch.empty(shape, device="meta").stride()
        self._reduction = reduce_tensor(_STORAGE, dtype, shape, strides, 0)

    def __reduce__(self) -> Reduction:
        return self._reduction


class _Frame(io.BytesIO):
    """An archive's bytes but for one gap, which counts toward the offsets of what follows."""

    gap = 0

    def tell(self) -> int:
        return super().tell() + self.gap

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return super().seek(offset - self.gap, whence) + self.gap


@functools.lru_cache(maxsize=4096)
def frame_for(dtype: torch.dtype, shape: tuple[int, ...]) -> tuple[bytes, bytes]:
    """What comes before a tensor's elements, and what comes after."""
    size = math.prod(shape) * dtype.itemsize

    class Pickler(pickle.Pickler):
        def persistent_id(self, value: object) -> object:
            return ("storage", torch.ByteStorage, "0", "cpu", size) if value is _STORAGE else None

    pickled, frame = io.BytesIO(), _Frame()
    Pickler(pickled, _PICKLE_PROTOCOL).dump(_Tensor(dtype, shape))
    records = {"data.pkl": pickled.getvalue(), "byteorder": b"little", "version": b"3\n"}
    with zipfile.ZipFile(frame, "w") as archive:
        for name, contents in records.items():
            archive.writestr(zipfile.ZipInfo(f"archive/{name}"), contents)
        elements = zipfile.ZipInfo("archive/data/0")
        elements.header_offset, elements.CRC = frame.tell(), 0
        elements.file_size = elements.compress_size = size
        frame.write(elements.FileHeader(zip64=size > zipfile.ZIP64_LIMIT))
        head_bytes, frame.gap = frame.tell(), size
        archive.filelist.append(elements)
        archive.start_dir = frame.tell()
    return frame.getvalue()[:head_bytes], frame.getvalue()[head_bytes:]


class _FormUnpickler(pickle.Unpickler):
    """Gives a tensor's pickle as the arguments that would rebuild it, and runs nothing."""

    def find_class(self, module: str, name: str) -> object:
        found = vars(torch).get(name) if module == "torch" else None
        return found if isinstance(found, torch.dtype) else lambda *arguments: arguments

    def persistent_load(self, saved: object) -> None:
        return None


def elements_in_first_format(file: BinaryIO, offset: int) -> Elements:
    """An item there is five pickles, a length of 8 bytes, and the elements."""
    file.seek(offset)
    try:
        _, _, _, (_, _, shape, *_, dtype), _ = (_FormUnpickler(file).load() for _ in range(5))
    except (pickle.UnpicklingError, EOFError, TypeError, ValueError) as failure:
        raise ValueError(f"{file.name}: An item is damaged or cut off: {failure}") from None
    return Elements(file.tell() + 8 - offset, dtype, shape)
