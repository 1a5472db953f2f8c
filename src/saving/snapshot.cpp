#include "saving/snapshot.hpp"

#include <hostlink/error.hpp>
#include <hostlink/stream.hpp>

#include <algorithm>
#include <mutex>
#include <utility>
#include <vector>

#include "array/array_file.hpp"
#include "array/overlap.hpp"
#include "base/process.hpp"
#include "memory/device_frees.hpp"
#include "transfer/submit.hpp"

namespace hostlink::detail {
namespace {

/// Puts a value in the one place where the last snapshot's is kept, and returns what was there.
template <class Memory>
Memory exchange_spare(Memory other) {
  static auto* const mutex = new std::mutex;
  static auto* const kept = new Memory;
  const std::lock_guard lock(*mutex);
  return std::exchange(*kept, std::move(other));
}

using host_share = std::shared_ptr<held_memory>;

/// Parts, each with a place in one block of memory.
class arrangement {
 public:
  /// A part lies as far past a multiple of `alignment` as it does in its file.
  explicit arrangement(std::size_t alignment) : alignment_(alignment) {}

  [[nodiscard]] std::size_t bytes() const { return bytes_; }

  /// False if the block would be larger than `limit`.
  bool add(file_part& part, std::size_t limit = SIZE_MAX) {
    const std::size_t place = bytes_ + ((part.offset - bytes_) % alignment_);
    if (place + part.array.size_bytes() > limit) return false;
    if (place >= array_file::max_bytes) throw std::bad_alloc();
    placed_.emplace_back(&part, place);
    bytes_ = place + part.array.size_bytes();
    return true;
  }

  struct copies {
    std::vector<array_ref> dst;
    std::vector<array_ref> src;
  };

  /// Points the parts into the block, and lists the copies that fill it.
  void move_to(std::byte* block, copies& from_host, copies& from_device) const {
    if (placed_.empty()) return;
    const endpoint where = classify(block, bytes_, "snapshot");
    for (const auto& [part, place] : placed_) {
      copies& list = std::exchange(part->where, where).on_host() ? from_host : from_device;
      list.dst.push_back(as_in_file(part->array, block + place));
      list.src.push_back(std::exchange(part->array, list.dst.back()));
    }
  }

 private:
  std::size_t alignment_;
  std::size_t bytes_ = 0;
  std::vector<std::pair<file_part*, std::size_t>> placed_;
};

struct arrangements {
  arrangements(std::span<file_plan> files, int own_device, std::size_t device_budget) {
    for (file_plan& file : files) {
      for (file_part& each : file.parts()) {
        const bool near = each.where.kind == memory_kind::device && each.where.device == own_device;
        if (near && device.add(each, device_budget)) continue;
        host.add(each);
        downloads = downloads || !each.where.on_host();
      }
    }
  }

  arrangement host{array_file::block_bytes};
  arrangement device{16};  // The widest word of a copy.
  bool downloads = false;
};

/// Allocating takes longer than the copy does. The memory is null if the device has no room.
device_share take_device_memory(std::size_t bytes, int device, std::size_t budget) {
  device_share spare = exchange_spare(device_share());
  if (bytes == 0) return {};
  if (spare.device == device && spare.bytes >= bytes && spare.bytes <= budget) {
    wait_for_copies(address_range::of(spare.memory.get(), spare.bytes));
    return spare;
  }
  spare = {};
  bytes = std::min(budget, bytes + (bytes / tuning::snapshot_slack_share));
  try {
    return {device, bytes, new_device_scratch(device, bytes)};
  } catch (const error& failure) {
    if (failure.code() != errc::out_of_device_memory) throw;
    return {};
  }
}

/// Returns whether the memory is new.
bool take_host_memory(std::size_t bytes, int device, host_share& memory) {
  memory = exchange_spare(host_share());
  if (memory && memory->size() >= bytes) {
    // A snapshot that was interrupted may still be arriving.
    wait_for_copies(address_range::of(memory->data(), memory->size()));
    return false;
  }
  memory = nullptr;
  memory = std::make_shared<held_memory>(bytes + (bytes / tuning::snapshot_slack_share), device,
                                         false, held_memory::purpose::snapshot);
  return true;
}

}  // namespace

snapshot::snapshot(std::span<file_plan> files, bound_stream stream, std::size_t device_budget) {
  arrangements places(files, stream.device, device_budget);
  on_device_ = take_device_memory(places.device.bytes(), stream.device, device_budget);
  if (places.device.bytes() > on_device_.bytes) places = arrangements(files, stream.device, 0);
  const bool is_new = take_host_memory(places.host.bytes(), stream.device, host_);
  downloads_ = places.downloads;
  arrangement::copies now;
  arrangement::copies in_order;
  places.host.move_to(host_->data(), now, in_order);
  places.device.move_to(on_device_.memory.get(), now, in_order);
  batch of_host = make_batch(now.dst, now.src);
  batch of_device = make_batch(in_order.dst, in_order.src);
  of_device.held.owners.push_back(on_device_.memory);

  for (const array_ref& each : now.src) {
    if (any_in_flight()) wait_for_copies(addresses_of(each));
  }
  const hostlink::stream idle({.device = stream.device});
  run(std::move(of_host), idle);
  // Only a caller that waits has threads fault memory in ahead of the download.
  const bool waits = is_new && downloads_ && host_->size() >= tuning::awaited_snapshot_bytes;
  taking_ = start(std::move(of_device), stream.ref(), {waits ? caller::waits : caller::goes_on});
}

void snapshot::finish() {
  taking_.wait();
  if (downloads_ && host_) host_->pin_if_allowed();
}

void snapshot::release() noexcept {
  process::clean_up([&] {
    release_ended();
    if (on_device_.memory) exchange_spare(std::exchange(on_device_, {}));
    if (host_) exchange_spare(std::exchange(host_, nullptr));
  });
}

void trim_device_snapshot() { exchange_spare(device_share()); }

std::size_t trim_snapshot() {
  trim_device_snapshot();
  const host_share dropped = exchange_spare(host_share());
  return dropped ? dropped->size() : 0;
}

}  // namespace hostlink::detail
