// The emulated device's hints, peers and GPUDirect Storage.
#include <unistd.h>

#include <algorithm>

#include "driver/emulated/emulated_driver.hpp"
#include "driver/status.hpp"

namespace hostlink::detail {
namespace {

class emulated_reader final : public storage_reader {
 public:
  emulated_reader(const descriptor& file, const std::filesystem::path& path,
                  std::atomic<std::size_t>& total)
      : file_(file), path_(path), total_(total) {}

  std::size_t read(void* dst, std::uint64_t offset, std::size_t bytes) override {
    const ssize_t count =
        uninterrupted([&] { return pread(file_.get(), dst, bytes, static_cast<off_t>(offset)); });
    if (count < 0) throw io_error(path_, "Reading it");
    total_ += count;
    return count;
  }

 private:
  const descriptor& file_;
  const std::filesystem::path& path_;
  std::atomic<std::size_t>& total_;
};

}  // namespace

void emulated_driver::check_hint(int device, memory_range memory) {
  const memory_kind kind = memory_.kind_of_end(address_range::of(memory.data, memory.bytes));
  const bool taken = kind == memory_kind::managed
                         ? traits(device).paradigm != unified_memory::limited
                         : kind == memory_kind::pageable && uses_all_memory(traits(device));
  if (!taken) throw status_error(status::invalid_value, "Giving a hint");
}

void emulated_driver::prefetch(bound_stream stream, memory_range memory, location where) {
  check_hint(stream.device, memory);
  check_hint(where.index().value_or(stream.device), memory);
  maybe_refuse();
  std::unique_lock lock(mutex_);
  const std::size_t capacity = emulation_.managed_capacity;
  lock.unlock();
  enqueue(stream, [=, this, range = address_range::of(memory.data, memory.bytes)] {
    const std::optional device = where.index();
    device ? pages_.move_to(*device, range, capacity) : pages_.move_to_host(range);
  });
}

void emulated_driver::advise(int device, memory_range memory, advice what, location where,
                             bool wanted) {
  check_hint(where.index().value_or(device), memory);
  const std::lock_guard lock(mutex_);
  std::vector<location>& places = advice_[{address_of(memory.data), what}];
  std::erase_if(places,
                [&](location each) { return what != advice::accessed_by || each == where; });
  if (wanted) places.push_back(where);
}

std::vector<location> emulated_driver::advice_on(const void* start, advice what) {
  const std::lock_guard lock(mutex_);
  return advice_[{address_of(start), what}];
}

bool emulated_driver::connect(int device, int peer) {
  const std::lock_guard lock(mutex_);
  if (!emulation_.refuse_peers) connected_.emplace(device, peer);
  return !emulation_.refuse_peers;
}

void emulated_driver::count_crossing(const void* dst, const void* src, std::size_t bytes) {
  if (devices_.size() == 1) return;
  const pointer_info to = inspect(dst);
  const pointer_info from = inspect(src);
  if (to.kind != memory_kind::device || from.kind != to.kind || to.device == from.device) return;
  const std::lock_guard lock(mutex_);
  if (connected_.contains({to.device, from.device})) peer_bytes_ += bytes;
}

std::unique_ptr<storage_reader> emulated_driver::open_storage(int device, const descriptor& file,
                                                              const std::filesystem::path& path,
                                                              bool natively) {
  if (natively && !traits(device).gpudirect_storage) return nullptr;
  return std::make_unique<emulated_reader>(file, path, storage_bytes_);
}

}  // namespace hostlink::detail
