#include <hostlink/dtype.hpp>
#include <hostlink/error.hpp>

#include <array>

#include "array/geometry.hpp"
#include "base/refuse.hpp"
#include "base/text.hpp"

namespace hostlink {
namespace {

struct description {
  std::string_view name;
  std::size_t bytes;
};

constexpr std::array<description, detail::dtype_count> descriptions{{
    {"bool", 1},
    {"int8", 1},
    {"int16", 2},
    {"int32", 4},
    {"int64", 8},
    {"uint8", 1},
    {"uint16", 2},
    {"uint32", 4},
    {"uint64", 8},
    {"float16", 2},
    {"bfloat16", 2},
    {"float32", 4},
    {"float64", 8},
    {"longdouble", sizeof(long double)},
    {"complex32", 4},
    {"complex64", 8},
    {"complex128", 16},
    {"clongdouble", 2 * sizeof(long double)},
    {"float8_e3m4", 1},
    {"float8_e4m3", 1},
    {"float8_e4m3b11fnuz", 1},
    {"float8_e4m3fn", 1},
    {"float8_e4m3fnuz", 1},
    {"float8_e5m2", 1},
    {"float8_e5m2fnuz", 1},
    {"float8_e5m3fnu", 1},
    {"float8_e8m0fnu", 1},
    {"float4_e2m1fn_x2", 1},
}};

const description& describe(dtype type) {
  const auto index = static_cast<std::size_t>(type);
  if (index < descriptions.size()) return descriptions[index];
  detail::refuse(detail::text("{} is not a dtype.", index));
}

}  // namespace

std::size_t size_of(dtype type) { return describe(type).bytes; }

std::string_view to_string(dtype type) { return describe(type).name; }

}  // namespace hostlink
