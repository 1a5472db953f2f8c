"""The extension module. A type is an index into `dtypes`; a stream is a device and a handle."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, final

import numpy as np
from numpy.typing import NDArray

version: str
dtypes: list[tuple[str, int]]
min_host_bytes: int
exchange_bytes: int

_Progress: TypeAlias = Callable[[int, int], object] | None

@final
class View:
    """An array's description, and the object that keeps its memory alive."""

    @property
    def dtype(self) -> int: ...
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def strides(self) -> list[int]: ...
    @property
    def read_only(self) -> bool: ...
    @property
    def nbytes(self) -> int: ...
    @property
    def size(self) -> int: ...
    def reshape(self, shape: Sequence[int], /) -> View:
        """Of a new row-major array."""

    def slice(self, axis: int, start: int, stop: int, step: int, /) -> View: ...
    def select(self, axis: int, index: int, /) -> View: ...

@final
class Flight:
    """A transfer, which keeps its views alive until it ends."""

    def done(self) -> bool: ...
    def ended(self) -> bool: ...
    def wait(self) -> None: ...
    def wait_for(self, seconds: float, /) -> bool: ...
    def wait_on(self, device: int, handle: int, /) -> None: ...

@final
class DeviceMemory:
    @property
    def address(self) -> int: ...
    @property
    def device(self) -> int: ...

@final
class Pin:
    def __init__(self, view: View, /) -> None: ...
    def close(self) -> None: ...

def enter() -> None:
    """Begins a public call: raises if there is no device, and releases ended transfers."""

def emulated() -> bool: ...
def converts(source: int, destination: int, /) -> bool: ...
def loaded_type(stored: int, wanted: int, /) -> int: ...
def parse_size(text: str, name: str, /) -> int: ...
def configure(
    threads: int | None,
    pinned_limit: int | None,
    kernels: bool | None,
    gpudirect_storage: str | None,
) -> None: ...
def view_of_address(
    owner: object,
    address: int,
    dtype: int,
    shape: Sequence[int],
    strides: Sequence[int],
    swapped: bool,
    read_only: bool,
    /,
) -> View:
    """Strides are in bytes, and empty means row-major. `swapped`: not the host's byte order."""

def view_of_elements(
    owner: object, address: int, dtype: int, shape: Sequence[int], steps: Sequence[int], /
) -> View: ...
def view_like(owner: object, address: int, like: View, /) -> View:
    """A writable row-major array with the shape and type of another."""

def view_of_ndarray(array: NDArray[Any], dtype: int, swapped: bool, /) -> View: ...
def view_of_capsule(capsule: object, /) -> View: ...
def export_capsule(memory: DeviceMemory, view: View, versioned: bool, /) -> object: ...
def device_at(address: int, /) -> int:
    """The device that holds an address, or -1 for the host."""

def host_bytes(size: int, /) -> NDArray[np.uint8]: ...
def pinned_bytes(size: int, write_combined: bool, device: int | None, /) -> NDArray[np.uint8]: ...
def kind_of(view: View, /) -> str: ...
def managed_bytes(size: int, device: int, recipe: int, /) -> NDArray[np.uint8]: ...
def shared_bytes(size: int, pin: bool, /) -> NDArray[np.uint8]: ...
def open_shared(handle: str, pin: bool, /) -> NDArray[np.uint8]: ...
def find_shared(view: View, /) -> tuple[str, int]:
    """The handle of the buffer that holds an array, and the offset of its first element."""

def device_count() -> int: ...
def traits_of(device: int | None, /) -> dict[str, Any]: ...
def advise(view: View, advice: int, where: int, wanted: bool, /) -> bool: ...
def apply_recipe(view: View, recipe: int, device: int, /) -> bool: ...
def prefetch(
    where: int, view: View, device: int, handle: int, will_wait: bool, /
) -> Flight | None: ...
def view_host(view: View, device: int, /) -> tuple[DeviceMemory, bool]:
    """The memory as kernels see it, and whether atomics on it are valid."""

