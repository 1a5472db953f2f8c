// What a stash holds.
#pragma once

#include <hostlink/array_ref.hpp>
#include <hostlink/error.hpp>

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "driver/driver.hpp"
#include "memory/classify.hpp"
#include "store/held_memory.hpp"

namespace hostlink::detail {

struct held_array {
  /// With no address and no gaps. The elements are held in the order in which they lay in memory.
  array_ref form;
  /// Where it is in the stash's memory.
  std::size_t offset = 0;
  std::size_t bytes = 0;
  /// The size of each block's packed form. Empty for an array that is raw.
  std::vector<std::uint32_t> block_bytes{};

  [[nodiscard]] bool packed() const { return !block_bytes.empty(); }

  /// The array, were its raw elements at `elements`.
  [[nodiscard]] array_ref at(void* elements) const {
    return {elements,
            form.type(),
            {form.shape().begin(), form.shape().end()},
            {{form.strides().begin(), form.strides().end()}, form.byte_order()}};
  }
};

struct stash_contents {
  stash_contents(std::size_t held_bytes, int device, bool will_be_pinned)
      : memory(held_bytes, device, will_be_pinned) {}

  std::vector<held_array> arrays;
  std::size_t nbytes = 0;
  held_memory memory;
};

/// Where each array is. An empty one is pageable.
inline std::vector<endpoint> ends_of(std::span<const array_ref> arrays, std::string_view name) {
  std::vector<endpoint> ends;
  ends.reserve(arrays.size());
  for (const array_ref& each : arrays) {
    ends.push_back(each.size() > 0 ? classify(each, name) : endpoint{});
  }
  return ends;
}

/// Binds stream 0 to the device of the first end that is on one, whose kernels can then reach it.
inline bound_stream stream_near(std::span<const endpoint> ends, stream_ref stream) {
  for (const endpoint& each : ends) {
    if (!each.on_host()) return driver::get().bind(stream.on(each.device));
  }
  return driver::get().bind(stream);
}

inline bool kernels_reach(endpoint end, bound_stream stream) {
  return end.kind == memory_kind::managed ||
         (end.kind == memory_kind::device && end.device == stream.device);
}

/// Throws if the stream is capturing a graph.
inline void refuse_capture(bound_stream stream) {
  if (!driver::get().capturing(stream)) return;
  throw error(errc::capturing,
              "A stash cannot be made or restored in a stream that is capturing a graph. Restore "
              "it into the graph's arrays before the graph is launched.");
}

}  // namespace hostlink::detail
