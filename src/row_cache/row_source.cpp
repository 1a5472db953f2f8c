#include "row_cache/row_source.hpp"

#include <algorithm>
#include <utility>

#include "base/refuse.hpp"
#include "base/text.hpp"
#include "base/tuning.hpp"
#include "codec/row_work.hpp"
#include "store/stored_state.hpp"
#include "store/stored_values.hpp"

namespace hostlink::detail {
namespace {

constexpr std::size_t slot_alignment = 128;

std::uint32_t rows_in(const cached_array& given, std::size_t number) {
  const array_ref& form = given.stored.form();
  if (form.shape().empty() || form.size() == 0 || !form.is_row_major()) {
    refuse(text("Array {} has no rows to fetch, since it is a scalar, empty or not row-major.",
                number));
  }
  const std::int64_t rows = given.rows.value_or(form.shape()[0]);
  if (rows <= 0 || form.shape()[0] % rows != 0) {
    refuse(text("The first axis of array {} has an extent of {}, which is not {} equal rows.",
                number, form.shape()[0], rows));
  }
  if (rows > INT32_MAX) {
    refuse(
        text("Array {} has {} rows, and a row cache takes at most {}.", number, rows, INT32_MAX));
  }
  return static_cast<std::uint32_t>(rows);
}

/// An overwrite may have given the array a part or a view of other values.
bool is_all_of(const stored_values& whole, const array_ref& values) {
  return array_file::offset_of(values.data()) == 0 && values.is_row_major() &&
         values.byte_order() == std::endian::native && values.type() == whole.held().form.type() &&
         values.size() == whole.held().form.size();
}

}  // namespace

row_source::row_source(const cached_array& given, std::size_t number)
    : stored_(given.stored), keeps_(given.keep), rows_(rows_in(given, number)) {}

std::optional<codec::number> row_source::number() const {
  return codec::number_of(stored_.form().type());
}

std::size_t row_source::block_count() const {
  return number() ? ceil_div(stored_.form().size(), codec::block_elements) : 0;
}

std::uint64_t row_source::version_number() const { return stored_state::of(stored_).version(); }

row_source::version row_source::current() const {
  version now{.number = version_number(), .values = stored_.values()};
  const stored_values& whole = *stored_values::under(now.values);
  const held_memory* memory = whole.memory();
  if (memory == nullptr || memory->kind() != memory_kind::pinned || !is_all_of(whole, now.values)) {
    return now;
  }
  now.pinned = memory->data() + whole.held().offset;
  now.held_bytes = whole.held().bytes;
  for (std::size_t block = 0; block < whole.held().block_bytes.size(); ++block) {
    now.blocks.push_back(whole.block(block) - now.pinned);
  }
  return now;
}

std::size_t row_source::slot_bytes(const version& of) const {
  const std::size_t size = stored_.form().size();
  // An overwrite may pack values that are raw now, and a packed row needs at least its table.
  const std::size_t table = number() ? codec::slot_table_bytes(size / rows_) : 0;
  if (of.blocks.empty()) return round_up(std::max(row_bytes(), table), slot_alignment);
  const std::size_t tiles = codec::tiles_touched(size / rows_) *
                            ceil_div(of.held_bytes, ceil_div(size, codec::tile_elements));
  return round_up(table + tiles + (tiles / tuning::spare_slot_share), slot_alignment);
}

}  // namespace hostlink::detail
