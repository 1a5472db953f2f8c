#include "transfer/random_copy.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "support/numbers.hpp"

namespace hostlink::test {
namespace {

using extents = array_ref::extents;

/// A table with an index has this many rows more than are copied.
constexpr std::int64_t spare_rows = 3;

void reverse_parts(std::uint8_t* at, dtype type) {
  const std::size_t part = size_of(type) / (to_string(type).starts_with('c') ? 2 : 1);
  for (std::size_t done = 0; done < size_of(type); done += part)
    std::reverse(at + done, at + done + part);
}

template <class Index>
std::int64_t row_of(const std::vector<Index>& index, std::int64_t at) {
  const std::int64_t rows = std::ssize(index) + spare_rows;
  return index.empty() ? at : (index[at] + rows) % rows;
}

/// Converts the element at `from`, after changing it if it is a NaN or does not fit.
void convert_element(std::uint8_t* to, dtype to_type, std::uint8_t* from, dtype from_type) {
  std::uint64_t bits = 0;
  std::memcpy(&bits, from, size_of(from_type));
  while (std::isnan(value_of(from_type, bits)) || !converted_bits(from_type, bits, to_type))
    bits >>= 3;
  std::memcpy(from, &bits, size_of(from_type));
  bits = *converted_bits(from_type, bits, to_type);
  std::memcpy(to, &bits, size_of(to_type));
}

}  // namespace

/// An array with shuffled axes, gaps, reversals and an odd start, inside `contents`.
struct random_copy::placement {
  placement(extents of, dtype element, bool may_broadcast, std::mt19937& random)
      : shape(std::move(of)),
        type(element),
        strides(shape.size()),
        order(random() % 6 == 0 ? std::endian::big : std::endian::little) {
    const bool plain = random() % 3 == 0;
    const bool shuffled = !plain && random() % 2 == 0;
    const auto sometimes = [&] { return !plain && random() % 4 == 0; };
    std::vector<std::size_t> axes(shape.size());
    std::iota(axes.rbegin(), axes.rend(), 0);
    if (shuffled) std::ranges::shuffle(axes, random);
    start = sometimes() ? 3 : 16;
    auto stride = static_cast<std::int64_t>(size_of(type));
    for (const std::size_t axis : axes) {
      if (may_broadcast && sometimes()) continue;
      if (sometimes()) stride *= 2;
      strides[axis] = sometimes() ? -stride : stride;
      if (strides[axis] < 0) start += stride * (shape[axis] - 1);
      stride *= shape[axis];
    }
    contents = pattern(stride + 32, random());
  }

  /// In the host's byte order, until `swap` is called on it again.
  void swap(std::uint8_t* element) const {
    if (order != std::endian::native) reverse_parts(element, type);
  }
  std::uint8_t* at(const extents& coordinates) {
    return &contents[std::inner_product(coordinates.begin(), coordinates.end(), strides.begin(),
                                        start)];
  }
  [[nodiscard]] array_ref in(const memory& held) const {
    return {static_cast<void*>(held.data() + start), type, shape, {strides, order}};
  }

