"""The extension module. A type is an index into `dtypes`; a stream is a device and a handle."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeAlias, TypeVar, final

import numpy as np
from numpy.typing import NDArray

version: str
dtypes: list[tuple[str, int]]
min_host_bytes: int
exchange_bytes: int
module_batch_bytes: int
background_free_bytes: int
recycled_blocks: int
budget_percent: int
offload_batch_bytes: int
streamed_alignment: int
requests_for_whole_row: int
prefetched_expert_bytes: int
spill_window_bytes: int
piece_bytes: int

_Result = TypeVar("_Result")
_Progress: TypeAlias = Callable[[int, int], object] | None
_Written: TypeAlias = Callable[[Transfer | None], object]
"""Hears, unless the call is refused, that it has written, and of any transfer that still does."""
_Read: TypeAlias = Callable[[list[View], list[View], list[str]], object] | None
"""Fills a load's destinations from their entries, in place of the library."""

class _Results(Protocol):
    """Makes the arrays of a load."""

    def allocate(self, forms: list[View], /) -> list[View] | None: ...
    def release(self) -> tuple[int, str] | None: ...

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
    def address(self) -> int: ...
    @property
    def file_id(self) -> int:
        """Tells apart the files and stored values that `address` may be in. 0 is memory."""

    @property
    def is_row_major(self) -> bool: ...
    @property
    def swapped(self) -> bool: ...
    @property
    def read_only(self) -> bool: ...
    @property
    def nbytes(self) -> int: ...
    @property
    def size(self) -> int: ...
    def slice(self, axis: int, start: int, stop: int, step: int, /) -> View: ...
    def select(self, axis: int, index: int, /) -> View: ...

@final
class Transfer:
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

def view_of_tensor(tensor: object, dtype: int, /) -> View | None:
    """Of a PyTorch tensor. None unless its storage holds all of its elements."""

def view_of_new_tensor(tensor: object, like: View, /) -> View: ...
def view_like(owner: object, address: int, like: View, /) -> View:
    """A writable row-major array with the shape and type of another."""

def view_beside(
    other: View, address: int, dtype: int, shape: Sequence[int], strides: Sequence[int], /
) -> View:
    """Other elements of the memory, file or stored values that a view is in, unchecked."""

def view_of_ndarray(array: NDArray[Any], dtype: int, swapped: bool, /) -> View: ...
def view_of_capsule(capsule: object, /) -> View: ...
def export_capsule(memory: DeviceMemory, view: View, versioned: bool, /) -> object: ...
def device_at(address: int, /) -> int:
    """The device that holds an address, or -1 for the host."""

def host_bytes(size: int, /) -> NDArray[np.uint8]: ...
def prefer_huge_pages(address: int, size: int, /) -> None: ...
def discard_pages(address: int, size: int, /) -> None:
    """Gives the system the whole pages of pageable memory that is about to be freed."""

def recycled_host_bound() -> int: ...
def pinned_bytes(size: int, write_combined: bool, device: int | None, /) -> NDArray[np.uint8]: ...
def kind_of(view: View, /) -> str: ...
def managed_bytes(size: int, device: int, recipe: int, /) -> NDArray[np.uint8]: ...
def shared_bytes(size: int, pin: bool, /) -> NDArray[np.uint8]: ...
def open_shared(handle: str, pin: bool, /) -> NDArray[np.uint8]: ...
def find_shared(view: View, /) -> tuple[str, int]:
    """The handle of the buffer that holds an array, and the offset of its first element."""

def device_count() -> int: ...
def traits_of(device: int | None, /) -> dict[str, Any]: ...
def advise(view: View, advice: int, where: int, /) -> bool: ...
def remove_advice(view: View, advice: int, where: int, /) -> bool: ...
def apply_recipe(view: View, recipe: int, device: int, /) -> bool: ...
def prefetch_to(where: int, view: View, device: int, handle: int, /) -> None: ...
def prefetch_to_async(where: int, view: View, device: int, handle: int, /) -> Transfer: ...
def view_host(view: View, device: int, /) -> tuple[DeviceMemory, bool]:
    """The memory as kernels see it, and whether atomics on it are valid."""

