#include "array/row_index.hpp"

#include <hostlink/error.hpp>

#include <algorithm>
#include <vector>

#include "base/bytes.hpp"
#include "base/text.hpp"

namespace hostlink::detail {
namespace {

std::vector<std::int64_t> sorted(std::span<const std::int64_t> indices) {
  std::vector<std::int64_t> result(indices.begin(), indices.end());
  std::ranges::sort(result);
  return result;
}

}  // namespace

void resolve_indices(std::span<std::int64_t> indices, std::int64_t rows, std::string_view name) {
  // A pass that vectorises, for the usual case. The top bit is set by any index that is outside.
  std::uint64_t signs = 0;
  for (const std::uint64_t each : indices)
    signs |= each | (static_cast<std::uint64_t>(rows) - 1 - each);
  if (signs >> 63 == 0) return;
  for (std::int64_t& each : indices) {
    if (each < -rows || each >= rows) {
      throw error(errc::out_of_range,
                  text("{}[{}] is {}, which is outside the {} rows of its array.", name,
                       &each - indices.data(), each, rows));
    }
    if (each < 0) each += rows;
  }
}

std::optional<std::int64_t> first_repeat(std::span<const std::int64_t> indices, std::int64_t rows) {
  constexpr std::size_t word_bits = 64;
  // Clearing a word of marks costs a small part of what sorting an index does.
  constexpr std::size_t words_for_each_index = 16;
  const std::size_t words = ceil_div(rows, word_bits);
  if (words > indices.size() * words_for_each_index) {
    const std::vector<std::int64_t> ordered = sorted(indices);
    const auto found = std::ranges::adjacent_find(ordered);
    return found != ordered.end() ? std::optional(*found) : std::nullopt;
  }
  std::vector<std::uint64_t> seen(words);
  for (const std::uint64_t each : indices) {
    const std::uint64_t mark = std::uint64_t{1} << (each % word_bits);
    if ((seen[each / word_bits] & mark) != 0) return each;
    seen[each / word_bits] |= mark;
  }
  return std::nullopt;
}

bool share_a_row(std::span<const std::int64_t> a, std::span<const std::int64_t> b) {
  const std::vector<std::int64_t> ordered = sorted(a);
  return std::ranges::any_of(
      b, [&](std::int64_t each) { return std::ranges::binary_search(ordered, each); });
}

}  // namespace hostlink::detail
