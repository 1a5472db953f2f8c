#include "store/restoring.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "array/overlap.hpp"
#include "base/parallel.hpp"
#include "base/refuse.hpp"
#include "base/settings.hpp"
#include "base/text.hpp"
#include "codec/host_codec.hpp"
#include "memory/host_pages.hpp"
#include "store/codec_work.hpp"
#include "transfer/submit.hpp"

namespace hostlink::detail {

restoring::restoring(std::shared_ptr<const stash_contents> contents,
                     std::span<const std::size_t> indices, std::span<const array_ref> into,
                     stream_ref stream)
    : contents_(std::move(contents)), schedule_(std::make_shared<block_schedule>(side::src)) {
  const std::vector<endpoint> ends = ends_of(into, "destination");
  const bound_stream order = stream_near(ends, stream);
  device_ = order.device;
  std::vector<array_ref> dst;
  std::vector<array_ref> src;
  segment_list packed_bytes;
  for (std::size_t at = 0; at < into.size(); ++at) {
    const held_array& held = contents_->arrays[indices[at]];
    std::byte* bytes = contents_->memory.data() + held.offset;
    if (!held.packed()) {
      dst.push_back(into[at]);
      src.push_back(held.at(bytes));
      continue;
    }
    if (!packed_.emplace_back(&held, into[at], kernels_reach(ends[at], order)).by_kernel) continue;
    schedule_->add(into[at], ends[at], held);
    if (packed_bytes.empty() || packed_bytes.back().src + packed_bytes.back().bytes != bytes) {
      packed_bytes.push_back(
          {.src = bytes, .to = {memory_kind::device, device_}, .from = contents_->memory.end()});
    }
    packed_bytes.back().bytes += held.bytes;
  }
  batch raw = make_batch(dst, src);
  plan_context context = survey(raw.segments, order, caller::goes_on);
  context.captured = false;  // A run refuses a stream that is capturing then.
  raw_ = plan_transfer(std::move(raw), context);
  if (packed_bytes.empty()) return;
  unpacked_ = leg_for_device_work(std::move(packed_bytes), context);
  raw_.held.touched.push_back(
      address_range::of(contents_->memory.data(), contents_->memory.size()));
  for (const packed_pair& each : packed_) raw_.held.touched.push_back(addresses_of(each.dst));
}

void restoring::unpack_on_host(const packed_pair& pair, bound_stream stream) const {
  const held_array& held = *pair.held;
  const auto elements = std::make_shared<host_pages>(held.form.size_bytes(), no_node);
  const auto element_bytes = static_cast<std::uint32_t>(size_of(held.form.type()));
  std::vector<codec::block> blocks;
  std::byte* packed = contents_->memory.data() + held.offset;
  for (const std::uint32_t bytes : held.block_bytes) {
    const std::size_t first = blocks.size() * codec::block_elements;
    const std::size_t count =
        std::min<std::size_t>(codec::block_elements, held.form.size() - first);
    blocks.push_back({elements->data() + (first * element_bytes), packed,
                      static_cast<std::uint32_t>(count), element_bytes, bytes});
    packed += bytes;
  }
  for_each_in_parallel(blocks.size(), [&](std::size_t index) {
    codec::run_on_host(codec::pass::unpack, blocks[index], nullptr);
  });
  const array_ref src = held.at(elements->data());
  batch work = make_batch({&pair.dst, 1}, {&src, 1});
  work.held.owners.push_back(elements);
  detail::run(std::move(work), stream.ref());
}

transfer restoring::run(stream_ref stream, caller who) const {
  const bound_stream order = driver::get().bind(stream.on(device_));
  if (order.device != device_) {
    refuse(text("The restore was planned for device {}, and the stream is on device {}.", device_,
                order.device));
  }
  refuse_capture(order);
  transfer_plan plan = raw_;
  std::optional<workspace_lease> lease;
  std::shared_ptr<workspace> space;
  bool kernels = settings::get().kernels();
  if (unpacked_ && kernels) {
    if (driver::get().may_launch(order.device)) {
      space = lease.emplace(order, workspace_use::restoring).get();
    }
    kernels = space != nullptr;
  }
  plan.context.policy.kernels = plan.context.policy.kernels && kernels;
  if (unpacked_ && space) {
    plan.legs.emplace_back(*unpacked_).work.device = unpacking_work(schedule_, space);
    plan.held.owners.push_back(space);
  }
  for (const packed_pair& each : packed_) {
    if (!space || !each.by_kernel) unpack_on_host(each, order);
  }
  return plan.legs.empty() ? transfer() : submit(plan, order, {who});
}

}  // namespace hostlink::detail
