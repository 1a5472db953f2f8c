#include "memory/pinned_region.hpp"

#include <new>
#include <utility>

#include "base/process.hpp"
#include "driver/driver.hpp"

namespace hostlink::detail {

pinned_region::pinned_region(pinned_claim claim, int device, bool write_combined)
    : claim_(std::move(claim)), device_(device) {
  try {
    // Only the driver can make write-combined memory, and some platforms cannot register.
    if (!write_combined && register_own_pages()) return;
    const auto kind = write_combined ? allocation_kind::write_combined : allocation_kind::pinned;
    data_ = static_cast<std::byte*>(driver::get().allocate(device, kind, size()));
  } catch (const std::bad_alloc&) {
    throw pinning_refused_error(size(), "The memory could not be mapped.", 0);
  } catch (const error& failure) {
    if (failure.sticky() || failure.cuda_status() == 0) throw;
    throw pinning_refused_error(size(), failure.what(), failure.cuda_status());
  }
}

// Several times faster than the driver's allocator, which faults small pages on one thread.
bool pinned_region::register_own_pages() {
  driver& gpu = driver::get();
  host_pages& pages = pages_.emplace(size(), gpu.traits(device_).numa_node);
  // The pool's memory is the caller's, whose forked workers may read it, as they can CUDA's own.
  if (claim_.use() == pinned_use::pool) {
    pages.share_with_children();
  } else {
    pages.keep_from_children();
    pages.touch();
  }
  try {
    gpu.register_host(device_, pages.data(), size());
  } catch (const error&) {
    pages_.reset();
    return false;
  }
  data_ = pages.data();
  return true;
}

pinned_region::~pinned_region() {
  process::clean_up([&] {
    if (pages_) {
      driver::get().unregister_host(device_, data_);
    } else {
      driver::get().free(device_, allocation_kind::pinned, data_);
    }
  });
}

}  // namespace hostlink::detail
