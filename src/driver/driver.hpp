// The one seam to the GPU. CUDA and the emulated device both implement it.
#pragma once

#include <hostlink/api.hpp>
#include <hostlink/device.hpp>
#include <hostlink/hints.hpp>
#include <hostlink/memory_kind.hpp>
#include <hostlink/stream.hpp>

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "array/strided.hpp"
#include "base/bytes.hpp"
#include "base/capability.hpp"
#include "base/descriptor.hpp"
#include "base/numa.hpp"
#include "codec/crc32_columns.hpp"
#include "codec/format.hpp"
#include "codec/row_work.hpp"
#include "driver/storage_reader.hpp"

namespace hostlink::detail {

/// A stream and its device, which for stream 0 the handle alone does not tell.
struct bound_stream {
  int device = 0;
  CUstream_st* handle = nullptr;

  [[nodiscard]] stream_ref ref() const { return stream_ref(handle).on(device); }
};

inline bool is_stream(CUstream_st* handle, default_stream which) {
  return handle == handle_of(which);
}

inline bool is_default_stream(CUstream_st* handle) {
  return is_stream(handle, default_stream::legacy) || is_stream(handle, default_stream::per_thread);
}

/// From the three attributes that CUDA has for it.
inline unified_memory paradigm_of(bool concurrent_managed, bool pageable, bool host_page_tables) {
  if (!concurrent_managed) return unified_memory::limited;
  if (!pageable) return unified_memory::managed_only;
  return host_page_tables ? unified_memory::hardware_coherent : unified_memory::software_coherent;
}

inline bool uses_all_memory(const device_traits& traits) {
  return traits.paradigm >= unified_memory::software_coherent;
}

struct pointer_info {
  memory_kind kind = memory_kind::pageable;
  int device = 0;            ///< Meaningless for pageable memory, as are the fields below.
  address_range allocation;  ///< The allocation or registration that holds the address.
  bool extensible = false;   ///< Mapped by the virtual memory API, so neighbours may continue it.
};

enum class allocation_kind { device, managed, pinned, write_combined };

/// A 32-bit counter in mapped memory, and a value for it.
struct counter_value {
  void* on_device = nullptr;
  std::uint32_t* on_host = nullptr;
  std::uint32_t value = 0;

  void store() const { std::atomic_ref(*on_host).store(value, std::memory_order_release); }
  /// Compares cyclically.
  [[nodiscard]] bool reached() const {
    const std::uint32_t now = std::atomic_ref(*on_host).load(std::memory_order_acquire);
    return static_cast<std::int32_t>(now - value) >= 0;
  }
};

struct mover_options {
  std::optional<side> host_end = std::nullopt;
  /// Not null if the conversion can fail.
  misfit* report = nullptr;
};

/// Every call is thread-safe, throws `error`, leaves the thread's current device as it was, and is
/// allowed while another thread captures a graph.
class driver {
 public:
  /// The driver that the settings select. Throws where there is none, or CUDA is undefined.
  static driver& get();

  driver() = default;
  driver(const driver&) = delete;
  driver& operator=(const driver&) = delete;
  virtual ~driver() = default;

  /// `requested` if it exists; if it is empty, the current device, or else device 0.
  int choose_device(std::optional<int> requested = std::nullopt);
  /// `requested` if it exists; if it is empty, the stream's device.
  int choose_device(std::optional<int> requested, stream_ref stream);
  /// A stream 0 that names no device is that of the current device, and on a thread that has none
  /// that of `fallback_device`.
  bound_stream bind(stream_ref stream, int fallback_device = 0);

