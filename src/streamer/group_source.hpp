#pragma once

#include <hostlink/streamer.hpp>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "driver/driver.hpp"
#include "memory/workspace.hpp"

namespace hostlink::detail {

/// A group's arrays, and how they lie in the room that it is given.
class group_source {
 public:
  struct delivery {
    const group_source* source;
    std::byte* room;
  };

  explicit group_source(array_group arrays);

  [[nodiscard]] std::size_t bytes() const { return bytes_; }
  [[nodiscard]] bool in_file() const;
  [[nodiscard]] bool has_packed_arrays() const;
  /// Whether a row cache serves it when only some rows are needed.
  [[nodiscard]] bool is_cached() const { return is_cached_; }
  /// Whether some array is in memory that the group does not keep alive.
  [[nodiscard]] bool borrows() const;
  /// Rises whenever one of the arrays is overwritten.
  [[nodiscard]] std::uint64_t version() const;

  [[nodiscard]] std::vector<array_ref> arrays_at(std::byte* room) const;
  /// Enqueues each group's copies into its room. Blocks until any read of a file has succeeded.
  static void send(std::span<const delivery> groups, bound_stream stream);

  /// The arrays' current values, once they have arrived in host memory. Refuses values that a graph
  /// cannot copy. `number` is what the error calls the group.
  [[nodiscard]] std::vector<array_ref> values_for_graph(std::size_t number) const;
  /// Adds the copies of those values into `room` to the graph that `stream` is capturing.
  void capture(std::span<const array_ref> values, std::byte* room, bound_stream stream,
               const std::shared_ptr<workspace>& space) const;

 private:
  array_group arrays_;
  std::size_t bytes_ = 0;
  bool is_cached_ = false;
};

}  // namespace hostlink::detail
