#include "store/holding.hpp"

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <optional>
#include <utility>

#include "array/overlap.hpp"
#include "base/process.hpp"
#include "base/refuse.hpp"
#include "driver/device_wait.hpp"
#include "store/codec_work.hpp"
#include "store/staging_speed.hpp"
#include "store/stored_values.hpp"
#include "store/streams.hpp"
#include "transfer/submit.hpp"

namespace hostlink::detail {
namespace {

constexpr std::size_t raw_alignment = 256;

/// An array like `source` with no gaps, whose axes lie in the same order in memory.
array_ref held_form(const array_ref& source) {
  const std::span shape = source.shape();
  std::vector<std::size_t> axes(shape.size());
  std::iota(axes.begin(), axes.end(), 0);
  std::ranges::sort(axes, {}, [&](std::size_t axis) {  // The innermost comes first.
    const std::int64_t stride = source.strides()[axis];
    return std::pair(stride == 0 ? INT64_MAX : std::abs(stride), shape.size() - axis);
  });
  array_ref::extents strides(shape.size());
  auto stride = static_cast<std::int64_t>(size_of(source.type()));
  for (const std::size_t axis : axes) {
    strides[axis] = std::exchange(stride, stride * std::max<std::int64_t>(shape[axis], 1));
  }
  return {static_cast<const void*>(nullptr),
          source.type(),
          {shape.begin(), shape.end()},
          {std::move(strides), source.byte_order()}};
}

/// Empty for an array that is held raw whatever its values.
std::optional<codec::number> coded_as(const array_ref& source) {
  const bool suits =
      source.byte_order() == std::endian::native && source.size() >= codec::tile_elements;
  return suits ? codec::number_of(source.type()) : std::nullopt;
}

/// One call of `hold_arrays` or `hold_for_updates`.
class holder {
 public:
  holder(std::span<const array_ref> sources, const stash_options& options,
         page_reserve* reserve = nullptr)
      : sources_(sources),
        options_(options),
        reserve_(reserve),
        ends_(ends_of(sources, "array")),
        stream_(stream_near(ends_, options.stream)),
        memories_(sources.size()),
        counters_(sources.size()) {
    refuse_capture(stream_);
    held_.reserve(sources.size());
    for (std::size_t index = 0; index < sources.size(); ++index) {
      held_.push_back({.form = held_form(sources[index]), .bytes = sources[index].size_bytes()});
      const std::optional<codec::number> number = coded_as(sources[index]);
      if (options.pack && number && kernels_reach(ends_[index], stream_) &&
          driver::get().may_launch(stream_.device)) {
        held_.back().number = *number;
        to_pack_.push_back(index);
      }
    }
  }

  std::vector<array_ref> run(std::span<const held_room> rooms, bool may_grow) {
    if (!to_pack_.empty()) measure_if_there_is_room();
    take_rooms(rooms);
    const std::shared_ptr memory = lay_out_the_rest(may_grow);
    download(memory_kind::pinned);
    download(memory_kind::pageable);
    lease_.reset();
    if (options_.memory == stash_memory::pinned) {
      memory->pin();
    } else if (pinning_pays(*memory)) {
      memory->pin_if_allowed();
    }
    std::vector<array_ref> stored;
    stored.reserve(held_.size());
    for (std::size_t index = 0; index < held_.size(); ++index) {
      stored.push_back(stored_values::in_memory(std::move(held_[index]), memories_[index]));
    }
    return stored;
  }

 private:
  [[nodiscard]] std::shared_ptr<block_schedule> schedule(
      std::span<const std::size_t> indices) const {
    auto made = std::make_shared<block_schedule>(side::dst);
    for (const std::size_t index : indices) {
      made->add(sources_[index], ends_[index], held_[index], held_[index].form, 0);
    }
    return made;
  }

  /// The stream is idle, and each pass over the counters is brief, so nothing interrupts them.
  void copy_counters(void* dst, const void* src, std::size_t count) const {
    driver::get().copy(stream_, dst, src, count * sizeof(std::uint32_t));
    driver::get().sync_stream(stream_);
  }

