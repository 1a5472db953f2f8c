// Every tuned constant, with what it trades.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>

namespace hostlink::detail {

inline constexpr std::size_t KiB = 1024;
inline constexpr std::size_t MiB = 1024 * KiB;
inline constexpr std::size_t GiB = 1024 * MiB;
inline constexpr std::size_t huge_page_bytes = 2 * MiB;

namespace tuning {

// Lanes

/// Streams that can stage at once on one device, against pinned memory.
inline constexpr std::size_t lanes_per_device = 8;
/// A lane's pinned memory, counters included: slack for a stalled worker, against footprint.
inline constexpr std::size_t lane_bytes = 32 * MiB;
/// Below this a lane spends its time on counters, and copying without one is as fast.
inline constexpr std::size_t min_lane_bytes = 64 * KiB;
/// Lanes together may take one part in this many of the pinned limit; the rest is the caller's.
inline constexpr std::size_t staging_share = 4;
/// After the system refuses to pin a lane: time lost on trying again, against slow copies.
inline constexpr std::chrono::seconds lane_retry_period{1};

// Slots and pieces

/// The link time that one slot's counters cost, in bytes. Small slots start the link sooner and
/// pay this more often; the best size is the geometric mean of this and the copy's size.
inline constexpr std::size_t slot_overhead_bytes = 512 * KiB;
/// A smaller slot gains less in overlap than its three stream operations cost to enqueue.
inline constexpr std::size_t min_slot_bytes = 512 * KiB;
/// Fewer slots make larger ones, which enqueue faster but leave one side idle more often.
inline constexpr std::size_t min_slots = 4;
/// Enough that the smallest slots go round the whole ring.
inline constexpr std::size_t max_slots = lane_bytes / min_slot_bytes;
/// A worker's share of a slot: small pieces spread a slot over all workers, large ones cost fewer
/// claims and prefetch better.
inline constexpr std::size_t pieces_per_slot = 24;
inline constexpr std::size_t min_piece_bytes = 32 * KiB;
inline constexpr std::size_t max_piece_bytes = 256 * KiB;

// Routes

/// Up to these sizes a blocking pageable copy is faster through the driver than through a lane.
inline constexpr std::size_t driver_upload_bytes = 256 * KiB;
inline constexpr std::size_t driver_download_bytes = 256 * KiB;
/// Up to this size the calling thread packs or converts a blocking copy alone, with no lane.
inline constexpr std::size_t inline_packed_bytes = 64 * KiB;
/// Up to this size a blocking host-to-host copy is faster on the calling thread alone.
inline constexpr std::size_t inline_host_bytes = 256 * KiB;
/// The device reads the shared cache fastest, memory next, and a core's own cache slowest. An
/// upload from this size on runs long enough for the ring to settle in the shared cache; a smaller
/// one is stored to memory.
inline constexpr std::size_t cached_upload_bytes = 256 * MiB;
/// A core copies half as fast again with streaming stores, but the device then reads memory, which
/// is slower than the link. With fewer workers than this, the cores are the limit.
inline constexpr int caching_workers = 7;
/// From this size, and with this many workers, they may push what they write to the shared cache.
/// With fewer, the time that it takes them is more than the device gains.
inline constexpr std::size_t demoted_upload_bytes = 2 * MiB;
inline constexpr int demoting_workers = 12;
/// Until uploads have been timed, they do so from this size to `cached_upload_bytes`.
inline constexpr std::size_t usually_demoted_bytes = 16 * MiB;
/// Each kind of store is first tried this often, and the slower one again once in `trial_period`
/// uploads: a right choice, against time lost on the wrong one. The latest few of each are
/// compared.
inline constexpr std::size_t first_trials = 2;
inline constexpr std::size_t trial_period = 32;
inline constexpr std::size_t compared_uploads = 4;
/// The end of any upload is stored to memory too, since nothing would push it out of the cores.
inline constexpr std::size_t streamed_tail_bytes = 24 * MiB;
/// From this size a host destination would not stay in the cache, so stores bypass it.
inline constexpr std::size_t streaming_store_bytes = 4 * MiB;
/// The heap buffer used when nothing can be pinned: fewer waits, against cache misses.
inline constexpr std::size_t bounce_bytes = 4 * MiB;
/// Up to this size a copy is over too soon for it to matter that Ctrl-C cannot interrupt it.
inline constexpr std::size_t uninterruptible_bytes = 1 * MiB;
/// A large copy that is left to the driver goes in parts of this size: how soon Ctrl-C is noticed,
/// against a pause of the link for each.
inline constexpr std::size_t checked_driver_bytes = 256 * MiB;
/// From this size a destination is asked whether it is new memory: a system call, against workers
/// that all fault on one huge page, and each clear it.
inline constexpr std::size_t min_untouched_bytes = huge_page_bytes;
/// The threads that fault pages in beside a download: faults at once, against CPUs for its workers.
inline constexpr std::size_t page_faulters = 10;
/// A worker's nap until another thread has faulted its page in: wake-ups, against a late start.
inline constexpr std::chrono::microseconds page_nap{100};

// Scattered and strided ends

/// From this size a block keeps the copy engine busy for as long as it takes to start the next.
inline constexpr std::size_t engine_run_bytes = 1 * MiB;
/// From this size the rows of one two-dimensional copy keep the copy engine busy.
inline constexpr std::size_t pitched_run_bytes = 64;
/// With shorter runs or narrower words in pinned memory, the host packs faster than a kernel reads.
inline constexpr std::size_t mover_min_run_bytes = 64;
inline constexpr std::size_t mover_min_word_bytes = 8;
/// The most blocks of threads that a kernel takes: enough to fill the link, against the SMs that
/// the application loses. Narrow or converted elements take more instructions for each byte.
inline constexpr std::size_t mover_blocks = 16;
inline constexpr std::size_t mover_blocks_for_elements = 32;
inline constexpr std::size_t mover_blocks_on_device = 1024;
/// Fewer small blocks than this cost less as calls of the copy engine than as a kernel.
inline constexpr std::size_t min_listed_blocks = 16;
inline constexpr std::size_t min_batched_blocks = 4;
/// A list is enqueued at this length: fewer launches, against starting the link sooner.
inline constexpr std::size_t blocks_in_list = 4096;
/// The most that one warp moves: evenly shared work, against the length of the list.
inline constexpr std::size_t listed_block_bytes = 8 * KiB;
/// A smaller part with runs at least this long joins a list, and saves a launch of its own.
inline constexpr std::size_t listed_part_bytes = 512 * KiB;
inline constexpr std::size_t listed_run_bytes = 2 * KiB;
/// From this size a kernel transposes: the host's time, against a launch.
inline constexpr std::size_t kernel_transpose_units = 256 * KiB;

// The host's loops

/// How far ahead a loop fetches: memory's latency, against lines that are evicted unused.
inline constexpr std::size_t prefetch_bytes = 4 * KiB;
inline constexpr std::int64_t prefetch_runs = 32;
/// Hardware prefetchers stop at the edge of a page, so reading several pages side by side keeps
/// more lines in flight than reading one after another.
inline constexpr std::size_t pages_at_once = 4;
/// A shorter run that does not fill its cache lines is stored through the cache.
inline constexpr std::size_t streamed_run_bytes = 1 * KiB;
/// Shorter runs are packed before they are converted, which costs less than a call for each.
inline constexpr std::int64_t converted_run_units = 64;
/// A transpose's tile: rows that use up a cache line, and lines that fit one set of the cache.
inline constexpr std::size_t tile_rows = 64;
inline constexpr std::int64_t tile_columns = 32;
/// Up to this size a transpose stays in the core's cache with no tiles.
inline constexpr std::size_t untiled_bytes = 8 * KiB;
/// A transposing worker's share: enough rows for a tile, against sharing a slot among many.
inline constexpr std::size_t transposed_piece_bytes = 2 * MiB;

// Threads

/// Memory bandwidth runs out near this many; more only take the application's cores.
inline constexpr int max_default_workers = 16;
/// Workers beyond these join only when the host falls behind the link. More cores hold more of the
/// ring in their own caches, where the device reaches it at half the speed.
inline constexpr int regular_workers = 7;
/// Waking a worker for less than this costs more than doing the work.
inline constexpr std::size_t bytes_per_woken_worker = 48 * KiB;
/// From this size the caller wakes all the workers itself: its own time, against the link's start.
inline constexpr std::size_t woken_at_once_bytes = 16 * MiB;
/// How often a worker may change NUMA node: locality, against migrations when two GPUs are busy.
inline constexpr std::chrono::milliseconds node_dwell{20};
/// How long an idle thread spins before it sleeps: about one slot's time on the link.
inline constexpr std::chrono::microseconds spin_time{200};
/// How long a caller spins for the device alone, where CUDA itself would spin throughout.
inline constexpr std::chrono::milliseconds device_spin_time{5};
/// Naps while a transfer waits for its stream: latency when the gate opens, against CPU time.
inline constexpr std::chrono::microseconds min_nap{10};
inline constexpr std::chrono::microseconds max_nap{200};
/// Between a waiting thread's checks: how soon Ctrl-C is noticed, against waits for Python's lock.
inline constexpr std::chrono::milliseconds check_period{20};
/// A thread that blocks in the driver's full queue can neither work nor be interrupted. A caller
/// that waits enqueues at most this many slots ahead of the workers, and one that may be
/// interrupted at most this many segments behind a busy stream.
inline constexpr std::size_t steps_ahead = 128;
inline constexpr std::size_t segments_ahead = 512;
/// How soon a dead context is noticed when nobody waits, against calls into the driver.
inline constexpr std::chrono::milliseconds monitor_period{50};

// Files

/// Transfers with files on one device at once. The other lanes stay free for memory.
inline constexpr std::size_t file_lanes_per_device = lanes_per_device / 2;
/// With a second lane, the workers read a stream's next transfer while the device empties the
/// first.
inline constexpr std::size_t file_lanes_per_stream = 2;
/// One read from the page cache: fewer calls, against sharing a slot among many workers.
inline constexpr std::size_t cached_piece_bytes = 512 * KiB;
/// From this size a load has the device check its tensors: the workers' time, against a launch.
inline constexpr std::size_t min_device_summed_bytes = 8 * MiB;
/// One thread block's share of that: fewer pieces for the host to join, against idle SMs.
inline constexpr std::size_t device_summed_piece_bytes = 256 * KiB;
/// Nothing pushes a load's last bytes out of the cores, so this many are demoted: the workers'
/// time, against the device's.
inline constexpr std::size_t demoted_tail_bytes = 16 * MiB;
/// One read from a disk: fewer requests, against how many of them fit in the ring at once.
inline constexpr std::size_t disk_piece_bytes = 2 * MiB;
/// A smaller read goes through the page cache, whose read-ahead serves it better.
inline constexpr std::size_t min_direct_bytes = 64 * KiB;
/// A shorter gap between the runs of a slice is read too, which costs less than another call.
inline constexpr std::size_t bridged_gap_bytes = 2 * KiB;
/// A thread's buffer for packing a slice: fewer calls, against staying in the core's cache.
inline constexpr std::size_t file_scratch_bytes = 256 * KiB;
/// A read that only a checksum needs: fewer calls, against staying in the core's cache.
inline constexpr std::size_t checked_piece_bytes = 1 * MiB;
/// How long a dropped pinned array's device may take to show that it is idle: the time of a call,
/// against pinning new memory.
inline constexpr std::chrono::microseconds idle_fence_time{50};
/// How often a manifest is opened that NFS calls stale: saves that follow one another closely,
/// against the time to report a mount that is stale for good.
inline constexpr int stale_manifest_tries = 8;
/// Input files keep a descriptor, and perhaps a second for direct reads, until there is one of them
/// for this many that the process may have. Later ones cost three more calls for each read.
inline constexpr std::size_t kept_descriptor_share = 6;
/// A deflated member's memory grows by this much at a time, and Ctrl-C is heard in between.
inline constexpr std::size_t inflated_piece_bytes = 1 * MiB;
/// A transfer of this many pieces or fewer is done before another thread would have woken.
inline constexpr std::size_t unshared_file_pieces = 2;
/// When other files keep every worker for this long, the caller reads its own.
inline constexpr std::chrono::milliseconds file_patience{20};
/// GPUDirect Storage reads each tensor apart, so smaller ones are better off sharing a lane's
/// reads.
inline constexpr std::size_t min_storage_bytes = 1 * MiB;
/// One of its reads, which is cuFile's own largest by default, and how many are under way at once.
inline constexpr std::size_t storage_piece_bytes = 16 * MiB;
inline constexpr std::size_t storage_threads = 8;
/// Between reports of progress: a lively display, against the time that drawing it takes.
inline constexpr std::chrono::milliseconds progress_period{100};
/// The ranks of a group exchange this much at once: fewer collectives, against device memory.
inline constexpr std::size_t exchange_bytes = 128 * MiB;
/// A load's arrays share allocations of at least this size, and about this many at most, since each
/// takes time and is rounded up. Larger ones hold their memory until more arrays are dropped.
inline constexpr std::size_t min_slab_bytes = 64 * MiB;
inline constexpr std::size_t max_slabs = 64;
/// Allocating takes about a fifteenth of the time of reading, so a load begins to read once it has
/// one part in this many, which then outlasts the rest of the allocating.
inline constexpr std::size_t head_start_share = 12;
/// Until allocating has taken this long, a second thread and transfer would cost more than it does.
inline constexpr std::chrono::microseconds head_start_allocating{500};

// Saving

/// One write of a file: fewer calls and a busier disk, against each writer's pinned buffer.
inline constexpr std::size_t write_window_bytes = 8 * MiB;
/// A write through the page cache whose bytes are then summed: fewer calls, against finding those
/// bytes in the core's cache.
inline constexpr std::size_t summed_write_bytes = 512 * KiB;
/// A save of one file: copying a window while another is written, against the file's lock.
inline constexpr std::size_t writers_of_one_file = 2;
/// Shards that take turns on each writer: ending together, against open files.
inline constexpr std::size_t open_files_per_writer = 2;
/// A checkpoint has about this many shards, within these sizes: writers at once, against files.
inline constexpr std::size_t usual_shards = 16;
inline constexpr std::size_t min_shard_bytes = 64 * MiB;
inline constexpr std::size_t max_shard_bytes = 2 * GiB;
/// A background save takes one part in this many of the thread budget: how soon it ends, against
/// the CPU that launches the program's kernels.
inline constexpr std::size_t background_thread_share = 4;
/// A snapshot's memory is larger by one part in this many, so that it serves a state that grows.
inline constexpr std::size_t snapshot_slack_share = 128;
/// A snapshot's memory is pinned in pieces of this size: starting the link sooner, against calls.
inline constexpr std::size_t snapshot_piece_bytes = 128 * MiB;

// Modules

/// A module's tensors move in transfers of about this size: fewer starts, against memory that is
/// taken for tensors that its `to` may not ask for.
inline constexpr std::size_t module_batch_bytes = 1 * GiB;
/// From this size the host memory that a module has left is freed on another thread: the caller's
/// time, against memory that is still in use for a moment after the call.
inline constexpr std::size_t background_free_bytes = 256 * MiB;

// Stashes

/// Packed bytes reach the device a window at a time: fewer launches and events, against device
/// memory. While one window fills, the others give unpacking time to wait for busy SMs.
inline constexpr std::size_t window_bytes = 12 * MiB;
inline constexpr std::size_t few_windows = 3;
/// A large matrix product keeps every SM for a millisecond or two, while the link fills this many.
/// A restore takes them where there is room.
inline constexpr std::size_t many_windows = 7;
/// Streams that can pack or unpack at once on one device, against its memory.
inline constexpr std::size_t workspace_bytes_per_device = 128 * MiB;
/// An array stays raw unless packing saves one part in this many, which pays for the kernels.
inline constexpr std::size_t least_saved_share = 32;
/// A stash is pinned where staging reaches less of the link than this. A shorter trial of that is
/// mostly its start, so a smaller stash goes by an earlier one's, or else stays pageable.
inline constexpr double pinning_share_of_link = 0.85;
inline constexpr std::size_t staging_trial_bytes = 256 * MiB;
inline constexpr std::size_t link_trial_bytes = 64 * MiB;
/// From this size a stash asks whether the host has the memory: reading system files, against risk.
inline constexpr std::size_t checked_stash_bytes = 64 * MiB;
/// A resumed model's first transfer: starting the link sooner, against more transfers. Each later
/// one is twice as large, and is allocated while the one before runs.
inline constexpr std::size_t first_resumed_bytes = 128 * MiB;
/// An array that will be updated may grow by one part in this many within its memory: fewer new
/// blocks to pin, against host memory.
inline constexpr std::size_t spare_room_share = 128;
/// From this size an update has two batches: an earlier start for the link, against a thread and a
/// second workspace.
inline constexpr std::size_t split_update_bytes = 1024 * MiB;
/// The first batch is one part in this many, whose download lasts as long as the kernels take to
/// sum and measure the rest.
inline constexpr std::size_t first_update_share = 12;
/// Stable memory is mapped in pieces of this size: fewer driver calls, against what one stray
/// tensor keeps on the device.
inline constexpr std::size_t stable_piece_bytes = 32 * MiB;
/// Within one array, a resume maps up to this many pieces as one.
inline constexpr std::size_t joined_stable_pieces = 8;
/// Thread blocks for a checksum, which is enough to keep the device's memory busy.
inline constexpr std::size_t checksum_blocks = 1024;

// Streamers

/// The default budget's share of the free device memory, against room for activations.
inline constexpr std::size_t budget_percent = 70;
/// The buffer holds this many of the largest group that streams: one in use, one arriving, and the
/// gap where the buffer wraps round. Its room is taken from resident groups.
inline constexpr std::size_t groups_in_buffer = 3;
/// It also holds what the link moves while the host is away for a few milliseconds, but for that it
/// takes at most one part of the budget in `ample_buffer_share`.
inline constexpr std::size_t ample_buffer_bytes = 256 * MiB;
inline constexpr std::size_t ample_buffer_share = 4;
/// A group that is this many times smaller than the largest is the first to stay resident.
inline constexpr std::size_t small_group_share = 128;
/// A model is packed in batches of this size, or of its buffer's: calls, against host memory that
/// holds a batch twice.
inline constexpr std::size_t offload_batch_bytes = 512 * MiB;
/// The groups that are read from files at once. A second keeps the workers reading while the first
/// ends and the next begins; more delay the group that is needed first.
inline constexpr std::size_t file_streams = 2;
/// How far ahead groups are sent: a busy link, against the driver's queue and the cost of an error.
inline constexpr std::size_t turns_ahead = 32;
/// Small groups are sent together, up to this size: fewer calls of the driver and fewer gaps on
/// the link, against a later arrival of the first of them.
inline constexpr std::size_t sending_bytes = 64 * MiB;
/// Below this size, the calls for a group take longer than its bytes.
inline constexpr std::size_t light_group_bytes = 4 * MiB;
/// Small groups wait for company while this many times their size is on its way or has arrived.
inline constexpr std::size_t lead_before_sending = 2;
/// A row cache plans so many requests at once: fewer launches, against device memory.
inline constexpr std::size_t row_batch_requests = 8192;
/// The blocks of threads that bring rows: more reads in flight on the link, against SMs. Those that
/// a streamer sends ahead run beside the application's kernels.
inline constexpr std::size_t row_blocks = 1024;
inline constexpr std::size_t row_blocks_ahead = 264;
/// The blocks that prefetch rows, each of which keeps an SM from the application's kernels.
inline constexpr std::size_t row_prefetch_blocks = 16;
/// The experts of the next layer that a graph prefetches, unpacked: about what the link moves while
/// a token passes from one layer's experts to the next's, against a wrong guess that delays them.
inline constexpr std::size_t prefetched_expert_bytes = 18 * MiB;
/// A slot exceeds the mean packed row by one part in this many: fewer tiles that find no room,
/// against fewer slots.
inline constexpr std::size_t spare_slot_share = 128;
/// A streamer sends an array by a cache's kernel if that holds one row in this many: fewer bytes
/// on the link, against the copy engine's speed.
inline constexpr std::size_t least_cached_share = 8;
/// From so many requests for each row of a weight, it is streamed whole: sending it ahead of its
/// use, against moving the rows that no token chose.
inline constexpr std::size_t requests_for_whole_row = 16;
/// Arrays that are changed a piece at a time are cut into pieces of this size: fewer calls, against
/// a later start of the link's other direction.
inline constexpr std::size_t stepped_piece_bytes = 128 * MiB;
/// A spilled array takes a spare block of up to this many times its size, and spare blocks may add
/// one part in so many to the most that was in use: less pinning, against host memory.
inline constexpr std::size_t reused_block_factor = 2;
inline constexpr std::size_t spare_block_share = 4;
/// What a forecast remembers and compares: longer orders that it learns, against time after a wrong
/// guess. A pass counts as at least `compared_turns`.
inline constexpr std::size_t remembered_passes = 4;
inline constexpr std::size_t compared_turns = 512;

// The pinned pool

/// Buffers up to this size share regions; larger ones get a region of their own size.
inline constexpr std::size_t small_block_bytes = 128 * KiB;
inline constexpr std::size_t small_region_bytes = 2 * MiB;
/// Faulting in less than this does not pay for starting a thread.
inline constexpr std::size_t bytes_per_started_thread = 4 * MiB;
/// Finished transfers are forgotten in batches of this many: queries, against scan length.
inline constexpr std::size_t ledger_batch = 32;

// Pipelines

/// What a chunk costs beyond its bytes, in seconds, until its own times say more: small chunks fill
/// and drain the pipeline sooner, and pay this more often. A staged copy also starts its lane.
inline constexpr double chunk_seconds = 20e-6;
inline constexpr double staged_chunk_seconds = 200e-6;
/// Bytes a second that the first chunks are sized for. An error here costs only those chunks.
inline constexpr double assumed_link_speed = 50e9;
/// The first and last chunks are this many times smaller than the rest.
inline constexpr std::size_t chunk_ramp = 8;
/// How far measured times may enlarge the chunk, against device memory that may go unused.
inline constexpr std::size_t chunk_headroom = 3;
/// The ring holds this many of the largest chunks: one for each stage, and one queued.
inline constexpr std::size_t chunks_in_ring = 4;
/// Work is queued to last this long, in case the host is away; more delays learning from times.
inline constexpr double host_absence_seconds = 500e-6;

// Other programs: hostlink run, trace and info

/// A smaller copy is left to the driver, which returns from an upload of up to 2 MiB without
/// waiting for its stream. From this size it waits, as the engine does.
inline constexpr std::size_t rerouted_bytes = 4 * MiB;
/// One of CUPTI's buffers, and how often they are sent: what a crash loses, against interruptions.
inline constexpr std::size_t trace_buffer_bytes = 1 * MiB;
inline constexpr std::chrono::milliseconds trace_flush_period{100};
/// How long `_exit` waits for the last records: their loss, against a program that seems to hang.
inline constexpr std::chrono::seconds trace_exit_patience{2};
/// How many of a process's events are compared with one another: accuracy, against memory.
inline constexpr std::size_t trace_window_events = 1 << 18;
/// Below this size a copy's time is mostly that of its call, which is at most the second.
inline constexpr std::size_t tiny_copy_bytes = 64 * KiB;
inline constexpr double tiny_call_seconds = 25e-6;
/// The model of a staged copy: its share of a link's nominal speed, what one CPU gives it in bytes
/// a second, and its cost beyond its bytes.
inline constexpr double reached_share_of_link = 0.8;
inline constexpr double staged_speed_per_cpu = 5e9;
inline constexpr double staged_call_seconds = 50e-6;
/// A finding is reported from these on: what is missed, against noise.
inline constexpr double least_finding_seconds = 1e-3;
inline constexpr double least_finding_share = 0.02;
inline constexpr std::size_t least_tiny_copies = 100;
inline constexpr std::size_t least_repeats = 4;
/// Uploads look like a model being loaded when there are this many, of this many sizes and bytes,
/// and kernels have taken at most this share of their time. A loop over batches has fewer sizes, or
/// computes for longer.
inline constexpr std::size_t least_model_tensors = 20;
inline constexpr std::size_t least_model_sizes = 4;
inline constexpr std::size_t least_model_bytes = 64 * MiB;
inline constexpr double model_load_compute_share = 0.2;
/// A sender that goes through a job's processes one by one has this long to reach the witness. A
/// signal for the wrapper alone is passed on that much later.
inline constexpr std::chrono::milliseconds witness_patience{50};
inline constexpr double healthy_share_of_link = 0.55;
inline constexpr int enough_cpus = 8;

// Recycled arrays: speed in a loop, against memory that nobody else can use

/// On the host, at most this, and at most one part in `recycled_host_share` of its memory.
inline constexpr std::size_t recycled_host_bytes = 8 * GiB;
inline constexpr std::size_t recycled_host_share = 8;
inline constexpr std::size_t recycled_device_bytes = 1 * GiB;
/// Bounds the search for a block.
inline constexpr std::size_t recycled_blocks = 4096;
/// A block may be larger than its array by one part in this many.
inline constexpr std::size_t recycled_slack_share = 8;
/// A smaller host array comes from its framework's allocator, since it fills no huge page.
inline constexpr std::size_t min_recycled_host_bytes = huge_page_bytes;

}  // namespace tuning
}  // namespace hostlink::detail
