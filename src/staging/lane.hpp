#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <exception>
#include <memory>
#include <mutex>
#include <optional>
#include <span>

#include "base/bytes.hpp"
#include "base/tuning.hpp"
#include "driver/driver.hpp"
#include "staging/job.hpp"

namespace hostlink::detail {

/// A ring of pinned slots, two counters that it shares with a stream, and the jobs that use them,
/// one after another. It makes no CUDA call. Thread-safe.
class lane {
 public:
  /// Just short of the wrap, so that every run crosses it rather than one in months.
  static constexpr std::uint32_t first_count = 0xFFFFFFE0;

  /// `memory` is pinned, and the device sees it at `mapped`.
  lane(std::span<std::byte> memory, std::byte* mapped, int numa_node);

  [[nodiscard]] std::span<std::byte> ring() const { return ring_; }
  /// The ring as one end of a copy in a stream of `device`.
  [[nodiscard]] endpoint ring_end(int device) const {
    return {memory_kind::pinned, device, address_of(ring_.data())};
  }
  [[nodiscard]] int numa_node() const { return numa_node_; }

  // For the one thread that is enqueueing
  slot_plan plan_next(std::size_t bytes, std::size_t max_piece_bytes);
  void submit(const std::shared_ptr<job>& next);
  [[nodiscard]] std::optional<counter_value> device_counter_at(
      const job& owner, std::optional<std::size_t> value) const;
  [[nodiscard]] std::optional<counter_value> host_counter_at(
      const job& owner, std::optional<std::size_t> value) const;
  /// Whether the workers have finished the job's first `steps` steps.
  [[nodiscard]] bool reached(const job& owner, std::size_t steps) const;
  /// How many of the job's bytes workers have taken on. It must be the newest job.
  [[nodiscard]] std::size_t claimed_bytes(const job& owner) const;

  // For workers
  struct piece {
    job* owner;
    std::size_t index;
    std::size_t bytes_left;  ///< How much more was open to others when this was claimed.
  };
  /// Whether any job is unfinished.
  [[nodiscard]] bool busy() const { return head_.load() != nullptr; }
  /// That of the first unfinished job, or else of the last one.
  [[nodiscard]] work_kind kind() const { return kind_.load(); }
  [[nodiscard]] bool busy_with(work_kind wanted) const { return busy() && kind() == wanted; }
  /// Looks at the device's counter, and returns whether a piece of that kind is open.
  bool poll(work_kind wanted);
  /// Whether the job could use more workers: as a rule, when more than a slot is open and
  /// unclaimed.
  [[nodiscard]] bool behind() const;
  /// Takes an open piece, which must then be run.
  std::optional<piece> claim(work_kind wanted);
  void run(piece claimed);

  // A failed job runs to its end without touching memory or heeding the device, which releases
  // every wait of its stream. Whatever its kind, it then counts as work on memory.
  /// Returns whether workers may be in the job, which they are not while it follows another.
  bool fail(job& one, const std::exception_ptr& cause);
  /// Fails every job, now and from now on.
  void abort(const std::exception_ptr& cause);

  /// A stream may still be in the ring, and cannot be asked when it has left, so no new job may
  /// use the lane.
  void retire() { retired_ = true; }
  /// Puts a retired lane back in use, once it has no job and every stream has left the ring.
  void restore();
  [[nodiscard]] bool retired() const { return retired_.load(); }

 private:
  /// `offset` counts from the end of the ring.
  [[nodiscard]] counter_value counter_in_place(std::size_t offset, std::uint32_t value) const;

  // These need `mutex_`.
  static void mark_failed(job& one, const std::exception_ptr& cause);
  void advance();
  bool publish_finished_steps(job& head);
  void open_steps(const job& head, std::uint32_t device);

  std::span<std::byte> ring_;
  std::atomic_ref<std::uint32_t> device_counter_;
  std::atomic_ref<std::uint32_t> host_counter_;
  std::byte* mapped_counters_;
  int numa_node_;
  std::size_t ring_used_to_ = 0;
  std::atomic<bool> retired_{false};

  // Pieces are numbered over the lane's life, and only the first job's are ever open.
  alignas(cache_line_bytes) std::atomic<std::uint64_t> next_piece_{0};
  alignas(cache_line_bytes) std::atomic<std::uint64_t> open_pieces_{0};
  std::atomic<std::uint64_t> keeping_up_from_{0};
  std::atomic<job*> head_{nullptr};
  std::atomic<work_kind> kind_{work_kind::memory};
  std::atomic<std::uint32_t> device_seen_{first_count};
  /// For each slot, the pieces of its current step that are done.
  alignas(cache_line_bytes) std::array<std::atomic<std::size_t>, tuning::max_slots> done_{};

  alignas(cache_line_bytes) std::mutex mutex_;
  std::deque<std::shared_ptr<job>> jobs_;
  std::size_t published_steps_ = 0;  // Of the first job.
  std::uint32_t device_end_ = first_count;
  std::uint32_t host_end_ = first_count;
  std::uint64_t pieces_end_ = 0;
  std::exception_ptr aborted_;
};

}  // namespace hostlink::detail
