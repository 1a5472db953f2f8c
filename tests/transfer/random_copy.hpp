// A copy between arrays with random shapes, strides, types, rows and kinds of memory.
#pragma once

#include <deque>
#include <random>
#include <vector>

#include "support/support.hpp"

namespace hostlink::test {

class random_copy {
 public:
  /// The result to expect is worked out here, an element at a time. With `devices`, the
  /// destinations are on the first and the sources on the second.
  random_copy(std::mt19937& random, std::int64_t most_elements,
              std::optional<std::pair<int, int>> devices = std::nullopt);

  void run(stream_ref stream, bool blocking) const;
  [[nodiscard]] testing::AssertionResult arrived() const;

 private:
  struct placement;
  void choose_rows();
  memory& add_memory(const bytes& contents, bool destination);
  void add_pair(std::int64_t most_elements);
  std::pair<dtype, dtype> choose_types();
  array_ref::extents choose_shape(std::int64_t most_elements);

  std::mt19937& random_;
  std::optional<std::pair<int, int>> devices_;
  bool by_rows_;
  std::size_t axis_ = 0;
  std::int64_t row_count_ = 0;
  std::vector<std::int32_t> dst_index_;
  std::vector<std::int64_t> src_index_;
  bool may_not_fit_ = false;

  std::deque<memory> memories_;
  std::vector<array_ref> dsts_;
  std::vector<array_ref> srcs_;
  std::vector<bytes> expected_;
};

}  // namespace hostlink::test
