#include <hostlink/error.hpp>
#include <hostlink/pin_guard.hpp>

#include <list>
#include <mutex>
#include <utility>

#include "base/process.hpp"
#include "base/refuse.hpp"
#include "base/text.hpp"
#include "driver/driver.hpp"
#include "driver/status.hpp"
#include "memory/classify.hpp"
#include "memory/in_flight.hpp"
#include "memory/pinned_budget.hpp"
#include "memory/pinned_pool.hpp"

namespace hostlink {
namespace detail {

/// A range that hostlink registered, and how many guards rely on it.
class registration {
 public:
  const void* pointer;
  address_range range;
  int device;
  pinned_claim claim;
  int guards = 1;
};

namespace {

/// The lock covers the driver calls too, so that no guard mistakes a registration that is being
/// made or undone for someone else's.
struct registry {
  std::mutex mutex;
  std::list<registration> all;
};

registry& the_registry() {
  static auto* const instance = new registry;
  return *instance;
}

error partly_pinned_error(std::size_t bytes, int cuda_status) {
  return {errc::invalid_argument,
          text("Part of this range of {} is already pinned. Pin one range that covers both, or "
               "copy without pinning, which works on any mix.",
               size_text(bytes)),
          cuda_status};
}

pinned_claim claim_for(std::size_t bytes) {
  for (;;) {
    if (auto claim = pinned_claim::take(pinned_use::registered, bytes)) return std::move(*claim);
    if (!pinned_pool::get().make_room(bytes)) throw over_limit_error(bytes);
  }
}

registration* pin(const void* pointer, std::size_t bytes) {
  const address_range range = checked_range(pointer, bytes, "memory to pin");
  driver& gpu = driver::get();
  const std::lock_guard lock(the_registry().mutex);
  for (registration& each : the_registry().all) {
    if (each.range.contains(range)) {
      ++each.guards;
      return &each;
    }
  }
  const pointer_info first = gpu.inspect(pointer);
  if (first.kind == memory_kind::pinned) {
    if (first.allocation.contains(range)) return nullptr;
    throw partly_pinned_error(bytes, 0);
  }
  if (first.kind != memory_kind::pageable) {
    refuse(text("Only host memory can be pinned, and this is {} memory.", to_string(first.kind)));
  }

  const int device = gpu.choose_device();
  if (!gpu.traits(device).host_registration) {
    throw error(
        errc::unsupported,
        text("Device {} lacks the trait host_registration, so memory cannot be pinned where "
             "it is. Allocate it pinned, or copy, which needs no pinning.",
             device));
  }
  pinned_claim claim = claim_for(bytes);
  try {
    gpu.register_host(device, pointer, bytes);
  } catch (const error& failure) {
    const int cause = failure.cuda_status();
    if (failure.sticky()) throw;
    if (cause == status::already_registered) throw partly_pinned_error(bytes, cause);
    if (cause == status::out_of_memory) throw pinning_refused_error(bytes, failure.what(), cause);
    throw error(errc::invalid_argument,
                text("{} The driver cannot pin unmapped memory or a writable shared map of a disk "
                     "file. Map the file privately or read-only, or copy, which needs no pinning.",
                     failure.what()),
                cause);
  }
  the_registry().all.push_back({pointer, range, device, std::move(claim)});
  return &the_registry().all.back();
}

void unpin(registration& pinned) {
  const std::lock_guard lock(the_registry().mutex);
  if (--pinned.guards > 0) return;
  wait_for_copies(pinned.range);
  process::clean_up([&] { driver::get().unregister_host(pinned.device, pinned.pointer); });
  the_registry().all.remove_if([&](const registration& each) { return &each == &pinned; });
}

}  // namespace
}  // namespace detail

pin_guard::pin_guard(const void* pointer, std::size_t bytes)
    : pointer_(pointer),
      bytes_(bytes),
      registration_(bytes > 0 ? detail::pin(pointer, bytes) : nullptr) {}

pin_guard::pin_guard(pin_guard&& other) noexcept
    : pointer_(other.pointer_),
      bytes_(std::exchange(other.bytes_, 0)),
      registration_(std::exchange(other.registration_, nullptr)) {}

pin_guard& pin_guard::operator=(pin_guard&& other) noexcept {
  pin_guard old(std::move(other));
  std::swap(pointer_, old.pointer_);
  std::swap(bytes_, old.bytes_);
  std::swap(registration_, old.registration_);
  return *this;
}

pin_guard::~pin_guard() {
  if (bytes_ == 0) return;
  detail::process::clean_up([&] {
    detail::wait_for_copies(detail::address_range::of(pointer_, bytes_));
    if (registration_ != nullptr) detail::unpin(*registration_);
  });
}

}  // namespace hostlink
