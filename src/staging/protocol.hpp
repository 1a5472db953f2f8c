// The agreement between a stream and the workers, with both sides in one place.
//
// A lane has two counters. The stream alone writes `device`, and the workers alone write `host`.
// The values here count from where the lane's previous transfer left each.
//
//   upload     device: 1 once the stream has arrived (the gate), then 1 more for each slot sent
//              host:   steps filled
//   download   device: steps that are in the ring; the first is also the gate
//              host:   steps drained
//
// Host to host is an upload of one step, for which the device copies nothing.
// With a file, the calling thread waits for `host` in the stream's place.
#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>

#include "staging/slot_plan.hpp"

namespace hostlink::detail {

enum class direction { upload, download, host_to_host };

/// Work on a file can block for long, so it has workers of its own.
enum class work_kind { memory, file };

struct protocol {
  direction way = direction::upload;
  slot_plan plan;
  /// False if workers may start at once: the lane is known to be idle, and so is the stream unless
  /// the source is a file.
  bool gated = true;
  work_kind kind = work_kind::memory;

  struct handshake {
    std::optional<std::size_t> write_device;
    std::optional<std::size_t> wait_for_host;
  };

  /// What the stream does before it copies `step`; for `plan.steps()`, after the last copy.
  [[nodiscard]] handshake before(std::size_t step) const {
    handshake result;
    if (way == direction::download) {
      if (step > 0) result.write_device = step;
      if (step == plan.steps()) {
        result.wait_for_host = step;
      } else if (step >= plan.slots) {
        result.wait_for_host = step - plan.slots + 1;
      }
    } else if (step < plan.steps()) {
      // Nobody needs to hear of a slot that will not be filled again.
      if (gate() + step > 0 && gate() + step <= device_total()) result.write_device = gate() + step;
      result.wait_for_host = step + 1;
    }
    return result;
  }

  /// How many steps the workers may have started once the device counter reads `device`.
  [[nodiscard]] std::size_t open_steps(std::size_t device) const {
    if (way == direction::download) return std::min(device, plan.steps());
    return device < gate() ? 0 : std::min(plan.slots + device - gate(), plan.steps());
  }

  [[nodiscard]] std::size_t device_total() const {
    if (way == direction::download) return plan.steps();
    return gate() + plan.steps() - std::min(plan.steps(), plan.slots);
  }

  /// From host to host there is no link to keep up with. A large upload is fastest with its ring
  /// kept full, since the device then reads what has had time to reach the shared cache.
  [[nodiscard]] bool wants_every_worker() const {
    return way == direction::host_to_host ||
           (way == direction::upload && plan.bytes >= tuning::cached_upload_bytes);
  }

 private:
  [[nodiscard]] std::size_t gate() const { return gated ? 1 : 0; }
};

}  // namespace hostlink::detail
