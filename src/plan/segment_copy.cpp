#include "plan/segment_copy.hpp"

#include <bit>
#include <utility>

#include "array/host_copy.hpp"

namespace hostlink::detail {
namespace {

/// For a caller's destination of `total_bytes`.
store store_into_destination(std::size_t total_bytes) {
  return total_bytes >= tuning::streaming_store_bytes ? store::streaming : store::cached;
}

}  // namespace

segment_copy::segment_copy(direction way, std::shared_ptr<const segment_list> segments,
                           std::size_t total_bytes, const plan_context& context)
    : way_(way),
      segments_(std::move(segments)),
      total_bytes_(total_bytes),
      through_cache_(total_bytes >= tuning::cached_upload_bytes &&
                     context.workers >= tuning::caching_workers),
      may_demote_(way == direction::upload && context.may_demote(total_bytes)),
      demotes_(may_demote_ && (context.demoted_sizes & std::bit_floor(total_bytes)) != 0) {}

void segment_copy::run(std::size_t offset, std::byte* slot, std::size_t bytes) const {
  move(offset, slot, bytes, demotes_);
}

// What is stored through the cache is always worth demoting in time that is spare.
void segment_copy::run_at_leisure(std::size_t offset, std::byte* slot, std::size_t bytes) const {
  move(offset, slot, bytes, demotes_ || (may_demote_ && through_cache_));
}

void segment_copy::move(std::size_t offset, std::byte* slot, std::size_t bytes, bool demote) const {
  const bool cached = through_cache_ && total_bytes_ - offset > tuning::streamed_tail_bytes;
  const store into_ring = cached ? store::cached : store::streaming;
  const store kind = way_ == direction::upload ? into_ring : store_into_destination(total_bytes_);
  const auto copy_part = [&](const segment& of, std::size_t first, std::size_t count,
                             std::size_t at) {
    std::byte* packed = slot != nullptr ? slot + at : nullptr;
    if (of.layout) {
      copy_on_host(of.host_half(first, count, packed), kind);
    } else {
      copy_bytes(way_ == direction::upload ? packed : of.dst + first,
                 way_ == direction::download ? packed : of.src + first, count,
                 demote && count >= tuning::min_piece_bytes ? store::demoted : kind);
    }
  };
  for_each_part(*segments_, offset, bytes, copy_part);
  if (kind == store::streaming) fence_streaming_stores();
}

std::size_t segment_copy::max_piece_bytes() const {
  const bool tiled = std::ranges::any_of(*segments_, [&](const segment& each) {
    if (!each.layout || way_ == direction::host_to_host)
      return each.layout && transposes(*each.layout);
    std::byte any{};
    return transposes(each.host_half(0, each.bytes, &any).layout);
  });
  return tiled ? tuning::transposed_piece_bytes : tuning::max_piece_bytes;
}

}  // namespace hostlink::detail
