// Which stream the store's calls work in.
#pragma once

#include <hostlink/array_ref.hpp>
#include <hostlink/error.hpp>

#include <span>
#include <string_view>
#include <vector>

#include "driver/driver.hpp"
#include "memory/classify.hpp"

namespace hostlink::detail {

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
              "A stash or a stored array cannot be written or read in a stream that is capturing "
              "a graph. Restore it into the graph's arrays before the graph is launched.");
}

}  // namespace hostlink::detail
