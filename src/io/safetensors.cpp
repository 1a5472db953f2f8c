#include "io/safetensors.hpp"

#include <hostlink/error.hpp>

#include <algorithm>
#include <array>
#include <optional>
#include <tuple>
#include <utility>

#include "array/geometry.hpp"
#include "base/refuse.hpp"
#include "io/json.hpp"

namespace hostlink::detail {
namespace {

constexpr std::size_t length_bytes = 8;
constexpr std::string_view metadata_key = "__metadata__";

struct stored_type {
  std::string_view name;
  dtype type;
  /// For values smaller than a byte, which are loaded packed.
  std::int64_t packed_bits = 0;
};

constexpr auto stored_types = std::to_array<stored_type>({
    {"BOOL", dtype::boolean},
    {"U8", dtype::uint8},
    {"I8", dtype::int8},
    {"U16", dtype::uint16},
    {"I16", dtype::int16},
    {"U32", dtype::uint32},
    {"I32", dtype::int32},
    {"U64", dtype::uint64},
    {"I64", dtype::int64},
    {"F16", dtype::float16},
    {"BF16", dtype::bfloat16},
    {"F32", dtype::float32},
    {"F64", dtype::float64},
    {"C64", dtype::complex64},
    {"F8_E4M3", dtype::float8_e4m3fn},
    {"F8_E4M3FNUZ", dtype::float8_e4m3fnuz},
    {"F8_E5M2", dtype::float8_e5m2},
    {"F8_E5M2FNUZ", dtype::float8_e5m2fnuz},
    {"F8_E8M0", dtype::float8_e8m0fnu},
    {"F4", dtype::float4_e2m1fn_x2, 4},
    {"F6_E2M3", dtype::uint8, 6},
    {"F6_E3M2", dtype::uint8, 6},
});

/// One tensor as the header states it.
struct claim {
  std::string name;
  const stored_type* type = nullptr;
  std::optional<array_ref::extents> shape{};
  std::optional<array_ref::extents> offsets{};