  [[nodiscard]] const device_traits& traits(int device) const { return traits_.at(device); }
  /// The first question about a capability tries it on the device. For kernels that loads them,
  /// which can wait for the device, so ask only where one may be launched.
  bool offers(int device, capability what) { return !why_not(device, what); }
  /// Empty if the device offers it.
  std::optional<std::string> why_not(int device, capability what);
  /// Whether the settings allow kernels, and the device offers them.
  bool may_launch(int device);
  /// Turns on P2P between two devices, both ways and for good. False if they cannot have it.
  bool connect_peers(int one, int other);
  /// Waits for all the work that the device has, and holds up no other thread meanwhile.
  void wait_for_device(int device);
  /// Captures the work now in every stream of the device. It breaks a graph capture that
  /// `note_capture` was not told of. Beside any other, and before CUDA 12.5, it blocks.
  void record_device(int device, CUevent_st* event);
  /// Has later work in every stream of the device wait for an event of `record_device`.
  void hold_device(int device, CUevent_st* event);
  /// Hears that a framework is about to capture a graph, or has ended one. It needs no driver.
  static void note_capture(bool begins);

  /// Later work in `stream` waits for the work now in `first`.
  void wait_stream(bound_stream stream, bound_stream first);
  /// As `wait_stream` and `record`, for work that later work must follow whatever fails. If the
  /// driver refuses the event, the host waits for that work instead.
  void wait_stream_or_sync(bound_stream stream, bound_stream first);
  void record_or_sync(bound_stream stream, CUevent_st* event);

  // Devices. The first two calls, and `inspect`, create no context.
  virtual int device_count() = 0;
  virtual std::optional<int> current_device() = 0;
  /// Runs `action` with `device` current.
  virtual void with_device(int device, const std::function<void()>& action) = 0;

  // Memory. `free` and `unregister_host` wait for the whole device.
  virtual pointer_info inspect(const void* pointer) = 0;
  /// The device's memory that can be allocated.
  virtual std::size_t free_bytes(int device) = 0;
  virtual void* allocate(int device, allocation_kind kind, std::size_t bytes) = 0;
  virtual void free(int device, allocation_kind kind, void* pointer) = 0;
  /// Frees device memory that no work uses any more, which waits for nothing.
  virtual void free_unused(int device, void* pointer) = 0;
  virtual void register_host(int device, const void* pointer, std::size_t bytes) = 0;
  virtual void unregister_host(int device, const void* pointer) = 0;
  virtual void* mapped_address(int device, const void* pinned) = 0;
  /// Gives advice, or removes it. `device` makes the call.
  virtual void advise(int device, memory_range memory, advice what, location where,
                      bool wanted) = 0;
  /// `file` and `path` must outlive the result. If `natively`, that is null wherever reading would
  /// take cuFile's compatibility mode.
  virtual std::unique_ptr<storage_reader> open_storage(int device, const descriptor& file,
                                                       const std::filesystem::path& path,
                                                       bool natively) = 0;

  // Virtual memory. Addresses and sizes are multiples of the granularity.
  virtual std::size_t mapping_granularity(int device) = 0;
  virtual std::byte* reserve(int device, std::size_t bytes) = 0;
  virtual void unreserve(int device, std::span<std::byte> addresses) = 0;
  /// Maps new memory at all of the addresses or at none, in pieces that can be unmapped apart.
  virtual void map(int device, std::span<std::byte> addresses, std::size_t piece_bytes) = 0;
  /// Frees whole pieces, and waits for nothing.
  virtual void unmap(int device, std::span<std::byte> addresses) = 0;

  // Streams
  virtual CUstream_st* create_stream(int device, int priority) = 0;
  virtual void destroy_stream(bound_stream stream) = 0;
  virtual int stream_device(CUstream_st* created) = 0;
  virtual int stream_priority(bound_stream stream) = 0;
  /// Unique for the life of the process, unlike a handle.
  virtual std::uint64_t stream_id(bound_stream stream) = 0;
  /// Whether work sent to this stream now would become part of a graph.
  virtual bool capturing(bound_stream stream) = 0;
  /// For a stream that is capturing, a number that only the streams of that capture ever have.
  virtual std::uint64_t capture_id(bound_stream stream) = 0;
  /// In order, whatever may be an address among the arguments of the work that the stream has
  /// captured so far. Empty if the driver cannot tell.
  virtual std::optional<std::vector<std::uintptr_t>> captured_addresses(bound_stream /*stream*/) {
    return std::nullopt;
  }
  virtual bool stream_done(bound_stream stream) = 0;
  virtual void sync_stream(bound_stream stream) = 0;
  // New work in a blocking stream also follows the legacy stream's, which the two calls above
  // overlook. These two cover all that new work would follow.
  /// May say no of an idle stream, but never yes of a busy one.
  virtual bool idle(bound_stream stream) = 0;
  virtual void drain(bound_stream stream) = 0;