  void measure_if_there_is_room() {
    space_ = lease_.emplace(stream_, workspace_use::once).get();
    try {
      if (space_) keep_what_shrinks(measure());
    } catch (const error& failure) {
      // Loading the kernels takes device memory too.
      if (failure.code() != errc::out_of_device_memory) throw;
      space_ = nullptr;
    }
    short_of_room_ = !space_;
    std::erase_if(to_pack_, [&](std::size_t index) { return !held_[index].packed(); });
  }

  /// The bytes of each block's tiles.
  std::vector<std::uint32_t> measure() {
    std::size_t blocks = 0;
    std::erase_if(to_pack_, [&](std::size_t index) {
      blocks += ceil_div(sources_[index].size(), codec::block_elements);
      return blocks > counters_in(*space_).size();
    });
    const auto all = schedule(to_pack_);
    std::vector<std::uint32_t> sizes(all->blocks());
    if (sizes.empty()) return sizes;
    std::uint32_t* counters = counters_in(*space_).data();
    table_list tables;
    stream_enqueuer stream(stream_, {}, false, tables);
    wait_for_stream(stream_);
    try {
      // Loading a kernel may wait for the device, which `restore_async` should not.
      driver::get().run_codec(stream_, codec::pass::unpack, {.blocks = {}, .size = 1});
      copy_counters(counters, sizes.data(), sizes.size());
      all->launch(codec::pass::measure, 0, space_->window(0), counters, *space_, stream);
      copy_counters(sizes.data(), counters, sizes.size());
    } catch (...) {
      process::clean_up([&] { driver::get().sync_stream(stream_); });
      throw;
    }
    return sizes;
  }

  void keep_what_shrinks(const std::vector<std::uint32_t>& measured) {
    auto next = measured.begin();
    for (const std::size_t index : to_pack_) {
      held_array& array = held_[index];
      const auto own = next;
      std::vector<std::uint32_t> block_bytes;
      for (std::size_t left = array.form.size(); left > 0;) {
        const codec::block each{.count = static_cast<std::uint32_t>(
                                    std::min<std::size_t>(left, codec::block_elements))};
        block_bytes.push_back(each.table_bytes() + *next++);
        left -= each.count;
      }
      const std::size_t bytes = std::reduce(block_bytes.begin(), block_bytes.end(), std::size_t{0});
      if (bytes > array.bytes - (array.bytes / tuning::least_saved_share)) continue;
      array.bytes = bytes;
      array.block_bytes = std::move(block_bytes);
      counters_[index].assign(own, next);
    }
  }

  void take_rooms(std::span<const held_room> rooms) {
    for (std::size_t index = 0; index < rooms.size(); ++index) {
      const held_room& room = rooms[index];
      if (!room.memory || held_[index].bytes > room.bytes) continue;
      memories_[index] = room.memory;
      held_[index].offset = room.offset;
      held_[index].room = room.bytes;
    }
  }

  /// Takes one block for the arrays that have no room, with the raw ones first.
  std::shared_ptr<held_memory> lay_out_the_rest(bool may_grow) {
    std::size_t total = 0;
    for (const bool packed : {false, true}) {
      for (std::size_t index = 0; index < held_.size(); ++index) {
        held_array& each = held_[index];
        if (memories_[index] || each.packed() != packed) continue;
        const std::size_t spare = packed && may_grow ? each.bytes / tuning::spare_room_share : 0;
        each.room = packed && !may_grow ? each.bytes : round_up(each.bytes + spare, raw_alignment);
        each.offset = std::exchange(total, total + each.room);
      }
    }
    auto memory = std::make_shared<held_memory>(total, stream_.device,
                                                options_.memory == stash_memory::pinned,
                                                held_memory::purpose::stash, reserve_);
    std::ranges::replace(memories_, nullptr, memory);
    return memory;
  }

