#include "staging/stream_enqueuer.hpp"

#include <hostlink/error.hpp>

#include <algorithm>

#include "base/tuning.hpp"

namespace hostlink::detail {

kernel_table& stream_enqueuer::add_table(std::size_t bytes) {
  return *tables_.emplace_back(std::make_shared<kernel_table>(bytes));
}

std::int64_t stream_enqueuer::shift_for(endpoint end, mapping& known) const {
  if (end.kind != memory_kind::pinned) return 0;
  if (known.allocation != end.allocation) {
    const std::byte* start =
        strided_layout::moved(nullptr, static_cast<std::int64_t>(end.allocation));
    const std::uintptr_t mapped = address_of(driver::get().mapped_address(stream_.device, start));
    known = {end.allocation, static_cast<std::int64_t>(mapped - end.allocation)};
  }
  return known.shift;
}

void stream_enqueuer::add(block_move block, endpoint to, endpoint from) {
  // The driver refuses a copy that leaves its allocation.
  if (last_.bytes > 0 && block.dst == last_.dst + last_.bytes &&
      block.src == last_.src + last_.bytes && to.allocation == last_to_.allocation &&
      from.allocation == last_from_.allocation) {
    last_.bytes += block.bytes;
    return;
  }
  place_last();
  last_ = block;
  last_to_ = to;
  last_from_ = from;
}

void stream_enqueuer::place_last() {
  const block_move block = std::exchange(last_, {});
  if (block.bytes == 0) return;
  const method_policy policy = policy_.between(last_to_, last_from_, stream_.device);
  if (policy.coherent && (captured_ || block.bytes >= tuning::listed_part_bytes)) {
    launch(contiguous_part(block.dst, block.src, block.bytes), last_to_, last_from_);
    return;
  }
  if (!policy.coherent &&
      (last_to_.kind == memory_kind::pageable || last_from_.kind == memory_kind::pageable)) {
    copy_blocks({&block, 1});
    return;
  }
  // A graph would outlive the kernel's list.
  if (captured_ || choose_block_method(block.bytes, policy) != method::kernel) {
    for_engine_.push_back(block);
  } else {
    const std::pair shifts(shift_for(last_to_, dst_mapping_), shift_for(last_from_, src_mapping_));
    if (shifts != kernel_shifts_) launch_small_blocks();
    kernel_shifts_ = shifts;
    kernel_needed_ = kernel_needed_ || policy.coherent;
    if (!kernel_host_end_) kernel_host_end_ = host_side(last_to_, last_from_);
    for_kernel_.push_back(block);
  }
  if (for_kernel_.size() == tuning::blocks_in_list) launch_small_blocks();
  if (for_engine_.size() >= tuning::blocks_in_list) copy_blocks(std::exchange(for_engine_, {}));
}

void stream_enqueuer::add(const strided_part& part, endpoint to, endpoint from) {
  const strided_layout& layout = part.layout;
  const method chosen = choose_method(layout, to.on_host() || from.on_host(),
                                      policy_.between(to, from, stream_.device));
  // The layers of a cache, each with a few pages, are better off in one launch.
  const bool listed =
      !captured_ && !layout.convert.changes_bytes() && part.count < tuning::listed_part_bytes &&
      std::cmp_greater_equal(layout.run, tuning::listed_run_bytes) && !policy_.forced_method;
  if (chosen == method::kernel && !listed) {
    launch(part, to, from);
    return;
  }
  run_walker walker(part);
  for (run_list runs; walker.next(runs);) {
    if (chosen == method::rows && runs.count > 1) {
      driver::get().copy_2d(stream_, runs);
      continue;
    }
    for (std::int64_t at = 0; at < runs.count; ++at) {
      add({runs.dst_at(at), runs.src_at(at), runs.units}, to, from);
    }
  }
}

const std::int64_t* stream_enqueuer::on_device(const std::int64_t* index) {
  if (index == nullptr) return nullptr;
  const auto holder = std::ranges::find_if(
      tables_, [&](const auto& each) { return each->addresses().begin == address_of(index); });
  return static_cast<const std::int64_t*>((*holder)->on_device(stream_));
}

void stream_enqueuer::launch(strided_part part, endpoint to, endpoint from) {
  strided_layout& layout = part.layout;
  layout.dst.base = strided_layout::moved(layout.dst.base, shift_for(to, dst_mapping_));
  layout.src.base = strided_layout::moved(layout.src.base, shift_for(from, src_mapping_));
  layout.dst.index = on_device(layout.dst.index);
  layout.src.index = on_device(layout.src.index);
  mover_options options{host_side(to, from)};
  if (layout.convert.can_fail()) {
    const auto same_types = [&](const auto& each) {
      return each.first.from == layout.convert.from && each.first.to == layout.convert.to;
    };
    auto report = std::ranges::find_if(reports_, same_types);
    if (report == reports_.end()) {
      report = reports_.insert(report, {layout.convert, &add_table(sizeof(misfit))});
      report->second->as<misfit>().front() = {};
    }
    options.report = static_cast<misfit*>(report->second->on_device(stream_));
  }
  driver::get().move_strided(stream_, part, options);
}

void stream_enqueuer::launch_small_blocks() {
  const std::vector<block_move> blocks = std::exchange(for_kernel_, {});
  const mover_options options{std::exchange(kernel_host_end_, std::nullopt)};
  const bool needed = std::exchange(kernel_needed_, false) || policy_.forced_method;
  if (blocks.size() < (needed ? 1 : tuning::min_listed_blocks) ||
      !driver::get().offers(stream_.device, capability::kernels)) {
    for_engine_.insert(for_engine_.end(), blocks.begin(), blocks.end());
    return;
  }
  // A warp moves a block, so long ones are cut up to keep every warp busy.
  std::size_t count = 0;
  std::size_t total = 0;
  for (const block_move& each : blocks) {
    count += ceil_div(each.bytes, tuning::listed_block_bytes);
    total += each.bytes;
  }
  kernel_table& table = add_table(count * sizeof(block_move));
  auto next = table.as<block_move>().begin();
  for (const block_move& each : blocks) {
    for (std::size_t done = 0; done < each.bytes; done += tuning::listed_block_bytes) {
      *next++ = {strided_layout::moved(each.dst + done, kernel_shifts_.first),
                 strided_layout::moved(each.src + done, kernel_shifts_.second),
                 std::min(tuning::listed_block_bytes, each.bytes - done)};
    }
  }
  driver::get().move_blocks(stream_, {static_cast<block_move*>(table.on_device(stream_)), count},
                            total, options);
}

void stream_enqueuer::copy_blocks(std::span<const block_move> blocks) const {
  driver& gpu = driver::get();
  if (!captured_ && blocks.size() >= tuning::min_batched_blocks && gpu.copy_batch(stream_, blocks))
    return;
  for (const block_move& each : blocks) gpu.copy(stream_, each.dst, each.src, each.bytes);
}

void stream_enqueuer::flush() {
  // The usual case, which is worth no list.
  if (for_engine_.empty() && for_kernel_.empty() && !policy_.forced_method && !policy_.coherent) {
    if (const block_move only = std::exchange(last_, {}); only.bytes > 0) copy_blocks({&only, 1});
    return;
  }
  place_last();
  launch_small_blocks();
  copy_blocks(std::exchange(for_engine_, {}));
}

void stream_enqueuer::check_fit() {
  for (const auto& [how, table] : reports_) {
    table->fetch(stream_);
    const std::uint64_t value = table->as<misfit>().front().value;
    if (value != 0) throw misfit_error(how, value);
  }
}

}  // namespace hostlink::detail
