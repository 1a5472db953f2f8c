#pragma once

#include <algorithm>
#include <cstring>
#include <deque>
#include <string>
#include <vector>

#include "support/support.hpp"
#include "support/weights.hpp"

namespace hostlink::test {

enum class rows_in { packed, raw, pageable, file };
inline constexpr std::array all_row_places{rows_in::packed, rows_in::raw, rows_in::pageable,
                                           rows_in::file};

using index_list = std::vector<std::int64_t>;

/// One fetch's arrays on the device, and the bytes that its destination must end with.
struct fetch_ends {
  static constexpr std::uint8_t untouched = 0x5A;

  [[nodiscard]] testing::AssertionResult is_right() const { return same(room.read(), expected); }

  bytes expected;
  memory room;
  memory index_memory;
  array_ref into;
  array_ref indices;
};

/// Stored arrays for a row cache, and their values.
class tables {
 public:
  struct shape {
    std::int64_t rows;
    std::int64_t columns;
    dtype type = dtype::bfloat16;
    spread how = spread::trained;
  };

  void add(const shape& like, rows_in where = rows_in::packed, bool keep = true) {
    shapes_.push_back(like);
    const on_device source = fill(values_.emplace_back(), like);
    const array_ref whole = shaped(source, like);
    const stash_options options{
        .memory = where == rows_in::pageable ? stash_memory::pageable : stash_memory::pinned,
        .pack = where != rows_in::raw};
    if (where == rows_in::file) {
      const auto path = folder_.path() / (std::to_string(arrays.size()) + ".safetensors");
      save(path, {{"table", whole}});
      arrays.push_back({.stored = stored_array(open(path)["table"], options), .keep = keep});
    } else {
      arrays.push_back({.stored = store({&whole, 1}, options).front(), .keep = keep});
    }
  }

  void overwrite(std::size_t array, spread how = spread::trained) {
    shapes_[array].how = how;
    const on_device source = fill(values_[array], shapes_[array]);
    arrays[array].stored.overwrite(shaped(source, shapes_[array]));
  }

  [[nodiscard]] std::size_t row_bytes(std::size_t array) const {
    return values_[array].size() / shapes_[array].rows;
  }
  [[nodiscard]] const bytes& values(std::size_t array) const { return values_[array]; }

  /// What a fetch must leave, from the values that the array has now.
  [[nodiscard]] bytes expected(std::size_t array, const index_list& indices,
                               const fetch_options& options = {}) const {
    const std::size_t size = row_bytes(array);
    const std::int64_t rows = shapes_[array].rows;
    bytes all(size * (options.keep_places ? rows : indices.size()), fetch_ends::untouched);
    for (std::size_t at = 0; at < indices.size(); ++at) {
      const std::int64_t row = indices[at] + (options.count_from_end && indices[at] < 0 ? rows : 0);
      if (row >= 0 && row < rows) {
        std::memcpy(&all[size * (options.keep_places ? row : at)], &values_[array][size * row],
                    size);
      } else if (!options.skip_out_of_range && !options.keep_places) {
        std::memset(&all[size * at], 0xFF, size);
      }
    }
    return all;
  }

  template <class Index = std::int64_t>
  fetch_ends& ends_for(std::size_t array, const index_list& indices,
                       const fetch_options& options = {}) {
    const std::vector<Index> typed(indices.begin(), indices.end());
    const auto* first = reinterpret_cast<const std::uint8_t*>(typed.data());
    const bytes wanted = expected(array, indices, options);
    const array_ref none(static_cast<void*>(nullptr), dtype::uint8, {0});
    fetch_ends& ends = *ends_.emplace_back(new fetch_ends{
        wanted, memory(memory_kind::device, bytes(wanted.size(), fetch_ends::untouched)),
        memory(memory_kind::device, bytes(first, first + (typed.size() * sizeof(Index)))), none,
        none});
    const dtype type = shapes_[array].type;
    ends.into = {static_cast<void*>(ends.room.data()),
                 type,
                 {static_cast<std::int64_t>(wanted.size() / size_of(type))}};
    ends.indices = {
        static_cast<void*>(ends.index_memory.data()), dtype_of<Index>, {std::ssize(indices)}};
    return ends;
  }

  /// Fetches in the default stream, and compares.
  testing::AssertionResult fetches(const row_cache& cache, std::size_t array,
                                   const index_list& indices, const fetch_options& options = {}) {
    const fetch_ends& ends = ends_for(array, indices, options);
    cache.fetch(array, ends.indices, ends.into, {}, options);
    return ends.is_right();
  }

  std::vector<cached_array> arrays;

 private:
  on_device fill(bytes& values, const shape& like) {
    const std::size_t count = like.rows * like.columns;
    const bool is_float = like.type != dtype::uint8 && like.type != dtype::int64;
    values = is_float ? weights(like.type, count, like.how, ++seed_)
                      : pattern(count * size_of(like.type), ++seed_);
    return {like.type, values};
  }
  static array_ref shaped(const on_device& source, const shape& like) {
    return {source.array.data(), like.type, {like.rows, like.columns}};
  }

  scratch_folder folder_;
  std::uint64_t seed_ = 0;
  std::vector<shape> shapes_;
  std::deque<bytes> values_;
  std::vector<std::unique_ptr<fetch_ends>> ends_;
};

}  // namespace hostlink::test
