#include "io/npy.hpp"

#include <hostlink/error.hpp>

#include <algorithm>
#include <bit>
#include <charconv>
#include <optional>
#include <utility>

#include "array/geometry.hpp"
#include "base/refuse.hpp"
#include "io/npy_types.hpp"

namespace hostlink::detail {
namespace {

constexpr std::size_t version_end = npy_magic.size() + 2;

/// Reads the Python literals that a header is made of.
class literal_reader {
 public:
  explicit literal_reader(std::string_view header) : rest_(header) {}

  /// Skips `token` if it comes next.
  bool accept(std::string_view token) {
    skip_space();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) fail(text("'{}'", token));
  }

  void expect_end() {
    skip_space();
    if (!rest_.empty()) fail("the end");
  }

  /// Calls `item` for each one up to `closer`, which a comma may precede.
  template <class Item>
  void items(std::string_view closer, const Item& item) {
    while (!accept(closer)) {
      item();
      if (accept(",")) continue;
      expect(closer);
      return;
    }
  }

  std::string_view string() {
    accept("u");  // Python 2 wrote this, and the L after a number.
    const char quote = accept("\"") ? '"' : '\'';
    if (quote == '\'') expect("'");
    const std::size_t length = rest_.find(quote);
    if (length == std::string_view::npos) fail("a closing quote");
    const std::string_view value = rest_.substr(0, length);
    rest_.remove_prefix(length + 1);
    return value;
  }

  bool boolean() {
    if (accept("True")) return true;
    if (!accept("False")) fail("True or False");
    return false;
  }

  array_ref::extents shape() {
    array_ref::extents extents;
    expect("(");
    items(")", [&] {
      std::int64_t extent = 0;
      const auto [end, failure] =
          std::from_chars(rest_.data(), rest_.data() + rest_.size(), extent);
      if (failure == std::errc::result_out_of_range) throw malformed("Its shape overflows.");
      if (failure != std::errc() || extent < 0) fail("an extent of 0 or more");
      if (extents.size() == max_stored_dims) {
        throw malformed("Its shape has more than {} axes.", max_stored_dims);
      }
      rest_.remove_prefix(end - rest_.data());
      accept("L");
      extents.push_back(extent);
    });
    return extents;
  }

 private:
  void skip_space() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
  }

  [[noreturn]] void fail(std::string_view expected) const {
    throw malformed("Its header is malformed: expected {} at {}.", expected,
                    excerpt(rest_.substr(0, 20)));
  }

  std::string_view rest_;
};

struct header_fields {
  std::optional<std::string_view> descr;
  std::optional<bool> fortran_order;
  std::optional<array_ref::extents> shape;
};

header_fields read_fields(std::string_view header) {
  header_fields fields;
  literal_reader reader(header);
  reader.expect("{");
  reader.items("}", [&] {
    const std::string_view key = reader.string();
    reader.expect(":");
    if (key == "descr" && !fields.descr) {
      if (reader.accept("["))
        throw unreadable_type("It holds a structured array, not plain numbers.");
      fields.descr = reader.string();
    } else if (key == "fortran_order" && !fields.fortran_order) {
      fields.fortran_order = reader.boolean();
    } else if (key == "shape" && !fields.shape) {
      fields.shape = reader.shape();
    } else {
      throw malformed("Its header has the unknown or repeated key {}.", excerpt(key));
    }
  });
  reader.expect_end();
  return fields;
}

array_ref describe(const header_fields& fields, std::optional<dtype> void_type) {
  if (!fields.descr || !fields.fortran_order || !fields.shape) {
    throw malformed("Its header lacks one of descr, fortran_order and shape.");
  }
  const auto [type, order] = npy_type_of(*fields.descr, void_type);
  const array_ref packed = form_of(type, *fields.shape, "its array");
  array_options options{.byte_order = order};
  auto stride = static_cast<std::int64_t>(size_of(type));
  for (std::size_t axis = 0; *fields.fortran_order && axis < fields.shape->size(); ++axis) {
    options.strides.push_back(stride);
    stride *= std::max<std::int64_t>(packed.shape()[axis], 1);
  }
  return {packed.data(), type, *fields.shape, std::move(options)};
}

}  // namespace

file_contents parse_npy(const file_bytes& file) {
  const auto take = [&](std::uint64_t offset, std::uint64_t count) {
    if (offset + count > file.size) {
      throw malformed("It is truncated: it ends at byte {}, inside its header.", file.size);
    }
    return file.read(offset, count);
  };
  const std::string start = take(0, version_end);
  const unsigned major = static_cast<unsigned char>(start[version_end - 2]);
  const unsigned minor = static_cast<unsigned char>(start[version_end - 1]);
  if (!start.starts_with(npy_magic)) throw malformed("It is not an .npy file.");
  if (major < 1 || major > 3 || minor != 0) {
    throw malformed("Its .npy version is {}.{}, and hostlink reads 1.0 to 3.0.", major, minor);
  }
  const std::size_t length_bytes = major == 1 ? 2 : 4;
  const std::uint64_t length = from_little_endian(take(version_end, length_bytes));
  if (length > max_header_bytes) {
    throw malformed("Its header would take {} bytes, over the limit of 100 MB.", length);
  }
  const std::string header = take(version_end + length_bytes, length);
  array_ref form = describe(read_fields(header), file.void_type);
  // NumPy allows more after the array, such as a second one.
  const std::uint64_t offset = version_end + length_bytes + length;
  if (form.size_bytes() > file.size - offset) {
    throw malformed("It is truncated: the shape {} takes {} bytes, and {} follow the header.",
                    shape_text(form.shape()), form.size_bytes(), file.size - offset);
  }
  return {{{std::string(npy_entry), std::move(form), offset}}, {}};
}

file_layout lay_out_npy(const array_ref& array) {
  constexpr std::size_t length_bytes = 2;
  constexpr std::size_t alignment = 64;
  const std::optional<std::string> code = npy_code_of(array.type());
  if (!code) {
    refuse(text("The .npy format has no type for {}. Use save, which writes safetensors.",
                to_string(array.type())));
  }
  if (array.shape().size() > max_stored_dims) {
    refuse(text("The array has over {} axes.", max_stored_dims));
  }
  std::string fields =
      text("{{'descr': '{}{}', 'fortran_order': False, 'shape': {}, }}",
           size_of(array.type()) == 1 ? '|' : '<', *code, shape_text(array.shape()));
  const std::size_t before = version_end + length_bytes;
  fields.resize(round_up(before + fields.size() + 1, alignment) - before, ' ');
  fields.back() = '\n';
  std::string header = text("{}{}{}{}", npy_magic, to_little_endian(1, 2),
                            to_little_endian(fields.size(), length_bytes), fields);
  const std::size_t offset = header.size();
  return {std::move(header), {{std::string(npy_entry), row_major_form(array), offset}}};
}

}  // namespace hostlink::detail