  // Events
  virtual CUevent_st* create_event(int device, bool timing) = 0;
  virtual void destroy_event(int device, CUevent_st* event) = 0;
  virtual bool event_done(int device, CUevent_st* event) = 0;
  virtual void sync_event(int device, CUevent_st* event) = 0;
  virtual double elapsed_ms(int device, CUevent_st* start, CUevent_st* end) = 0;
  /// `record_device` and `hold_device`, where no graph is being captured.
  virtual void record_every_stream(int device, CUevent_st* event) = 0;
  virtual void hold_every_stream(int device, CUevent_st* event) = 0;

  // Work in a stream. Each may block while the stream's queue is full.
  virtual void record(bound_stream stream, CUevent_st* event) = 0;
  virtual void wait_event(bound_stream stream, CUevent_st* event) = 0;
  /// `cudaMemcpyAsync`, with all of its behaviour on pageable memory.
  virtual void copy(bound_stream stream, void* dst, const void* src, std::size_t bytes) = 0;
  /// Copies blocks in any order, with no end pageable. False unless the device offers that.
  virtual bool copy_batch(bound_stream stream, std::span<const block_move> blocks) = 0;
  /// Copies runs of bytes that have no indices, and steps no smaller than they are.
  virtual void copy_2d(bound_stream stream, const run_list& runs) = 0;
  virtual void prefetch(bound_stream stream, memory_range memory, location where) = 0;
  /// Says that nothing needs these device bytes after the work now in the stream. A GPU has no use
  /// for that, and the emulated device spoils them.
  virtual void forget(bound_stream /*stream*/, std::span<std::byte> /*bytes*/) {}
  // Kernels. Every address, those of indices and of the list too, is one that the device can use.
  virtual void move_strided(bound_stream stream, const strided_part& part,
                            const mover_options& options) = 0;
  virtual void move_blocks(bound_stream stream, std::span<const block_move> blocks,
                           std::size_t total_bytes, const mover_options& options) = 0;
  virtual void run_codec(bound_stream stream, codec::pass which, const codec::block_list& list) = 0;
  virtual void plan_rows(bound_stream stream, const codec::row_work& work) = 0;
  /// Takes at most so many blocks of threads.
  virtual void fetch_rows(bound_stream stream, const codec::row_work& work, std::size_t blocks) = 0;
  virtual void add_checksum(bound_stream stream, std::span<const std::byte> bytes,
                            std::uint64_t* sum) = 0;
  virtual void compute_crcs(bound_stream stream, std::span<codec::crc_piece> pieces) = 0;
  /// Stores `write` once earlier work is visible to the host, then parks the stream until `wait`'s
  /// counter reaches its value, comparing cyclically. Either may be left out.
  virtual void write_then_wait(bound_stream stream, std::optional<counter_value> write,
                               std::optional<counter_value> wait) = 0;

 protected:
  /// For a constructor, once for each device in order.
  void add_device(device_traits traits) {
    traits_.push_back(std::move(traits));
    probed_.emplace_back();
  }
  /// Why the device lacks a capability, if it does. Throws if it cannot be tried now.
  virtual std::optional<std::string> probe(int device, capability what) = 0;
  /// Lets `device` reach the memory of `peer`. False if the driver refuses, as past its limit.
  virtual bool connect(int device, int peer) = 0;

 private:
  struct probe_result {
    std::mutex probing;
    std::atomic<bool> known{false};
    std::optional<std::string> why_not;
  };

  std::vector<device_traits> traits_;
  std::deque<std::array<probe_result, all_capabilities.size()>> probed_;
  std::mutex connecting_;
  std::map<std::pair<int, int>, bool> connections_;
};

}  // namespace hostlink::detail
