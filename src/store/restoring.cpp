#include "store/restoring.hpp"

#include <utility>

#include "array/overlap.hpp"
#include "base/refuse.hpp"
#include "base/settings.hpp"
#include "base/text.hpp"
#include "store/codec_work.hpp"
#include "store/stored_values.hpp"
#include "store/streams.hpp"
#include "transfer/submit.hpp"

namespace hostlink::detail {
namespace {

/// Whether `src` is a run of packed elements that unpacking alone turns into those of `dst`.
bool is_packed_run(const array_ref& src, const array_ref& dst) {
  const stored_values* values = stored_values::under(src);
  if (values == nullptr || !values->held().packed()) return false;
  const dtype type = values->held().form.type();
  return src.type() == type && dst.type() == type && src.byte_order() == std::endian::native &&
         array_file::offset_of(src.data()) % size_of(type) == 0 &&
         hull_of(src).data() == src.data() && hull_of(src).size() == src.size_bytes() &&
         !may_overlap_itself(src);
}

}  // namespace

void restoring::pairs::add(const array_ref& to, const array_ref& from) {
  dst.push_back(to);
  src.push_back(from);
}

void restoring::pairs::copy_now(bound_stream stream) const {
  if (!dst.empty()) detail::run(make_batch(dst, src, {.convert = true}), stream.ref());
}

restoring::restoring(std::span<const array_ref> into, std::span<const array_ref> sources,
                     stream_ref stream)
    : sources_(sources.begin(), sources.end()) {
  const std::vector<endpoint> ends = ends_of(into, "destination");
  const bound_stream order = stream_near(ends, stream);
  device_ = order.device;
  pairs in_memory;
  for (std::size_t at = 0; at < into.size(); ++at) {
    if (into[at].size() == 0) continue;
    if (kernels_reach(ends[at], order) && is_packed_run(sources[at], into[at])) {
      add_packed(into[at], ends[at], sources[at]);
      continue;
    }
    const array_ref src = unwrapped(sources[at]);
    (src.in_file() ? by_workers_ : in_memory).add(into[at], src);
  }
  batch raw = make_batch(in_memory.dst, in_memory.src, {.convert = true});
  plan_context context = survey(raw.segments, order, caller::goes_on);
  context.captured = false;  // A run refuses a stream that is capturing then.
  raw_ = plan_transfer(std::move(raw), context);
  for (auto& [kind, each] : packed_) {
    for (const segment& run : each.bytes) {
      raw_.held.touched.push_back(address_range::of(run.src, run.bytes));
    }
    each.steps = leg_for_device_work(std::move(each.bytes), context);
  }
  for (const array_ref& each : by_kernel_.dst) raw_.held.touched.push_back(addresses_of(each));
}

void restoring::add_packed(const array_ref& dst, endpoint where, const array_ref& src) {
  const stored_values& values = *stored_values::under(src);
  const std::size_t first = array_file::offset_of(src.data()) / size_of(src.type());
  const std::size_t last_block = (first + src.size() - 1) / codec::block_elements;
  const std::byte* begin = values.block(first / codec::block_elements);
  const std::byte* end = values.block(last_block) + values.held().block_bytes[last_block];
  const endpoint from = values.memory()->end();
  packed_leg& own = packed_[from.kind];
  own.schedule->add(dst, where, values.held(), src, first);
  segment_list& bytes = own.bytes;
  if (bytes.empty() || bytes.back().from != from ||
      bytes.back().src + bytes.back().bytes != begin) {
    bytes.push_back({.src = begin, .to = {memory_kind::device, device_}, .from = from});
  }
  bytes.back().bytes += static_cast<std::size_t>(end - begin);
  by_kernel_.add(dst, src);
}

transfer restoring::run(stream_ref stream, caller who) const {
  const bound_stream order = driver::get().bind(stream.on(device_));
  if (order.device != device_) {
    refuse(text("The restore was planned for device {}, and the stream is on device {}.", device_,
                order.device));
  }
  refuse_capture(order);
  by_workers_.copy_now(order);
  transfer_plan plan = raw_;
  std::optional<workspace_lease> lease;
  std::shared_ptr<workspace> space;
  bool kernels = settings::get().kernels();
  if (!packed_.empty() && kernels) {
    if (driver::get().may_launch(order.device)) {
      space = lease.emplace(order, workspace_use::restoring).get();
    }
    kernels = space != nullptr;
  }
  plan.context.policy.kernels = plan.context.policy.kernels && kernels;
  if (space) {
    for (const auto& [kind, each] : packed_) {
      plan.legs.emplace_back(each.steps).work.device = unpacking_work(each.schedule, space);
    }
    plan.held.owners.push_back(space);
  } else {
    by_kernel_.copy_now(order);
  }
  return plan.legs.empty() ? transfer() : submit(plan, order, {who});
}

}  // namespace hostlink::detail
