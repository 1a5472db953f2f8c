#pragma once

#include <hostlink/transfer.hpp>

#include <cstddef>
#include <memory>
#include <span>

#include "driver/driver.hpp"
#include "saving/file_plan.hpp"
#include "saving/save_order.hpp"
#include "store/held_memory.hpp"

namespace hostlink::detail {

struct device_share {
  int device = 0;
  std::size_t bytes = 0;
  std::shared_ptr<std::byte> memory = nullptr;
};

/// Copies of the arrays of some files, laid out as the files have them so that they can be written
/// as they are. Those on the host are raw stored values. One snapshot's memory serves the next.
class snapshot {
 public:
  /// Stored values never change, so a snapshot need not copy them.
  enum class of_stored { share, copy };

  /// Points the files' parts at the copies. Host arrays are copied now, and the others between the
  /// order's earlier and later work: on its device, as far as `device_budget` and its free memory
  /// allow, and otherwise to the host. New host memory is pinned during the call.
  snapshot(std::span<file_plan> files, const save_order& order, std::size_t device_budget,
           of_stored stored = of_stored::share);
  snapshot(const snapshot&) = delete;
  snapshot& operator=(const snapshot&) = delete;
  ~snapshot() { release(); }

  [[nodiscard]] const transfer& taking() const { return taking_; }
  [[nodiscard]] const std::shared_ptr<held_memory>& host_memory() const { return host_; }

  /// Lets the next snapshot overwrite this one.
  void release() noexcept;

 private:
  void download(const file_plan& image, bound_stream stream);

  std::shared_ptr<held_memory> host_;
  device_share on_device_;
  transfer taking_;
};

/// Frees the memory that is kept for the next snapshot, and returns the host bytes among it.
std::size_t trim_snapshot();
void trim_device_snapshot();

}  // namespace hostlink::detail
