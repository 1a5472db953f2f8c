#pragma once

#include <atomic>
#include <chrono>
#include <map>
#include <memory>
#include <mutex>
#include <random>
#include <set>
#include <shared_mutex>
#include <vector>

#include "base/settings.hpp"
#include "driver/driver.hpp"
#include "driver/emulated/address_space.hpp"
#include "driver/emulated/emulated_capture.hpp"
#include "driver/emulated/residency.hpp"
#include "driver/emulated/work_queue.hpp"

namespace hostlink::detail {

/// How awkward the emulated device is.
struct emulation {
  /// All of a device's streams share one queue, as with `CUDA_DEVICE_MAX_CONNECTIONS=1`.
  bool shared_queue = false;
  /// One operation in four is delayed by up to this.
  std::chrono::microseconds max_delay{0};
  /// The chance that enqueueing a copy, a counter operation or an event is refused.
  double refusal_rate = 0;
  /// The chance that a refusal is followed by another, which may meet a failed call's undoing.
  double repeat_rate = 0;
  /// Registering and allocating pinned memory fail.
  bool refuse_pinning = false;
  /// Every stream claims to be idle, so the engine leaves out its gate. Ordering tests must fail.
  bool claim_idle = false;
  /// Turning on P2P fails, as it does past the driver's limit.
  bool refuse_peers = false;
  /// How much managed memory a device holds before it pushes pages out.
  std::size_t managed_capacity = address_space::device_capacity;
  unsigned seed = 0;
};

/// The seam without a GPU: streams are threads, and device memory is host memory.
class emulated_driver final : public driver {
 public:
  using graph = std::vector<work_queue::operation>;

  explicit emulated_driver(std::span<const emulated_profile> machine);

  // What an application does with CUDA itself.
  void set_current_device(int device);
  CUstream_st* create_blocking_stream(int device);
  void launch(bound_stream stream, work_queue::operation kernel);
  void begin_capture(bound_stream stream);
  graph end_capture(bound_stream stream);

  // Faults, and what tests look at.
  /// Call it while the device is idle.
  void emulate(const emulation& wanted);
  /// Kills the context, as a faulting kernel does: nothing more runs, and every call fails.
  void kill(int cuda_status) { fault_ = cuda_status; }
  /// Of hostlink's kernels.
  [[nodiscard]] std::size_t launches() const { return launches_; }
  std::size_t allocated_bytes(memory_kind kind) { return memory_.bytes_of(kind); }
  /// What has moved by P2P, and by GPUDirect Storage.
  [[nodiscard]] std::size_t peer_bytes() const { return peer_bytes_; }
  [[nodiscard]] std::size_t storage_bytes() const { return storage_bytes_; }
  residency& pages() { return pages_; }
  /// The locations for which a range that begins at `start` has that advice.
  std::vector<location> advice_on(const void* start, advice what);

  int device_count() override { return static_cast<int>(devices_.size()); }
  std::optional<int> current_device() override;
  void with_device(int device, const std::function<void()>& action) override;

  pointer_info inspect(const void* pointer) override { return memory_.inspect(pointer); }
  std::size_t free_bytes(int device) override { return memory_.free_bytes(device); }
  void* allocate(int device, allocation_kind kind, std::size_t bytes) override;
  void free(int device, allocation_kind kind, void* pointer) override;
  void free_unused(int /*device*/, void* pointer) override { memory_.free(pointer); }
  void register_host(int device, const void* pointer, std::size_t bytes) override;
  void unregister_host(int device, const void* pointer) override;
  void* mapped_address(int device, const void* pinned) override;
  void advise(int device, memory_range memory, advice what, location where, bool wanted) override;
  std::unique_ptr<storage_reader> open_storage(int device, const descriptor& file,
                                               const std::filesystem::path& path,
                                               bool natively) override;

  std::size_t mapping_granularity(int /*device*/) override { return address_space::granularity; }
  std::byte* reserve(int device, std::size_t bytes) override {
    return memory_.reserve(device, bytes);
  }
  void unreserve(int /*device*/, std::span<std::byte> addresses) override {
    memory_.unreserve(addresses);
  }
  void map(int device, std::span<std::byte> addresses, std::size_t /*piece_bytes*/) override {
    check_alive();
    memory_.map(device, addresses);
  }
  void unmap(int device, std::span<std::byte> addresses) override {
    memory_.unmap(device, addresses);
  }

  CUstream_st* create_stream(int device, int priority) override;
  void destroy_stream(bound_stream stream) override;
  int stream_device(CUstream_st* created) override;
  int stream_priority(bound_stream stream) override;
  std::uint64_t stream_id(bound_stream stream) override;
  bool capturing(bound_stream stream) override;
  std::uint64_t capture_id(bound_stream stream) override;
  bool stream_done(bound_stream stream) override;
  void sync_stream(bound_stream stream) override;
  bool idle(bound_stream stream) override;
  void drain(bound_stream stream) override;