def guard_storages(kind: type, methods: dict[str, Callable[..., object]], /) -> None:
    """Gives each such storage that a call leaves under a copy these methods in place of its own.

    A method's first argument is a weak reference to the storage.
    """

def wait_for_copies(address: int, size: int, /) -> None: ...
def emulated_allocator(device: int, /) -> int:
    """The address of a `c10::Allocator` of the emulated device's memory."""

def begin_emulated_capture() -> Callable[[], Callable[[], None]]:
    """In the legacy stream. Calling the result ends it, and gives what launches the graph."""

def make_emulated_stable(device: int, stable: bool, /) -> None:
    """Has that allocator give stable memory, or ordinary memory again."""

stable_allocator: tuple[int, int]
"""The addresses of the C functions that allocate and free stable memory for PyTorch."""

def require_stable_memory(device: int, /) -> None: ...
def is_stable(address: int, /) -> bool: ...
def stable_ranges(device: int, /) -> list[tuple[int, int, list[tuple[int, int]]]]:
    """The start and the end of each, and of each of its runs that is mapped."""

def map_stable(start: int, end: int, /) -> None:
    """Maps every piece that has any of those addresses."""

def unmap_stable(parts: list[tuple[int, int]], /) -> None:
    """Waits for the device, and unmaps the pieces that lie wholly in a part."""

def note_capture(begins: bool, /) -> None:
    """While a capture is known, hostlink waits for a device in a way that leaves it valid."""

def captured_addresses(device: int, handle: int, /) -> list[int] | None:
    """In order, whatever may be an address in the stream's capture. None if that is unknown."""

def beside_captures(device: int, action: Callable[[], _Result], /) -> _Result:
    """Runs `action` with the device current, and so that no other thread's capture forbids it."""

def drop_released() -> None:
    """Drops the references that C++ has let go of."""

def allocate_device(device: int, size: int, /) -> DeviceMemory: ...
def allocate_slab(device: int, forms: list[View], /) -> list[DeviceMemory]: ...
def free_bytes(device: int, /) -> int: ...
def pool_stats() -> dict[str, int]: ...
def trim() -> int: ...
def trim_host() -> int:
    """Frees the library's recycled host memory, and waits for nothing."""

def trim_device() -> None:
    """The part of `trim` that gives device memory back."""

def choose_device(device: int | None) -> int: ...
def stream_device(handle: int, /) -> int: ...
def create_stream(device: int, /) -> int:
    """A non-blocking stream that lives as long as the process."""

def wait_stream(device: int, handle: int, first_device: int, first_handle: int, /) -> None: ...
def synchronize(device: int, /) -> None:
    """Waits for every stream of the device."""

def occupy_emulated(device: int, handle: int, seconds: float, /) -> None:
    """Stands in for a long kernel on the emulated device."""

def copy_emulated(device: int, handle: int, dst: int, src: int, size: int, /) -> None: ...
def disturb_emulated(rate: float, repeat_rate: float, max_delay_us: int, seed: int, /) -> None:
    """Has the emulated device refuse and delay work, as its `emulation` in C++ describes."""

def copy(
    dst: list[View],
    src: list[View],
    device: int,
    handle: int,
    /,
    convert: bool = True,
    written: _Written | None = None,
    progress: _Progress = None,
) -> None: ...
def copy_one(dst: View, src: View, device: int, handle: int, /) -> None: ...
def copy_to_tensor(tensor: object, src: View, device: int, handle: int, /) -> None:
    """Fills a new tensor that `torch.empty_like` made from the tensor that `src` describes."""

def copy_async(
    dst: list[View],
    src: list[View],
    device: int,
    handle: int,
    /,
    convert: bool = True,
    written: _Written | None = None,
    progress: _Progress = None,
) -> Transfer: ...
def copy_rows(
    dst: list[View],
    src: list[View],
    dst_index: View | None,
    src_index: View | None,
    axis: int,
    device: int,
    handle: int,
    convert: bool,
    written: _Written,
    /,
) -> None: ...
def copy_rows_async(
    dst: list[View],
    src: list[View],
    dst_index: View | None,
    src_index: View | None,
    axis: int,
    device: int,
    handle: int,
    convert: bool,
    written: _Written,
    /,
) -> Transfer: ...
def gather(
    tables: list[View],
    index: View,
    axis: int,
    dtype: int | None,
    device: int,
    handle: int,
    allocate: Callable[[list[View]], list[View]],
    /,
) -> None: ...
def keep_until(kept: object, device: int, handle: int, /) -> Transfer:
    """Keeps an object alive until the work now in a stream is done."""

