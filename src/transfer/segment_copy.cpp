#include "transfer/segment_copy.hpp"

#include "array/host_copy.hpp"

namespace hostlink::detail {
namespace {

/// For the bytes at `offset` of an upload of `total_bytes`.
store store_into_ring(std::size_t offset, std::size_t total_bytes) {
  const bool cached = total_bytes >= tuning::cached_upload_bytes &&
                      total_bytes - offset > tuning::streamed_tail_bytes;
  return cached ? store::cached : store::streaming;
}

/// For a caller's destination of `total_bytes`.
store store_into_destination(std::size_t total_bytes) {
  return total_bytes >= tuning::streaming_store_bytes ? store::streaming : store::cached;
}

}  // namespace

void segment_copy::run(std::size_t offset, std::byte* slot, std::size_t bytes) const {
  run_with(way_ == direction::upload ? store_into_ring(offset, total_bytes_)
                                     : store_into_destination(total_bytes_),
           offset, slot, bytes);
}

void segment_copy::run_at_leisure(std::size_t offset, std::byte* slot, std::size_t bytes) const {
  const bool demote =
      way_ == direction::upload && total_bytes_ >= tuning::demoted_upload_bytes && can_demote();
  demote ? run_with(store::demoted, offset, slot, bytes) : run(offset, slot, bytes);
}

void segment_copy::run_with(store kind, std::size_t offset, std::byte* slot,
                            std::size_t bytes) const {
  const auto copy_part = [&](const segment& of, std::size_t first, std::size_t count,
                             std::size_t at) {
    std::byte* packed = slot != nullptr ? slot + at : nullptr;
    if (of.layout) {
      copy_on_host(of.host_leg(first, count, packed), kind);
    } else {
      copy_bytes(way_ == direction::upload ? packed : of.dst + first,
                 way_ == direction::download ? packed : of.src + first, count, kind);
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
    return transposes(each.host_leg(0, each.bytes, &any).layout);
  });
  return tiled ? tuning::transposed_piece_bytes : tuning::max_piece_bytes;
}

}  // namespace hostlink::detail
