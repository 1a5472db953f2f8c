#include "saving/file_plan.hpp"

#include <algorithm>
#include <utility>

#include "array/array_file.hpp"
#include "base/refuse.hpp"
#include "base/text.hpp"

namespace hostlink::detail {
namespace {

/// Appends `count` of a part's elements from `first` on, as whole rows and pieces of rows.
// NOLINTNEXTLINE(misc-no-recursion): once for each axis.
void add_elements(const file_part& whole, std::size_t first, std::size_t count,
                  std::vector<file_part>& into) {
  const array_ref& array = whole.array;
  if (count == array.size()) {
    into.push_back(whole);
    return;
  }
  const std::size_t row = array.size() / static_cast<std::size_t>(array.shape()[0]);
  for (const std::size_t end = first + count; first < end; first += count) {
    const auto index = static_cast<std::int64_t>(first / row);
    const std::uint64_t offset = whole.offset + (first / row * row * size_of(array.type()));
    const std::size_t rows = first % row == 0 ? (end - first) / row : 0;
    if (rows > 0) {
      count = rows * row;
      into.push_back(
          {offset, array.slice(0, index, index + static_cast<std::int64_t>(rows)), whole.where});
    } else {
      count = std::min(end - first, row - (first % row));
      add_elements({offset, array.select(0, index), whole.where}, first % row, count, into);
    }
  }
}

}  // namespace

bool file_part::is_verbatim_on_host() const {
  return where.on_host() && !array.in_file() && array.is_row_major() &&
         array.byte_order() == std::endian::little;
}

void file_plan::add(std::uint64_t offset, const array_ref& array, std::string_view name) {
  if (array.size() == 0) return;
  if (offset < size() || offset % size_of(array.type()) != 0) {
    refuse(text("Tensor {} cannot lie at byte {} of a file.", excerpt(name), offset));
  }
  if (std::max(offset, array.size_bytes()) >= array_file::max_bytes / 2) {
    refuse("The tensors are larger than any file.");
  }
  parts_.push_back({offset, array, classify(array, text("tensor {}", excerpt(name)))});
}

void file_plan::add(std::string bytes) {
  if (bytes.empty()) return;
  const auto& kept = kept_.emplace_back(std::make_shared<std::string>(std::move(bytes)));
  add(size(), array_ref(kept->data(), dtype::uint8, {std::ssize(*kept)}), "header");
  parts_.back().is_plans_own = true;
}

std::vector<file_part> file_plan::between(std::uint64_t begin, std::uint64_t end) const {
  std::vector<file_part> found;
  auto each = std::ranges::upper_bound(parts_, begin, {}, &file_part::end);
  for (; each != parts_.end() && each->offset < end; ++each) {
    const std::size_t element = size_of(each->array.type());
    const std::uint64_t from = std::max(begin, each->offset);
    add_elements(*each, (from - each->offset) / element,
                 (std::min(end, each->end()) - from) / element, found);
  }
  return found;
}

array_ref as_in_file(const array_ref& like, std::byte* memory) {
  return {static_cast<void*>(memory),
          like.type(),
          {like.shape().begin(), like.shape().end()},
          {.byte_order = std::endian::little}};
}

}  // namespace hostlink::detail