@final
class Stash:
    def __init__(
        self, views: list[View], memory: int, pack: bool, device: int, handle: int, /
    ) -> None: ...
    @property
    def held_bytes(self) -> int: ...
    @property
    def pinned(self) -> bool: ...
    def form(self, index: int, /) -> View: ...

@final
class RestorePlan:
    """A checked restore, which keeps its stash and its views alive."""

    def __init__(
        self, stash: Stash, into: list[View], indices: list[int], device: int, handle: int, /
    ) -> None: ...
    def run(self, device: int, handle: int, written: _Written | None, /) -> None: ...
    def run_async(self, device: int, handle: int, written: _Written | None, /) -> Transfer: ...

@final
class StoredArray:
    """An array in the store. The constructor takes a file's entry, and reads nothing."""

    def __init__(self, entry: View, memory: int, pack: bool, /) -> None: ...
    @property
    def form(self) -> View: ...
    def values(self) -> View:
        """The current values, which later overwrites leave as they are."""

    def clone(self) -> StoredArray: ...
    def overwrite(self, source: View, device: int, handle: int, /) -> None: ...

class PageReserve:
    """New host memory for `store`, which other threads fault in until the first is taken."""

    def __init__(self) -> None: ...
    def fill(self, nbytes: int, device: int, /) -> None: ...
    def close(self) -> None: ...

def store(
    views: list[View],
    memory: int,
    pack: bool,
    device: int,
    handle: int,
    reserve: PageReserve | None = None,
    /,
) -> list[StoredArray]: ...
def store_for_updates(
    views: list[View], memory: int, pack: bool, device: int, handle: int, /
) -> list[StoredArray]: ...
def store_zeros(like: View, /) -> StoredArray:
    """An array of zeros, which takes no memory."""

def joined_entries(entries: list[View], rows: int, /) -> View | None:
    """The bytes of files' entries side by side, each taken as so many rows. Nothing is read."""

def update(
    arrays: list[StoredArray],
    views: list[View],
    meanwhile: Callable[[], object],
    memory: int,
    pack: bool,
    device: int,
    handle: int,
    /,
) -> int:
    """Stores the views whose checksums differ from their arrays'. Returns the size of those.

    `meanwhile` is called while the bytes move, if a thread can be started for them.
    """

def note_checksums(
    arrays: list[StoredArray], views: list[View], device: int, handle: int, /
) -> None:
    """Gives each array that has no checksum that of its view, which has the same values."""

def read_as_allocated(
    arrays: list[StoredArray],
    allocate: Callable[[list[View]], list[View]],
    device: int,
    handle: int,
    /,
) -> Transfer:
    """Asks for the arrays' device memory in order, a batch at a time, while earlier ones move."""

def usage_of(arrays: list[StoredArray], /) -> tuple[int, int]:
    """The host memory that the arrays keep, and how much of that is pinned."""

def available_memory() -> int: ...
def plan_residency(group_bytes: list[int], budget: int, /) -> tuple[list[bool], int]:
    """Whether each group is resident, and the size of the buffer."""

class Leases:
    """Groups' turns on the device, which all end with the `with` statement."""

    def __enter__(self) -> Leases: ...
    def __exit__(self, *exception: object) -> None: ...
    def acquire(
        self, source: Streamer | CapturedStep, group: int, index: int, device: int, handle: int, /
    ) -> int | None:
        """The address of one of a group's arrays. None if other leases leave no room."""

    def lend(
        self, source: Streamer | CapturedStep, nbytes: int, device: int, handle: int, /
    ) -> int | None:
        """The address of room in the buffer, which may be written. None if there is none."""

    def hold_for_launch(self, cache: RowCache, device: int, handle: int, /) -> None: ...
    def acquire_for_launch(self, step: CapturedStep, device: int, handle: int, /) -> bool:
        """False while other leases hold some of the buffer."""

