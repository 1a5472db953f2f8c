#include "saving/snapshot.hpp"

#include <hostlink/error.hpp>
#include <hostlink/stream.hpp>

#include <algorithm>
#include <atomic>
#include <mutex>
#include <optional>
#include <system_error>
#include <utility>
#include <vector>

#include "array/array_file.hpp"
#include "array/overlap.hpp"
#include "base/parallel.hpp"
#include "base/process.hpp"
#include "base/waiting.hpp"
#include "memory/device_frees.hpp"
#include "memory/host_pages.hpp"
#include "store/stored_values.hpp"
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

constexpr std::size_t piece_bytes = tuning::snapshot_piece_bytes;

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

  /// Points the parts into `block`, which is bytes. What they were goes to one of the images, at
  /// its place there.
  void move_to(const array_ref& block, endpoint where, file_plan& from_host,
               file_plan& from_device) const {
    for (const auto& [part, place] : placed_) {
      auto* start = static_cast<std::byte*>(const_cast<void*>(block.data())) + place;
      array_ref copy = array_file::beside(block, as_in_file(part->array, start));
      (part->where.on_host() ? from_host : from_device)
          .add({place, unwrapped(std::exchange(part->array, std::move(copy))), part->where});
      part->where = where;
    }
  }

 private:
  std::size_t alignment_;
  std::size_t bytes_ = 0;
  std::vector<std::pair<file_part*, std::size_t>> placed_;
};

struct arrangements {
  arrangements(std::span<file_plan> files, int own_device, std::size_t device_budget,
               snapshot::of_stored stored) {
    for (file_plan& file : files) {
      for (file_part& each : file.parts()) {
        if (stored == snapshot::of_stored::share && any_stored({&each.array, 1})) continue;
        const bool near = each.where.kind == memory_kind::device && each.where.device == own_device;
        if (!near || !device.add(each, device_budget)) host.add(each);
      }
    }
  }

  arrangement host{array_file::block_bytes};
  arrangement device{16};  // The widest word of a copy.
};

array_ref bytes_at(void* memory, std::size_t count) {
  return {memory, dtype::uint8, {static_cast<std::int64_t>(count)}};
}

/// Copies the parts of an image to their places in a block.
batch filling(std::byte* block, std::span<const file_part> parts) {
  std::vector<array_ref> dst;
  std::vector<array_ref> src;
  for (const file_part& each : parts) {
    dst.push_back(as_in_file(each.array, block + each.offset));
    src.push_back(each.array);
  }
  return make_batch(dst, src);
}

/// Faults new memory in on other threads, in order.
class faulting_ahead {
 public:
  faulting_ahead(std::byte* memory, std::size_t bytes)
      : bytes_(bytes), present_(ceil_div(bytes, piece_bytes)) {
    const auto fault_all = [this, memory] {
      const auto fault_page = [&](std::size_t index) {
        const std::size_t offset = index * huge_page_bytes;
        const std::size_t count = std::min(huge_page_bytes, bytes_ - offset);
        fault_in(address_range::of(memory + offset, count));
        present_[offset / piece_bytes] += count;
      };
      // With every CPU faulting, the thread that pins would take up to twice as long.
      const std::size_t worth_starting = (bytes_ / tuning::bytes_per_started_thread) + 1;
      for_each_in_parallel(ceil_div(bytes_, huge_page_bytes), fault_page,
                           std::min(worth_starting, tuning::page_faulters));
    };
    try {
      if (bytes > piece_bytes) task_.emplace("hostlink-helper", fault_all);
    } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): this thread will do it.
    }
    if (!task_) fault_all();
  }

  void wait_for_piece(std::size_t index) const {
    const std::size_t whole = std::min(piece_bytes, bytes_ - (index * piece_bytes));
    wait_until([&](const backoff&) {
      return present_[index].load() == whole ? poll_result::finished : poll_result::stalled;
    });
  }

 private:
  std::size_t bytes_;
  std::vector<std::atomic<std::size_t>> present_;
  std::optional<background_task> task_;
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

host_share take_host_memory(std::size_t bytes, int device) {
  if (host_share spare = exchange_spare(host_share()); spare && spare->size() >= bytes) {
    // A snapshot that was dropped early may still be arriving.
    wait_for_copies(address_range::of(spare->data(), spare->size()));
    return spare;
  }
  return std::make_shared<held_memory>(bytes + (bytes / tuning::snapshot_slack_share), device,
                                       false, held_memory::purpose::snapshot);
}

}  // namespace

snapshot::snapshot(std::span<file_plan> files, const save_order& order, std::size_t device_budget,
                   of_stored stored) {
  const bound_stream stream = order.stream();
  arrangements places(files, stream.device, device_budget, stored);
  on_device_ = take_device_memory(places.device.bytes(), stream.device, device_budget);
  if (places.device.bytes() > on_device_.bytes) {
    places = arrangements(files, stream.device, 0, stored);
  }
  host_ = take_host_memory(places.host.bytes(), stream.device);
  file_plan within_host;
  file_plan within_device;
  file_plan downloaded;
  const held_array image{.form = bytes_at(nullptr, host_->size()), .bytes = host_->size()};
  places.host.move_to(stored_values::in_memory(image, host_), {}, within_host, downloaded);
  places.device.move_to(bytes_at(on_device_.memory.get(), on_device_.bytes),
                        {memory_kind::device, stream.device}, within_device, within_device);

  const auto copy_host_arrays = [&] {
    for (const file_part& each : within_host.parts()) {
      if (any_in_flight() && !each.array.in_file()) wait_for_copies(addresses_of(each.array));
    }
    const hostlink::stream idle({.device = stream.device});
    run(filling(host_->data(), within_host.parts()), idle);
  };
  order.follow_earlier_work(copy_host_arrays);
  batch kept_near = filling(on_device_.memory.get(), within_device.parts());
  kept_near.held.owners.push_back(on_device_.memory);
  taking_ = start(std::move(kept_near), stream.ref());
  download(downloaded, stream);
  order.hold_later_work();
}

// Pinning holds up every thread's kernels for twice the link's time. Done later it would stall the
// program a second time, so it runs beside the download, and threads fault pages in ahead of it.
void snapshot::download(const file_plan& image, bound_stream stream) {
  const std::size_t from = std::min<std::size_t>(host_->unpinned_from(), image.size());
  const faulting_ahead faulting(host_->data() + from, image.size() - from);
  for (std::size_t begin = 0; begin < image.size(); begin += piece_bytes) {
    if (begin >= from) faulting.wait_for_piece((begin - from) / piece_bytes);
    if (host_->unpinned_from() == begin) host_->pin_next_piece(piece_bytes);
    batch some = filling(host_->data(), image.between(begin, begin + piece_bytes));
    if (!some.segments.empty()) taking_ = start(std::move(some), stream.ref());
  }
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
