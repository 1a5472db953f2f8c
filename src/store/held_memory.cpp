#include "store/held_memory.hpp"

#include <hostlink/error.hpp>
#include <hostlink/pin_guard.hpp>

#include <algorithm>
#include <atomic>
#include <new>
#include <optional>
#include <vector>

#include "base/machine.hpp"
#include "base/process.hpp"
#include "base/text.hpp"
#include "memory/device_frees.hpp"
#include "memory/host_pages.hpp"
#include "memory/in_flight.hpp"
#include "memory/pinned_region.hpp"
#include "memory/workspace.hpp"

namespace hostlink::detail {
namespace {

std::atomic<std::size_t> live_stashes{0};

error host_memory_error(std::size_t bytes, held_memory::purpose use) {
  const bool stash = use == held_memory::purpose::stash;
  return {errc::out_of_host_memory,
          text("The {} needs {} of host memory, and the system has {} to give. Free some, or {}.",
               stash ? "stash" : "snapshot", size_text(bytes), size_text(available_memory()),
               stash ? "stash fewer arrays" : "use the blocking save, which takes none")};
}

template <class Pin>
bool pinned_unless_refused(const Pin& pin) {
  try {
    pin();
    return true;
  } catch (const error& failure) {
    if (failure.code() != errc::out_of_pinned_memory && failure.code() != errc::unsupported) throw;
    return false;
  }
}

}  // namespace

struct held_memory::owner {
  std::optional<host_pages> pages;
  std::vector<pin_guard> guards;
  std::optional<pinned_region> region;  // In place of both, where memory cannot be registered.
};

held_memory::held_memory(std::size_t bytes, int device, bool will_be_pinned, purpose use,
                         page_reserve* reserve)
    : device_(device), use_(use), owner_(std::make_unique<owner>()) {
  const device_traits& traits = driver::get().traits(device);
  bytes = round_up(bytes, page_bytes());
  // The system would grant the mapping, and kill the process when the pages ran out.
  if (bytes >= tuning::checked_stash_bytes && bytes > available_memory()) {
    throw host_memory_error(bytes, use);
  }
  if (will_be_pinned && bytes > caller_limit()) throw over_limit_error(bytes);
  if (bytes > 0 && will_be_pinned && !traits.host_registration) {
    std::optional claim = pinned_claim::take(pinned_use::registered, bytes);
    if (!claim) throw over_limit_error(bytes);
    bytes_ = {owner_->region.emplace(std::move(*claim), device, false).data(), bytes};
    end_ = classify(data(), bytes, "stash");
  } else if (bytes > 0) {
    try {
      std::optional ready = reserve != nullptr ? reserve->take(bytes) : std::nullopt;
      host_pages& pages =
          owner_->pages.emplace(ready ? std::move(*ready) : host_pages(bytes, traits.numa_node));
      pages.keep_from_children();
      bytes_ = {pages.data(), bytes};
    } catch (const std::bad_alloc&) {
      throw host_memory_error(bytes, use);
    }
  }
  if (use == purpose::stash) ++live_stashes;
}

void held_memory::pin() {
  if (size() == 0 || kind() == memory_kind::pinned) return;
  driver::get().with_device(device_, [&] { owner_->guards.emplace_back(data(), size()); });
  end_ = classify(data(), size(), "stash");
}

void held_memory::pin_if_allowed() {
  pinned_unless_refused([&] { pin(); });
}

void held_memory::pin_next_piece(std::size_t bytes) {
  bytes = std::min(bytes, size() - unpinned_from_);
  const bool pinned = pinned_unless_refused([&] {
    driver::get().with_device(device_,
                              [&] { owner_->guards.emplace_back(data() + unpinned_from_, bytes); });
  });
  unpinned_from_ = pinned ? unpinned_from_ + bytes : size();
}

held_memory::~held_memory() {
  // A forked child has other things at these addresses, and at exit workers may be in them.
  owner* abandoned = owner_.release();
  process::clean_up([&] {
    std::shared_ptr<owner> dropped(abandoned);
    const auto range = address_range::of(data(), size());
    if (kind() == memory_kind::pinned || !dropped->guards.empty()) {
      free_after_copies(range, [last = std::move(dropped)]() mutable { last.reset(); });
    } else {
      hold_for_copies(range, memory_kind::pageable, std::move(dropped));
    }
    if (use_ == purpose::stash && --live_stashes == 0) drop_workspaces();
  });
}

}  // namespace hostlink::detail