@final
class CallScope(Leases):
    """One call of a module. A thread's scopes nest."""

    def __enter__(self) -> CallScope: ...
    @property
    def exposed(self) -> dict[Any, Any]:
        """It is emptied when the scope ends."""

    def patch(self, owner: object, address: int, replacement: bytes, /) -> None:
        """Overwrites memory that `owner` keeps alive, until the scope ends."""

def innermost_scope() -> CallScope | None: ...
def exposure_of(key: object, /) -> Any:
    """What the `exposed` of one of the thread's scopes has for the key, or None."""

def add_checksum(elements: View, total: View, device: int, handle: int, /) -> bool:
    """Enqueues adding a checksum to 8 bytes on the device. False if it runs no kernels."""

@final
class CapturedStep:
    def __init__(self, streamer: Streamer, /) -> None: ...
    def is_current(self) -> bool: ...

@final
class Spiller:
    def __init__(
        self, window_bytes: int, least_arrays: int, memory: int, device: int, /
    ) -> None: ...
    def spill(self, source: View, device: int, handle: int, /) -> StoredArray: ...
    def overwrite(self, stored: StoredArray, source: View, device: int, handle: int, /) -> None: ...
    def fetch(
        self,
        arrays: list[StoredArray],
        later: list[StoredArray],
        allocate: Callable[[list[View]], list[View] | None],
        device: int,
        handle: int,
        /,
    ) -> list[DeviceMemory]:
        """Each result keeps what `allocate` gave for it, which is None if there is no room."""

    def forget(self, stored: StoredArray, /) -> None: ...
    def wait(self) -> None: ...

@final
class RowCache:
    """Each array comes with its number of rows, and whether the cache keeps them."""

    def __init__(
        self,
        arrays: list[tuple[StoredArray, int, bool]],
        capacity: int,
        allocate: Callable[[list[View]], list[View]],
        device: int,
        handle: int,
        /,
    ) -> None: ...
    def fetch(
        self,
        array: int,
        indices: View,
        address: int,
        keep_places: bool,
        count_from_end: bool,
        skip_out_of_range: bool,
        device: int,
        handle: int,
        /,
    ) -> None: ...
    def fetch_range(
        self, array: int, first_row: int, count: int, address: int, device: int, handle: int, /
    ) -> None: ...
    def prefetch(
        self, array: int, likely: View, most_rows: int, device: int, handle: int, /
    ) -> None: ...
    def join(self, device: int, handle: int, /) -> None: ...
    def refresh(self) -> None: ...
    def report(self) -> tuple[int, int, int]:
        """The members of `row_cache_report`."""

    def hit_rate_with(self, capacity: int, /) -> float: ...

@final
class Streamer:
    """Streams every group through the given buffer. An `int` is an array of the cache."""

    def __init__(
        self,
        groups: list[list[StoredArray | int]],
        cache: RowCache | None,
        buffer: View,
        device: int,
        handle: int,
        /,
    ) -> None: ...
    def report(self) -> tuple[int, int, float, int]:
        """The members of `streamer_report`."""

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
    written: _Written,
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
    def names(self) -> list[str]: ...
    def passed_over(self) -> list[tuple[str, str, str]]:
        """The file, tensor and cause of each `tensor_file::omission`."""

def open_any(path: bytes, direct: bool | None, variant: str, /) -> TensorFile: ...
def open_tensors(
    path: bytes, direct: bool | None, variant: str, dtype: int | None, /
) -> TensorFile: ...
def open_array(path: bytes, direct: bool | None, dtype: int | None, /) -> View: ...
def open_torch_records(path: bytes, /) -> TensorFile | None:
    """None for a file that is a bare pickle, as they were before PyTorch 1.6."""

def load_new(
    source: TensorFile | View,
    names: list[str] | None,
    dtype: int | None,
    device: int,
    handle: int,
    progress: _Progress,
    results: _Results,
    read: _Read,
    meanwhile: Callable[[list[str]], object] | None,
    /,
) -> list[str]:
    """Returns the names in the order in which their arrays were allocated.

    `meanwhile` may be called with those names, once every array exists and while they are filled.
    Device -1 is the host, which needs no GPU.
    """

