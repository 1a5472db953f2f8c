#pragma once

#include <hostlink/array_ref.hpp>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "array/strided.hpp"
#include "codec/format.hpp"
#include "memory/workspace.hpp"
#include "staging/stream_enqueuer.hpp"
#include "store/held_array.hpp"

namespace hostlink::detail {

/// The blocks of some device arrays, in the order in which their packed forms cross the link.
/// Neighbours that fit one window together are a round.
class block_schedule {
 public:
  struct round {
    std::size_t first_block = 0;
    std::size_t blocks = 0;
    /// Among the packed bytes of all rounds.
    std::size_t begin = 0;
    std::size_t end = 0;
  };

  /// `held` is the side of a copy that the store is on.
  explicit block_schedule(side held) : held_(held) {}

  /// Adds the blocks of `held` that have the elements of `part`, which lie with no gaps from
  /// `first_element` on. Only unpacking takes less than a whole array. An array that has yet to be
  /// measured has no `block_bytes`.
  void add(const array_ref& on_device, endpoint where, const held_array& held,
           const array_ref& part, std::size_t first_element);

  [[nodiscard]] std::size_t blocks() const { return blocks_.size(); }
  [[nodiscard]] std::span<const round> rounds() const { return rounds_; }

  /// Where the packed byte at `offset` is in a window that holds that round.
  [[nodiscard]] std::byte* place(std::byte* window, std::size_t index, std::size_t offset) const;

  /// Enqueues a pass over one round's blocks, whose packed forms are in `window`. `counters` has
  /// one for each block of the schedule.
  void launch(codec::pass which, std::size_t index, std::byte* window, std::uint32_t* counters,
              const workspace& space, stream_enqueuer& stream) const;

 private:
  struct device_end {
    std::byte* elements;
    endpoint where;
    codec::number type;
    /// Null if the kernels can use all of the elements where they are.
    std::shared_ptr<const strided_layout> layout;
  };
  struct scheduled_block {
    std::size_t array;
    /// Of the block's `count` elements, the device array has `wanted` that follow `skipped`, as
    /// its elements from `first_element` on.
    std::size_t first_element;
    std::uint32_t skipped;
    std::uint32_t wanted;
    std::uint32_t count;
    /// Whether its elements pass through the workspace.
    bool indirect;
    std::uint32_t bytes;
    std::size_t offset;
  };

  void move_elements(const scheduled_block& of, const workspace& space,
                     stream_enqueuer& stream) const;

  side held_;
  std::vector<device_end> arrays_;
  std::vector<scheduled_block> blocks_;
  std::vector<round> rounds_;
};

}  // namespace hostlink::detail
