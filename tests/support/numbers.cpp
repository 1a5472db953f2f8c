#include "support/numbers.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

namespace hostlink::test {
namespace {

static_assert(std::numeric_limits<long double>::digits >= 64);

struct format {
  explicit format(dtype type) : bits(8 * static_cast<int>(size_of(type))) {
    if (type == dtype::float16) fraction = 10;
    if (type == dtype::bfloat16) fraction = 7;
    if (type == dtype::float32) fraction = 23;
  }

  [[nodiscard]] int bias() const { return (1 << (bits - fraction - 2)) - 1; }
  [[nodiscard]] std::uint64_t sign() const { return std::uint64_t{1} << (bits - 1); }
  [[nodiscard]] std::uint64_t one_exponent() const { return std::uint64_t{1} << fraction; }
  [[nodiscard]] std::uint64_t infinity() const { return sign() - one_exponent(); }

  int bits;
  int fraction = 52;
};

}  // namespace

bool is_float(dtype type) { return to_string(type).find("float") != std::string_view::npos; }

std::pair<long double, long double> range_of(dtype type) {
  const long double count = std::ldexp(1.0L, format(type).bits);
  const long double least = to_string(type).starts_with('u') ? 0 : -count / 2;
  return {least, least + (count - 1)};
}

long double unbounded_value_of(dtype type, std::uint64_t bits) {
  const format of(type);
  const auto exponent = static_cast<int>((bits & ~of.sign()) >> of.fraction);
  const std::uint64_t significand =
      (bits % of.one_exponent()) + (exponent > 0 ? of.one_exponent() : 0);
  const long double size = std::ldexp(static_cast<long double>(significand),
                                      std::max(exponent, 1) - of.bias() - of.fraction);
  return (bits & of.sign()) != 0 ? -size : size;
}

long double value_of(dtype type, std::uint64_t bits) {
  const format of(type);
  if (!is_float(type)) {
    const auto plain = static_cast<long double>(bits);
    return plain > range_of(type).second ? plain - std::ldexp(1.0L, of.bits) : plain;
  }
  const std::uint64_t magnitude = bits & ~of.sign();
  if (magnitude < of.infinity()) return unbounded_value_of(type, bits);
  return std::copysign(magnitude == of.infinity() ? HUGE_VALL : std::nanl(""),
                       magnitude == bits ? 1.0L : -1.0L);
}

std::uint64_t nearest_bits(dtype type, long double value) {
  const format of(type);
  if (!is_float(type))
    return static_cast<std::uint64_t>(value < 0 ? value + std::ldexp(1.0L, of.bits) : value);
  const std::uint64_t sign = std::signbit(value) ? of.sign() : 0;
  if (!std::isfinite(value)) return sign | of.infinity() | (std::isnan(value) ? 1 : 0);
  const int least = 1 - of.bias();
  const int exponent = value == 0 ? least : std::max(std::ilogb(value), least);
  if (exponent > of.bias()) return sign | of.infinity();
  const auto steps =
      static_cast<std::uint64_t>(std::rint(std::ldexp(std::fabs(value), of.fraction - exponent)));
  return sign | (((exponent - least) * of.one_exponent()) + steps);
}

std::optional<std::uint64_t> converted_bits(dtype from, std::uint64_t bits, dtype to) {
  const long double value = value_of(from, bits);
  if (!is_float(to) && (value < range_of(to).first || value > range_of(to).second))
    return std::nullopt;
  return nearest_bits(to, value);
}

bool same_number(dtype type, std::uint64_t a, std::uint64_t b) {
  return a == b || (std::isnan(value_of(type, a)) && std::isnan(value_of(type, b)));
}

}  // namespace hostlink::test