def load_into(
    into: dict[str, View],
    file: TensorFile,
    names: list[str] | None,
    convert: bool,
    device: int,
    handle: int,
    progress: _Progress,
    written: _Written,
    read: _Read,
    /,
) -> None: ...

@final
class Saving:
    @property
    def snapshot(self) -> Transfer: ...
    def wait_for(self, seconds: float, /) -> bool: ...

def save(
    path: bytes,
    views: dict[str, View],
    metadata: dict[str, str],
    shard_size: int | None,
    device_budget: int | None,
    device: int,
    handle: int,
    every_stream: bool,
    progress: _Progress,
    /,
) -> Saving | None:
    """With a `device_budget` it runs in the background, as does `save_checkpoint`."""

@final
class CheckpointManager:
    def __init__(self, folder: bytes, keep: int | None, /) -> None: ...
    def steps(self) -> list[int]: ...
    def latest(self) -> int: ...
    def folder_of(self, step: int, /) -> str: ...
    def keep_for_good(self, step: int, /) -> None: ...
    def require_whole(self, step: int, /) -> None: ...

def save_checkpoint(
    place: bytes | tuple[CheckpointManager, int, bool],
    views: dict[str, View],
    state: str,
    shard_size: int | None,
    device_budget: int | None,
    device: int,
    handle: int,
    every_stream: bool,
    progress: _Progress,
    /,
) -> Saving | None: ...
def open_checkpoint(folder: bytes, /) -> tuple[dict[str, View], str, str]:
    """The entries, the state, and what tells this save from the folder's others."""

def finish_saving() -> bool:
    """Waits for the last background save. If that failed unnoticed, it prints the cause, has the
    process exit with 1, and returns False."""

def overlap_groups(views: list[View], /) -> list[list[int]]:
    """The indices of the views that share bytes, directly or by way of others."""

def open_bytes(path: bytes, has_footer: bool, /) -> View: ...
def check_with_footer(path: bytes, contents: bytes, /) -> bool:
    """Raises if the contents do not match their footer's checksums. False if they have none."""

def file_of(path: bytes, entries: dict[str, View], /) -> TensorFile:
    """Entries of any files as those of one, which errors call `path`."""

def read_on_host(dst: list[View], src: list[View], /) -> None:
    """Reads entries into host memory in no stream's order, and converts. It needs no GPU."""

def same_in_files(a: View, b: View, /) -> bool:
    """Whether two whole entries have the same form and bytes. It reads both."""

def inflate(entry: View, /) -> None:
    """Shows that a deflated entry has the bytes that it states. Others need nothing."""

def entry_within(
    whole: View, offset: int, dtype: int, shape: Sequence[int], strides: Sequence[int], /
) -> View: ...

@final
class FolderUpdate:
    """Holds a folder's lock. Dropping it removes the old files if it committed, or the new."""

    def __init__(
        self, folder: bytes, commit_name: str, own_prefix: str, in_background: bool, /
    ) -> None: ...
    def commit(self, contents: bytes, created: list[str], ending: str, /) -> None:
        """The old files with that ending are retired."""

def usual_shard_size(total_bytes: int, /) -> int: ...
def write_files(
    folder: bytes,
    files: dict[str, list[tuple[str, int, list[View]]]],
    in_background: bool,
    device: int,
    handle: int,
    /,
) -> None:
    """Writes new files of items, each with a name, an offset, some arrays and a checksum."""

@final
class Snapshot:
    @property
    def taking(self) -> Transfer: ...
    def release(self) -> None:
        """Lets the next snapshot overwrite this one."""

def take_snapshot(
    views: list[View], device: int, handle: int, /
) -> tuple[Snapshot, NDArray[np.uint8], list[int]]:
    """The snapshot of views that are not empty, its memory, and the place of each in that."""

def fence_devices(devices: set[int], /) -> None:
    """Has all later work on the devices, in any stream, wait for all that they have now."""

def save_array(
    path: bytes, view: View, device: int, handle: int, every_stream: bool, progress: _Progress, /
) -> None: ...
def move_bytes(
    path: bytes,
    view: View,
    offset: int,
    device: int,
    handle: int,
    progress: _Progress,
    written: _Written | None,
    /,
) -> None:
    """Reads into the view if there is a `written` to hear of that, and otherwise writes it."""
