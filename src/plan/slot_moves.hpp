#pragma once

#include <algorithm>
#include <memory>
#include <utility>

#include "plan/segment.hpp"
#include "staging/staged_work.hpp"
#include "staging/stream_enqueuer.hpp"

namespace hostlink::detail {

/// The device's side of copying packed segments: it moves each between its slot and its device end.
class slot_moves final : public device_work {
 public:
  slot_moves(direction way, std::shared_ptr<const segment_list> segments)
      : upload_(way == direction::upload), segments_(std::move(segments)) {}

  void enqueue(stream_enqueuer& stream, std::size_t offset, std::span<std::byte> slot,
               endpoint memory) const override {
    const auto move_part = [&](const segment& of, std::size_t first, std::size_t count,
                               std::size_t at) {
      std::byte* packed = slot.data() + at;
      if (of.layout && upload_) {
        stream.add(of.out_of_slot(first, count, packed), of.to, memory);
      } else if (of.layout) {
        stream.add(of.into_slot(first, count, packed), memory, of.from);
      } else if (upload_) {
        stream.add({of.dst + first, packed, count}, of.to, memory);
      } else {
        stream.add({packed, of.src + first, count}, memory, of.from);
      }
    };
    for_each_part(*segments_, offset, slot.size(), move_part);
    stream.flush();
  }

  [[nodiscard]] bool only_copies() const override {
    return std::ranges::all_of(*segments_, &segment::plain_on_device);
  }

 private:
  bool upload_;
  std::shared_ptr<const segment_list> segments_;
};

}  // namespace hostlink::detail
