#pragma once

#include <hostlink/row_cache.hpp>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "base/waiting.hpp"
#include "driver/pooled_event.hpp"
#include "memory/kernel_table.hpp"
#include "row_cache/cache_layout.hpp"
#include "row_cache/row_counts.hpp"
#include "row_cache/row_source.hpp"

namespace hostlink::detail {

/// What the copies of a `row_cache` share. Thread-safe.
///
/// All of its work on the device is in one order: each piece follows `last_use_`, and records it.
class row_caching : public std::enable_shared_from_this<row_caching> {
 public:
  static std::shared_ptr<row_caching> make(const std::vector<cached_array>& arrays,
                                           const row_cache_options& options);
  static row_caching& of(const row_cache& cache);

  [[nodiscard]] const row_source& source(std::size_t array) const;

  void fetch(std::size_t array, const array_ref& indices, const array_ref& into, stream_ref stream,
             const fetch_options& options);
  void fetch_range(std::size_t array, std::int64_t first_row, const array_ref& into,
                   stream_ref stream);
  void prefetch(std::size_t array, const array_ref& likely, std::size_t most_rows,
                stream_ref stream);
  void join(stream_ref stream);
  /// Enqueues a fetch of every row that counts no use and evicts nothing. Returns false if a plain
  /// copy would be faster, or the call would have to wait.
  bool try_to_send_whole(std::size_t array, std::byte* into, bound_stream stream);

  launch_lease lease_for_launch(stream_ref stream);
  void drop_replaced_values();
  void check();
  std::vector<pool_counts> counts();

 private:
  struct array_state {
    /// The values that the array's origin and slots have.
    std::optional<row_source::version> held{};
    /// Set while the slots may not have what the tables say.
    bool is_spoilt = false;
    bool is_in_graph = false;
  };
  class launch;

  row_caching(const std::vector<cached_array>& arrays, const row_cache_options& options);
  void prepare(const row_cache_options& options);
  /// Hands the memory to the ledger, until the last fetch has ended.
  void wind_down();

  [[nodiscard]] bound_stream own() const { return {own_.device(), own_.get()}; }
  [[nodiscard]] bound_stream aside() const { return {aside_.device(), aside_.get()}; }
  [[nodiscard]] bound_stream checked_stream(stream_ref stream) const;
  [[nodiscard]] codec::row_work work_on(std::size_t array) const;
  /// Runs `action` under the lock, once no other thread is launching a graph.
  void in_turn(const std::function<void()>& action);

  void run(const codec::row_work& work, std::size_t requests, bound_stream stream);

  // The rest need the lock.
  [[nodiscard]] bool is_fresh(std::size_t array) const;
  /// Gives the array's origin its current values, and empties its slots if those have changed.
  const row_source::version& refresh(std::size_t array);
  [[nodiscard]] bool kernels_read(const row_source::version& values) const;
  void report_stray();
  void note_last_use(bound_stream stream);
  /// Runs `batches` after the last use, and makes them the last.
  void in_order(std::size_t array, bound_stream stream, const std::function<void()>& batches);
  void capture(const codec::row_work& work, std::size_t requests, bound_stream stream);
  void by_host(const array_ref& values, codec::row_work work, bound_stream stream);

  stream own_;
  /// For prefetches. Unlike `own_`, it may be a part of a capture.
  stream aside_;
  bool has_kernels_;
  std::vector<row_source> sources_;
  cache_layout layout_;
  std::shared_ptr<std::byte> slots_;
  std::shared_ptr<std::byte> tables_;
  std::shared_ptr<kernel_table> stray_ =
      std::make_shared<kernel_table>(sizeof(codec::stray_report));
  unsigned long long* stray_on_device_ = nullptr;

  std::mutex mutex_;
  std::vector<array_state> states_;
  /// For each pool, the uses that no kernel has counted.
  std::vector<std::size_t> host_uses_;
  pooled_event last_use_;
  /// As `last_use_`, within the capture that has that id.
  pooled_event last_captured_;
  std::optional<std::uint64_t> capture_id_;
  std::thread::id launcher_;
};

}  // namespace hostlink::detail