  extents shape;
  dtype type;
  extents strides;
  std::endian order;
  std::int64_t start;
  bytes contents;
};

random_copy::random_copy(std::mt19937& random, std::int64_t most_elements,
                         std::optional<std::pair<int, int>> devices)
    : random_(random), devices_(std::move(devices)), by_rows_(random() % 2 == 0) {
  if (by_rows_) choose_rows();
  for (std::size_t pairs = 1 + (random() % 3); pairs > 0; --pairs) add_pair(most_elements);
}

memory& random_copy::add_memory(const bytes& contents, bool destination) {
  if (!devices_) return memories_.emplace_back(all_kinds.at(random_() % 4), contents);
  return memories_.emplace_back(memory_kind::device, contents,
                                destination ? devices_->first : devices_->second);
}

void random_copy::choose_rows() {
  axis_ = random_() % 3;
  row_count_ = 1 + (random_() % 40);
  const std::int64_t rows = row_count_ + spare_rows;
  if (random_() % 3 != 0) {
    dst_index_.resize(rows);
    std::iota(dst_index_.begin(), dst_index_.end(), -2);
    if (random_() % 4 != 0) std::ranges::shuffle(dst_index_, random_);
    dst_index_.resize(row_count_);
  }
  src_index_.resize(random_() % 3 != 0 ? row_count_ : 0);
  for (auto& each : src_index_) each = static_cast<std::int64_t>(random_() % (2 * rows)) - rows;
}

std::pair<dtype, dtype> random_copy::choose_types() {
  constexpr std::array plain{dtype::uint8,     dtype::bfloat16,   dtype::float32,
                             dtype::complex64, dtype::complex128, dtype::clongdouble};
  const dtype same = plain.at(random_() % plain.size());
  const dtype from = convertible_types.at(random_() % convertible_types.size());
  const dtype to = convertible_types.at(is_float(from) ? 8 + (random_() % 4)
                                                       : random_() % convertible_types.size());
  if (random_() % 2 == 0) return {same, same};
  may_not_fit_ = may_not_fit_ || !is_float(to);
  return {to, from};
}

extents random_copy::choose_shape(std::int64_t most_elements) {
  extents shape(by_rows_ ? axis_ + (random_() % 2) : random_() % 5);
  std::int64_t count = std::max<std::int64_t>(row_count_, 1);
  for (auto& extent : shape) {
    extent = 1 + (random_() % (1 + (most_elements / count / 3)));
    if (random_() % 2 == 0) extent = std::bit_floor<std::size_t>(extent);
    count *= extent;
  }
  std::ranges::shuffle(shape, random_);
  if (by_rows_) shape.insert(shape.begin() + static_cast<std::ptrdiff_t>(axis_), row_count_);
  return shape;
}

void random_copy::add_pair(std::int64_t most_elements) {
  const extents shape = choose_shape(most_elements);
  const auto with_spare_rows = [&](bool indexed) {
    extents larger = shape;
    if (indexed) larger[axis_] += spare_rows;
    return larger;
  };
  const auto [to_type, from_type] = choose_types();
  placement to(with_spare_rows(!dst_index_.empty()), to_type, false, random_);
  placement from(with_spare_rows(!src_index_.empty()), from_type, true, random_);
  dsts_.push_back(to.in(add_memory(to.contents, true)));

  const std::int64_t count =
      std::accumulate(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies());
  extents at(shape.size());
  for (std::int64_t index = 0; index < count; ++index) {
    std::int64_t rest = index;
    for (std::size_t axis = 0; axis < shape.size(); rest /= shape[axis++])
      at[axis] = rest % shape[axis];
    const std::int64_t row = by_rows_ ? at[axis_] : 0;
    if (by_rows_) at[axis_] = row_of(dst_index_, row);
    std::uint8_t* dst = to.at(at);
    if (by_rows_) at[axis_] = row_of(src_index_, row);
    std::uint8_t* src = from.at(at);
    from.swap(src);
    if (to_type == from_type) {
      std::copy_n(src, size_of(to_type), dst);
    } else {
      convert_element(dst, to_type, src, from_type);
    }
    from.swap(src);
    to.swap(dst);
  }
  srcs_.push_back(from.in(add_memory(from.contents, false)));
  expected_.push_back(std::move(to.contents));
}

void random_copy::run(stream_ref stream, bool blocking) const {
  blocking = blocking || may_not_fit_;
  if (!by_rows_) {
    blocking ? hostlink::copy(dsts_, srcs_, stream, {.convert = true})
             : copy_async(dsts_, srcs_, stream, {.convert = true}).wait();
    return;
  }
  row_options options{.axis = axis_, .convert = true, .stream = stream};
  if (!dst_index_.empty()) options.dst_index = array_ref(dst_index_.data(), {row_count_});
  if (!src_index_.empty()) options.src_index = array_ref(src_index_.data(), {row_count_});
  blocking ? copy_rows(dsts_, srcs_, options) : copy_rows_async(dsts_, srcs_, options).wait();
}

testing::AssertionResult random_copy::arrived() const {
  for (std::size_t index = 0; index < expected_.size(); ++index) {
    if (auto result = same(memories_[2 * index].read(), expected_[index]); !result) {
      return result << " from " << to_string(memories_[(2 * index) + 1].kind()) << " "
                    << to_string(srcs_[index].type()) << " to "
                    << to_string(memories_[2 * index].kind()) << " "
                    << to_string(dsts_[index].type());
    }
  }
  return testing::AssertionSuccess();
}

}  // namespace hostlink::test