  [[nodiscard]] std::string label() const { return text("tensor {}", excerpt(name)); }
};

using kind = json_value::kind;

void add_number(claim& to, json_path path, const json_value& value) {
  std::optional<array_ref::extents>& list = path[1] == "shape" ? to.shape : to.offsets;
  if (path.size() == 2 && value.is == kind::array) {
    list.emplace();
    return;
  }
  if (!list || value.is != kind::whole_number) {
    throw malformed("The {} of {} must be a list of whole numbers from 0 to 2^63 - 1.", path[1],
                    to.label());
  }
  if (!std::in_range<std::int64_t>(value.number)) {
    throw malformed("In the {} of {}, {} overflows.", path[1], to.label(), value.number);
  }
  if (list->size() == max_stored_dims) {
    throw malformed("The {} of {} has more than {} numbers.", path[1], to.label(), max_stored_dims);
  }
  list->push_back(static_cast<std::int64_t>(value.number));
}

void add_field(claim& to, json_path path, const json_value& value) {
  if (path[1] == "shape" || path[1] == "data_offsets") add_number(to, path, value);
  if (path[1] != "dtype") return;
  if (value.is != kind::string) throw malformed("The dtype of {} must be a string.", to.label());
  to.type = std::ranges::find(stored_types, value.text, &stored_type::name);
  if (to.type == stored_types.end()) {
    throw malformed("The type {} of {} is unknown.", excerpt(value.text), to.label());
  }
}

void add_metadata(file_metadata& to, json_path path, const json_value& value) {
  if (path.size() == 1 && (value.is == kind::object || value.is == kind::null)) return;
  if (path.size() == 1 || value.is != kind::string) {
    throw malformed("{} must map strings to strings.", metadata_key);
  }
  to.emplace(path[1], value.text);
}

/// Packed values keep their shape, but for the last axis, which counts bytes. If its values do not
/// end on a byte, the array is flat.
array_ref::extents shape_in_bytes(const claim& of, array_ref::extents shape) {
  const std::int64_t bits = of.type->packed_bits;
  const auto values = static_cast<std::int64_t>(form_of(dtype::uint8, shape, of.label()).size());
  const auto whole = [&](std::int64_t count) { return (count % 8) * bits % 8 == 0; };
  if (!whole(values)) {
    throw malformed("The {} values of {} bits in {} do not end on a byte.", values, bits,
                    of.label());
  }
  if (!whole(shape.back())) shape = {values};
  shape.back() = (shape.back() / 8 * bits) + (shape.back() % 8 * bits / 8);
  return shape;
}

listed_array checked(claim of, std::uint64_t data_bytes) {
  if (of.type == nullptr || !of.shape || !of.offsets || of.offsets->size() != 2) {
    throw malformed("The header must give {} a dtype, a shape and two data_offsets.", of.label());
  }
  const std::uint64_t begin = of.offsets->front();
  const std::uint64_t end = of.offsets->back();
  if (end < begin) {
    throw malformed("The offsets of {} run backwards, from {} to {}.", of.label(), begin, end);
  }
  array_ref form =
      form_of(of.type->type, of.type->packed_bits > 0 ? shape_in_bytes(of, *of.shape) : *of.shape,
              of.label());
  if (form.size_bytes() != end - begin) {
    throw malformed("The shape {} of {} takes {} bytes of {}, but its offsets span {}.",
                    shape_text(*of.shape), of.label(), form.size_bytes(), of.type->name,
                    end - begin);
  }
  if (end > data_bytes) {
    throw malformed(
        "It is truncated, or its offsets are wrong: {} ends at byte {} of the data, "
        "past the end at {}.",
        of.label(), end, data_bytes);
  }
  return {std::move(of.name), std::move(form), begin};
}

void check_tiling(const std::vector<listed_array>& arrays, std::uint64_t data_bytes) {
  std::uint64_t covered = 0;
  std::string_view previous;
  for (const listed_array& each : arrays) {
    if (each.offset < covered) {
      throw malformed("The offsets of tensors {} and {} overlap.", excerpt(previous),
                      excerpt(each.name));
    }
    if (each.offset > covered) {
      throw malformed("There is a gap of {} bytes before tensor {}, which the format forbids.",
                      each.offset - covered, excerpt(each.name));
    }
    covered += each.form.size_bytes();
    previous = each.name;
  }
  if (covered < data_bytes) {
    throw malformed("It has {} bytes after its last tensor, which the format forbids.",
                    data_bytes - covered);
  }
}

std::size_t header_length(const file_bytes& file) {
  if (file.size < length_bytes) {
    throw malformed("It is {}: it has {} bytes, and a safetensors file has at least 10.",
                    file.size == 0 ? "empty" : "truncated", file.size);
  }
  const std::uint64_t length = from_little_endian(file.read(0, length_bytes));
  if (length > max_header_bytes) {
    throw malformed(
        "It is not a valid safetensors file: its header would take {} bytes, over the "
        "limit of 100 MB.",
        length);
  }
  if (length > file.size - length_bytes) {
    throw malformed("It is truncated: its header takes {} bytes, and the whole file has {}.",
                    length, file.size);
  }
  return length;
}

const stored_type& type_to_store(const std::string& name, const array_ref& array) {
  const auto* found = std::ranges::find(stored_types, array.type(), &stored_type::type);
  const auto refuse = [&](const std::string& cause) {
    detail::refuse(text("Tensor {} {}.", excerpt(name), cause));
  };
  if (name == metadata_key) refuse("has the name that the format keeps for metadata");
  if (found == stored_types.end()) {
    refuse(text("is {}, which safetensors has no type for", to_string(array.type())));
  }
  if (array.shape().size() > max_stored_dims) refuse(text("has over {} axes", max_stored_dims));
  if (found->packed_bits > 0 && array.shape().empty()) refuse("holds a pair, and so needs an axis");
  return *found;
}

std::string entry_json(const listed_array& array, std::uint64_t begin) {
  const stored_type& type = type_to_store(array.name, array.form);
  std::string shape;
  for (const std::int64_t& extent : array.form.shape()) {
    const bool pairs = type.packed_bits > 0 && &extent == &array.form.shape().back();
    shape += text("{}{}", shape.empty() ? "" : ",",
                  static_cast<std::uint64_t>(extent) * (pairs ? 2 : 1));
  }
  return text(R"({}:{{"dtype":"{}","shape":[{}],"data_offsets":[{},{}]}})", json_string(array.name),
              type.name, shape, begin, begin + array.form.size_bytes());
}

}  // namespace

file_contents parse_safetensors(const file_bytes& file) {
  const std::size_t length = header_length(file);
  const std::uint64_t data_begin = length_bytes + length;
  const std::uint64_t data_bytes = file.size - data_begin;
  file_contents contents;
  std::optional<claim> current;
  const auto finish_claim = [&] {
    if (current) contents.arrays.push_back(checked(std::move(*current), data_bytes));
    current.reset();
  };
  walk_json(file.read(length_bytes, length), "The header",
            [&](json_path path, const json_value& value) {
              if (path.empty()) {
                if (value.is != kind::object) throw malformed("The header is not a JSON object.");
              } else if (path[0] == metadata_key) {
                add_metadata(contents.metadata, path, value);
              } else if (path.size() == 1) {
                finish_claim();
                current.emplace(claim{path[0]});
              } else {
                add_field(*current, path, value);
              }
            });
  finish_claim();

  const auto place = [](const listed_array& each) {
    return std::tuple(each.offset, each.form.size() > 0, std::string_view(each.name));
  };
  if (!std::ranges::is_sorted(contents.arrays, {}, place)) {
    std::ranges::sort(contents.arrays, {}, place);
  }
  check_tiling(contents.arrays, data_bytes);
  for (listed_array& each : contents.arrays) each.offset += data_begin;
  return contents;
}

file_layout lay_out_safetensors(const named_arrays& tensors, const file_metadata& metadata) {
  file_layout layout;
  for (const auto& [name, array] : tensors) {
    layout.arrays.push_back({name, row_major_form(array)});
  }
  // The widest types first, which aligns every tensor to its own.
  std::ranges::sort(layout.arrays, [](const listed_array& a, const listed_array& b) {
    return std::pair(size_of(b.form.type()), std::string_view(a.name)) <
           std::pair(size_of(a.form.type()), std::string_view(b.name));
  });
  std::string json = "{";
  const auto add = [&](const std::string& item) {
    json.append(json.back() == '{' ? "" : ",").append(item);
  };
  if (!metadata.empty()) {
    add(text(R"("{}":{{)", metadata_key));
    for (const auto& [key, value] : metadata)
      add(text("{}:{}", json_string(key), json_string(value)));
    json += '}';
  }
  std::uint64_t end = 0;
  for (listed_array& each : layout.arrays) {
    add(entry_json(each, end));
    each.offset = end;
    if (__builtin_add_overflow(end, each.form.size_bytes(), &end)) {
      detail::refuse("The tensors are larger than any file.");
    }
  }
  json += '}';
  json.resize(round_up(json.size(), length_bytes), ' ');
  if (json.size() > max_header_bytes) {
    detail::refuse(text("The names and metadata take {} bytes, over the format's limit of 100 MB.",
                        json.size()));
  }
  layout.header = to_little_endian(json.size(), length_bytes).append(json);
  for (listed_array& each : layout.arrays) each.offset += layout.header.size();
  return layout;
}

}  // namespace hostlink::detail
