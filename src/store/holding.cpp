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

bool suits_codec(const array_ref& source) {
  return (source.type() == dtype::bfloat16 || source.type() == dtype::float32) &&
         source.byte_order() == std::endian::native && source.size() >= codec::tile_elements;
}

/// One call of `hold_arrays`.
class holder {
 public:
  holder(std::span<const array_ref> sources, const stash_options& options)
      : sources_(sources),
        options_(options),
        ends_(ends_of(sources, "array")),
        stream_(stream_near(ends_, options.stream)) {
    refuse_capture(stream_);
    held_.reserve(sources.size());
    for (std::size_t index = 0; index < sources.size(); ++index) {
      held_.push_back({.form = held_form(sources[index]), .bytes = sources[index].size_bytes()});
      if (options.pack && suits_codec(sources[index]) && kernels_reach(ends_[index], stream_) &&
          driver::get().may_launch(stream_.device)) {
        to_pack_.push_back(index);
      }
    }
  }

  std::vector<array_ref> run() {
    if (!to_pack_.empty()) measure_if_there_is_room();
    const std::size_t packed_from = lay_out();
    const bool pinned = options_.memory == stash_memory::pinned;
    const auto memory = std::make_shared<held_memory>(total_bytes_, stream_.device, pinned);
    download(*memory, packed_from);
    lease_.reset();
    if (pinned) {
      memory->pin();
    } else if (pinning_pays(*memory)) {
      memory->pin_if_allowed();
    }
    std::vector<array_ref> stored;
    stored.reserve(held_.size());
    for (held_array& each : held_)
      stored.push_back(stored_values::in_memory(std::move(each), memory));
    return stored;
  }

 private:
  [[nodiscard]] std::shared_ptr<block_schedule> schedule() const {
    auto made = std::make_shared<block_schedule>(side::dst);
    for (const std::size_t index : to_pack_) {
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
    const auto all = schedule();
    std::vector<std::uint32_t> sizes(all->blocks());
    if (sizes.empty()) return sizes;
    std::uint32_t* counters = counters_in(*space_).data();
    table_list tables;
    stream_enqueuer stream(stream_, {}, false, tables);
    wait_for_stream(stream_);
    try {
      // Loading a kernel may wait for the device, which `restore_async` should not.
      driver::get().run_codec(stream_, codec::pass::unpack,
                              {.blocks = {{.element_bytes = 2}}, .size = 1});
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
      counters_.insert(counters_.end(), own, next);
    }
  }

  /// Puts the raw arrays first, and returns where the packed ones begin.
  std::size_t lay_out() {
    for (held_array& each : held_) {
      if (each.packed()) continue;
      each.offset = total_bytes_;
      total_bytes_ += round_up(each.bytes, raw_alignment);
    }
    const std::size_t packed_from = total_bytes_;
    for (const std::size_t index : to_pack_) {
      held_[index].offset = std::exchange(total_bytes_, total_bytes_ + held_[index].bytes);
    }
    return packed_from;
  }

  void download(const held_memory& memory, std::size_t packed_from) {
    std::vector<array_ref> dst;
    std::vector<array_ref> src;
    for (std::size_t index = 0; index < held_.size(); ++index) {
      if (held_[index].packed()) continue;
      dst.push_back(laid_at(memory.data() + held_[index].offset, held_[index].form));
      src.push_back(unwrapped(sources_[index]));
    }
    batch raw = make_batch(dst, src);
    segment_list all = raw.segments;
    if (!to_pack_.empty()) {
      all.push_back({.dst = memory.data() + packed_from,
                     .bytes = total_bytes_ - packed_from,
                     .to = memory.end(),
                     .from = space_->end()});
    }
    if (all.empty()) return;
    plan_context context = survey(all, stream_, caller::waits);
    context.policy.kernels = context.policy.kernels && !short_of_room_;
    transfer_plan plan = plan_transfer(std::move(raw), context);
    if (!to_pack_.empty()) {
      plan.legs.push_back(leg_for_device_work({all.back()}, context));
      plan.legs.back().work.device = packing_work(schedule(), space_);
      plan.held.owners.push_back(space_);
      plan.held.touched.push_back(address_range::of(memory.data(), memory.size()));
      for (const std::size_t index : to_pack_) {
        plan.held.touched.push_back(addresses_of(sources_[index]));
      }
      copy_counters(counters_in(*space_).data(), counters_.data(), counters_.size());
    }
    submit(plan, stream_, {caller::waits});
    if (!to_pack_.empty()) check_unchanged();
  }

  void check_unchanged() {
    copy_counters(counters_.data(), counters_in(*space_).data(), counters_.size());
    if (std::ranges::count(counters_, 0U) == std::ssize(counters_)) return;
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
  std::vector<endpoint> ends_;
  bound_stream stream_;
  std::vector<held_array> held_;
  std::vector<std::size_t> to_pack_;
  std::vector<std::uint32_t> counters_;  // For the blocks of `to_pack_`.
  std::size_t total_bytes_ = 0;
  std::shared_ptr<workspace> space_;
  std::optional<workspace_lease> lease_;
  bool short_of_room_ = false;
};

}  // namespace

std::vector<array_ref> hold_arrays(std::span<const array_ref> arrays,
                                   const stash_options& options) {
  return holder(arrays, options).run();
}

}  // namespace hostlink::detail
