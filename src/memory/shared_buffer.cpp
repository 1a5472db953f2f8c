#include <pthread.h>

#include <hostlink/pin_guard.hpp>
#include <hostlink/shared_buffer.hpp>

#include <map>
#include <memory>
#include <mutex>

#include "base/process.hpp"
#include "base/refuse.hpp"
#include "base/text.hpp"
#include "driver/driver.hpp"
#include "driver/status.hpp"
#include "memory/device_frees.hpp"
#include "memory/shared_pages.hpp"

namespace hostlink {
namespace detail {
namespace {

struct shared_map {
  template <class... Arguments>
  explicit shared_map(Arguments... arguments) : pages(arguments...) {}

  shared_pages pages;
  pin_guard guard;
};

struct shared_maps {
  std::mutex mutex;
  std::map<std::uintptr_t, std::shared_ptr<shared_map>> by_end;
};

shared_maps& all_shared() {
  static auto* const instance = new shared_maps;
  // Unlike the rest of the library, this serves a forked child.
  static const auto unlock = [] { instance->mutex.unlock(); };
  [[maybe_unused]] static const int guarded =
      pthread_atfork([] { instance->mutex.lock(); }, unlock, unlock);
  return *instance;
}

/// A forked child has no CUDA, whichever library started it in the parent.
bool pins(const shared_options& options) {
  if (!options.pin || process::forked()) return false;
  try {
    driver::get();
  } catch (const error& failure) {
    if (failure.cuda_status() == status::not_initialized) return false;
    throw;
  }
  return true;
}

std::span<std::byte> enter_shared(std::shared_ptr<shared_map> made, const shared_options& options) {
  const std::span bytes = made->pages.bytes();
  if (pins(options)) made->guard = pin_guard(bytes.data(), bytes.size());
  const std::lock_guard lock(all_shared().mutex);
  all_shared().by_end[address_of(bytes.data()) + bytes.size()] = std::move(made);
  return bytes;
}

/// The handle of the shared buffer that holds an address, and that address's offset in it.
std::pair<std::string, std::size_t> find_shared(const void* pointer) {
  if (pointer == nullptr) refuse("An empty buffer has no memory to share.");
  {
    const std::lock_guard lock(all_shared().mutex);
    const auto found = all_shared().by_end.upper_bound(address_of(pointer));
    if (found != all_shared().by_end.end()) {
      const shared_pages& pages = found->second->pages;
      const std::uintptr_t start = address_of(pages.bytes().data());
      if (start <= address_of(pointer)) return {pages.handle(), address_of(pointer) - start};
    }
  }
  const memory_kind kind =
      process::usable() && device_count() > 0 ? kind_of(pointer) : memory_kind::pageable;
  refuse(text("{} Allocate a shared_buffer, or in Python use shared_empty, and share that.",
              kind == memory_kind::managed
                  ? "CUDA cannot share managed memory between processes."
                  : text("This {} memory is not part of a shared buffer.", to_string(kind))));
}

}  // namespace

void* allocate_shared(std::size_t bytes, const shared_options& options) {
  if (bytes == 0) return nullptr;
  const int node = pins(options) ? traits_of().numa_node : no_node;
  return enter_shared(std::make_shared<shared_map>(bytes, node), options).data();
}

std::span<std::byte> open_shared(std::string_view handle, std::size_t element_bytes,
                                 const shared_options& options) {
  auto made = std::make_shared<shared_map>(handle);
  if (const std::size_t bytes = made->pages.bytes().size(); bytes % element_bytes != 0) {
    refuse(text("The shared buffer has {} bytes, which are not a whole number of elements of {}.",
                bytes, element_bytes));
  }
  return enter_shared(std::move(made), options);
}

void release_shared(void* pointer, std::size_t bytes) noexcept {
  std::unique_lock lock(all_shared().mutex);
  auto released = all_shared().by_end.extract(address_of(pointer) + bytes);
  lock.unlock();
  process::clean_up([&] {
    free_after_copies(address_range::of(pointer, bytes), [kept = std::move(released.mapped())] {});
  });
}

}  // namespace detail

std::string share(const void* pointer) { return detail::find_shared(pointer).first; }

std::size_t shared_offset(const void* pointer) { return detail::find_shared(pointer).second; }

}  // namespace hostlink