def drop_released() -> None:
    """Drops the references that C++ has let go of."""

def allocate_device(device: int, size: int, /) -> DeviceMemory: ...
def slab_lengths(sizes: Sequence[int], /) -> list[int]:
    """How many arrays in a row should share each allocation."""

def allocate_slab(device: int, sizes: Sequence[int], /) -> list[DeviceMemory]: ...
def pool_stats() -> dict[str, int]: ...
def trim() -> int: ...
def choose_device(device: int | None) -> int: ...
def stream_device(handle: int, /) -> int: ...
def create_stream(device: int, /) -> int:
    """A non-blocking stream that lives as long as the process."""

def wait_stream(device: int, handle: int, first_device: int, first_handle: int, /) -> None: ...
def occupy_emulated(device: int, handle: int, seconds: float, /) -> None:
    """Stands in for a long kernel on the emulated device."""

def start(
    dst: list[View], src: list[View], device: int, handle: int, will_wait: bool, /
) -> Flight | None:
    """Starts a batch, converting where types differ. None means that it is already done."""

def start_rows(
    dst: list[View],
    src: list[View],
    dst_index: View | None,
    src_index: View | None,
    axis: int,
    device: int,
    handle: int,
    will_wait: bool,
    /,
) -> Flight | None: ...
def run(
    dst: list[View],
    src: list[View],
    names: Sequence[str],
    device: int,
    handle: int,
    progress: _Progress,
    /,
) -> None:
    """Copies a batch from files, and waits for it."""

def keep_until(kept: object, device: int, handle: int, /) -> Flight:
    """Keeps an object alive until the work now in a stream is done."""

@final
class PipelineReport:
    """What a pipeline's run did, by the device's clock. Times are in seconds."""

    seconds: float
    upload_seconds: float
    compute_seconds: float
    download_seconds: float
    rows: int
    uploaded_bytes: int
    downloaded_bytes: int
    chunks: int
    chunk_rows: int
    depth: int
    device_bytes: int
    emulated: bool
    bottleneck: str
    floor_seconds: float
    overlap: float
    timeline: list[tuple[str, int, int, float, float]]
    """For each stage of each chunk: the stage, the chunk, its rows, the start and the duration."""

    def trace_json(self) -> str:
        """The timeline as Chrome trace events, which Perfetto opens."""

def run_pipeline(
    body: Callable[[int, int, int, int, int, list[tuple[DeviceMemory, int]]], None],
    views: list[View],
    uses: list[int],
    device: int,
    handle: int,
    budget: int | None,
    chunk_rows: int | None,
    halo: int,
    zero_copy: bool,
    progress: _Progress,
    /,
) -> PipelineReport: ...

@final
class TensorFile:
    @property
    def path(self) -> str: ...
    @property
    def metadata(self) -> dict[str, str]: ...
    @property
    def count(self) -> int: ...
    def find(self, name: bytes, /) -> View | None: ...
    def entry(self, name: str, /) -> View: ...
    def select_names(self, names: list[str] | None, /) -> list[str]: ...
    def match_names(self, into: dict[str, View], names: list[str] | None, /) -> list[str]:
        """The names that must be read to fill `into`; of tied arrays, only one."""

def open_any(path: bytes, direct: bool | None, /) -> TensorFile: ...
def open_tensors(path: bytes, direct: bool | None, /) -> TensorFile: ...
def open_array(path: bytes, direct: bool | None, /) -> View: ...
def does_not_fit(path: bytes, needed: int, device: int, /) -> str:
    """The message for a load that ran out of device memory, and has dropped its arrays."""

def save(
    path: bytes,
    views: dict[str, View],
    metadata: dict[str, str],
    device: int,
    handle: int,
    progress: _Progress,
    /,
) -> None: ...
def save_array(
    path: bytes, view: View, device: int, handle: int, progress: _Progress, /
) -> None: ...
def move_bytes(
    path: bytes,
    view: View,
    writing: bool,
    offset: int,
    device: int,
    handle: int,
    progress: _Progress,
    /,
) -> None: ...
