// What varies between staged transfers: what the workers do with a slot, and what the stream does.
#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "base/tuning.hpp"
#include "driver/driver.hpp"
#include "memory/classify.hpp"
#include "staging/protocol.hpp"

namespace hostlink::detail {

class stream_enqueuer;

class host_work {
 public:
  host_work() = default;
  host_work(const host_work&) = delete;
  host_work& operator=(const host_work&) = delete;
  virtual ~host_work() = default;

  /// Fills `slot` with, or drains it of, the transfer's `bytes` from `offset` on. `slot` is null
  /// from host to host. Runs on many threads at once, on disjoint pieces in any order, and must
  /// make no CUDA call. Throwing fails the transfer.
  virtual void run(std::size_t offset, std::byte* slot, std::size_t bytes) const = 0;
  /// Takes the place of `run` when the workers are ahead of the device, and have time to spare it
  /// some.
  virtual void run_at_leisure(std::size_t offset, std::byte* slot, std::size_t bytes) const {
    run(offset, slot, bytes);
  }

  /// The largest piece that suits the work. A power of two.
  [[nodiscard]] virtual std::size_t max_piece_bytes() const { return tuning::max_piece_bytes; }
};

class device_work {
 public:
  device_work() = default;
  device_work(const device_work&) = delete;
  device_work& operator=(const device_work&) = delete;
  virtual ~device_work() = default;

  /// Enqueues the work that drains or fills `slot`, which is in `memory` and stands for the
  /// transfer's bytes from `offset` on.
  virtual void enqueue(stream_enqueuer& stream, std::size_t offset, std::span<std::byte> slot,
                       endpoint memory) const = 0;
  /// After an error, makes `stream` follow what has been enqueued in any other stream.
  virtual void rejoin(bound_stream /*stream*/) const {}
  /// Whether the copy engine alone touches a slot, so that it may be in pageable memory.
  [[nodiscard]] virtual bool only_copies() const = 0;
};

struct staged_work {
  direction way = direction::upload;
  work_kind kind = work_kind::memory;
  std::size_t bytes = 0;  ///< That pass through slots.
  std::shared_ptr<const host_work> host{};
  std::shared_ptr<const device_work> device{};  ///< Null from host to host.
  /// For a file's job: how many enqueueing threads, this job's among them, take workers' places.
  std::size_t reading_callers = 0;

  /// No stream writes a file, so its bytes may enter a ring before the stream has arrived.
  [[nodiscard]] bool reads_ahead() const {
    return kind == work_kind::file && way == direction::upload;
  }
};

}  // namespace hostlink::detail