  /// Fills the arrays that are held in one kind of memory.
  void download(memory_kind kind) {
    std::vector<array_ref> dst;
    std::vector<array_ref> src;
    std::vector<std::size_t> packed;
    for (std::size_t index = 0; index < held_.size(); ++index) {
      if (memories_[index]->kind() != kind) continue;
      if (held_[index].packed()) {
        packed.push_back(index);
        continue;
      }
      dst.push_back(laid_at(memories_[index]->data() + held_[index].offset, held_[index].form));
      src.push_back(unwrapped(sources_[index]));
    }
    batch raw = make_batch(dst, src);
    const segment_list packed_bytes = segments_for(packed);
    segment_list all = raw.segments;
    all.insert(all.end(), packed_bytes.begin(), packed_bytes.end());
    if (all.empty()) return;
    plan_context context = survey(all, stream_, caller::waits);
    context.policy.kernels = context.policy.kernels && !short_of_room_;
    transfer_plan plan = plan_transfer(std::move(raw), context);
    std::vector<std::uint32_t> counters;
    if (!packed.empty()) {
      plan.legs.push_back(leg_for_device_work(packed_bytes, context));
      plan.legs.back().work.device = packing_work(schedule(packed), space_);
      plan.held.owners.push_back(space_);
      for (const segment& each : packed_bytes) {
        plan.held.touched.push_back(address_range::of(each.dst, each.bytes));
      }
      for (const std::size_t index : packed) {
        plan.held.touched.push_back(addresses_of(sources_[index]));
        counters.insert(counters.end(), counters_[index].begin(), counters_[index].end());
      }
      copy_counters(counters_in(*space_).data(), counters.data(), counters.size());
    }
    submit(plan, stream_, {caller::waits});
    if (!packed.empty()) check_unchanged(counters);
  }

  /// Where the packed bytes of these arrays go, with neighbours as one segment.
  [[nodiscard]] segment_list segments_for(std::span<const std::size_t> packed) const {
    segment_list runs;
    for (const std::size_t index : packed) {
      std::byte* begin = memories_[index]->data() + held_[index].offset;
      const endpoint to = memories_[index]->end();
      if (runs.empty() || runs.back().to != to || runs.back().dst + runs.back().bytes != begin) {
        runs.push_back({.dst = begin, .to = to, .from = space_->end()});
      }
      runs.back().bytes += held_[index].bytes;
    }
    return runs;
  }

  void check_unchanged(std::span<std::uint32_t> counters) const {
    copy_counters(counters.data(), counters_in(*space_).data(), counters.size());
    if (std::ranges::count(counters, 0U) == std::ssize(counters)) return;
    refuse(
        "An array changed while it was being stashed. Stash it in the stream that writes it, or "
        "wait for that stream first.");
  }

  [[nodiscard]] bool pinning_pays(const held_memory& memory) const {
    if (options_.memory == stash_memory::preferably_pinned) return true;
    return options_.memory == stash_memory::automatic && !short_of_room_ &&
           staging_falls_short({memory.data(), memory.size()}, stream_);
  }

  std::span<const array_ref> sources_;
  const stash_options& options_;
  page_reserve* reserve_;
  std::vector<endpoint> ends_;
  bound_stream stream_;
  std::vector<held_array> held_;
  std::vector<std::size_t> to_pack_;
  std::vector<std::shared_ptr<const held_memory>> memories_;  // Where each array is held.
  std::vector<std::vector<std::uint32_t>> counters_;  // The measured size of each array's blocks.
  std::shared_ptr<workspace> space_;
  std::optional<workspace_lease> lease_;
  bool short_of_room_ = false;
};

}  // namespace

std::vector<array_ref> hold_arrays(std::span<const array_ref> arrays, const stash_options& options,
                                   page_reserve* reserve) {
  return holder(arrays, options, reserve).run({}, false);
}

std::vector<array_ref> hold_for_updates(std::span<const array_ref> arrays,
                                        const stash_options& options,
                                        std::span<const held_room> rooms) {
  return holder(arrays, options).run(rooms, true);
}

}  // namespace hostlink::detail