  CUevent_st* create_event(int device, bool timing) override;
  void destroy_event(int device, CUevent_st* event) override;
  bool event_done(int device, CUevent_st* event) override;
  void sync_event(int device, CUevent_st* event) override;
  double elapsed_ms(int device, CUevent_st* start, CUevent_st* end) override;
  void record_every_stream(int device, CUevent_st* event) override;
  void hold_every_stream(int device, CUevent_st* event) override;

  void record(bound_stream stream, CUevent_st* event) override;
  void wait_event(bound_stream stream, CUevent_st* event) override;
  void copy(bound_stream stream, void* dst, const void* src, std::size_t bytes) override;
  bool copy_batch(bound_stream stream, std::span<const block_move> blocks) override;
  void copy_2d(bound_stream stream, const run_list& runs) override;
  void prefetch(bound_stream stream, memory_range memory, location where) override;
  void forget(bound_stream stream, std::span<std::byte> bytes) override;
  void move_strided(bound_stream stream, const strided_part& part,
                    const mover_options& options) override;
  void move_blocks(bound_stream stream, std::span<const block_move> blocks, std::size_t total_bytes,
                   const mover_options& options) override;
  void run_codec(bound_stream stream, codec::pass which, const codec::block_list& list) override;
  void plan_rows(bound_stream stream, const codec::row_work& work) override;
  void fetch_rows(bound_stream stream, const codec::row_work& work, std::size_t blocks) override;
  void add_checksum(bound_stream stream, std::span<const std::byte> bytes,
                    std::uint64_t* sum) override;
  void compute_crcs(bound_stream stream, std::span<codec::crc_piece> pieces) override;
  void write_then_wait(bound_stream stream, std::optional<counter_value> write,
                       std::optional<counter_value> wait) override;

 protected:
  std::optional<std::string> probe(int /*device*/, capability /*what*/) override { return {}; }
  bool connect(int device, int peer) override;

 private:
  using marker = work_queue::marker;
  using time_point = std::chrono::steady_clock::time_point;

  struct stream_state {
    int device = 0;
    int priority = 0;
    bool blocking = false;
    bool destroyed = false;
    std::shared_ptr<work_queue> queue = std::make_shared<work_queue>();
    marker last{};
    /// Alive until the capture that the stream began, or has joined, ends.
    std::weak_ptr<emulated_capture> capture{};
    /// Only the stream that began a capture has it here.
    std::shared_ptr<emulated_capture> own_capture{};
    emulated_capture::tips tips{};
  };
  struct event_state {
    int device = 0;
    bool timing = false;
    std::vector<marker> recorded{};
    std::shared_ptr<time_point> time{};
    /// The capture that it was last recorded in, if any.
    std::weak_ptr<emulated_capture> capture{};
    emulated_capture::tips tips{};
  };
  struct device_state {
    std::uint64_t legacy_id = 0;
    std::shared_ptr<work_queue> shared_queue = std::make_shared<work_queue>();
    /// What new work in any stream waits for. A query of a stream overlooks it.
    std::vector<marker> held_by{};
  };

  // These need `mutex_`. A created stream's or event's handle is its id.
  std::uint64_t add_stream(int device, int priority, bool blocking);
  std::uint64_t id_of(bound_stream stream);
  stream_state& state_of(bound_stream stream) { return streams_.at(id_of(stream)); }
  event_state& state_of(CUevent_st* event);
  std::vector<marker> implicit_waits(bound_stream stream);

  marker enqueue(bound_stream stream, work_queue::operation work);
  /// What a query or a wait on `stream` looks at; if `all`, what new work in it would follow.
  std::vector<marker> work_in(bound_stream stream, bool all);
  bool reached(const std::vector<marker>& work) const;
  void wait_for(const std::vector<marker>& work) const;
  std::vector<marker> work_in(CUevent_st* event);
  std::vector<marker> work_on(int device);
  void check_alive() const;
  void maybe_refuse();
  void check_pinning();
  void check_hint(int device, memory_range memory);
  void count_crossing(const void* dst, const void* src, std::size_t bytes);
  /// Whether a kernel on `device` can use all of those addresses but the null ones.
  bool reachable(int device, std::initializer_list<const void*> addresses);
  /// Runs `access` unless the process is exiting, when the application's memory may be gone.
  void touch_memory(const work_queue::operation& access);

  address_space memory_;
  residency pages_;
  std::atomic<int> fault_{0};
  std::atomic<std::size_t> launches_{0};
  std::atomic<std::size_t> peer_bytes_{0};
  std::atomic<std::size_t> storage_bytes_{0};
  std::shared_mutex touching_memory_;

  std::mutex mutex_;
  emulation emulation_;
  std::minstd_rand random_{emulation_.seed};
  bool has_just_refused_ = false;
  std::uint64_t next_id_ = 16;  // Clear of the default streams' handles.
  std::vector<device_state> devices_;
  std::map<std::uint64_t, stream_state> streams_;
  std::map<std::uint64_t, event_state> events_;
  std::set<std::pair<int, int>> connected_;
  std::map<std::pair<std::uintptr_t, advice>, std::vector<location>> advice_;
};

}  // namespace hostlink::detail
