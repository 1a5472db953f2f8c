#include "base/parse.hpp"

#include <hostlink/error.hpp>

#include <charconv>
#include <cmath>
#include <string>

#include "base/text.hpp"

namespace hostlink::detail {
namespace {

std::string_view without_plus(std::string_view number) {
  if (number.size() > 1 && number[0] == '+' && number[1] != '-') number.remove_prefix(1);
  return number;
}

std::optional<double> unit_bytes(std::string_view unit) {
  if (unit.empty() || unit == "b" || unit == "byte" || unit == "bytes") return 1;
  const auto power = std::string_view("kmgtp").find(unit.front());
  if (power == std::string_view::npos) return std::nullopt;
  const auto rest = unit.substr(1);
  if (rest == "b") return std::pow(1000.0, power + 1);
  if (rest.empty() || rest == "i" || rest == "ib") return std::pow(1024.0, power + 1);
  return std::nullopt;
}

/// A number that is not negative, and the unit after it.
class quantity {
 public:
  quantity(std::string_view input, std::string_view name, std::string_view example)
      : input_(input), name_(name), example_(example) {
    // A comma is a decimal point to some and a thousands separator to others.
    if (input.find(',') != std::string_view::npos) throw refusal("a comma is ambiguous");
    const std::string_view whole = without_plus(trimmed(input));
    const auto [end, status] = std::from_chars(whole.begin(), whole.end(), number);
    if (status == std::errc::result_out_of_range) throw refusal("it is out of range");
    if (status != std::errc() || !std::isfinite(number)) throw refusal("it has no number");
    if (number < 0) throw refusal("it is negative");
    unit = trimmed({end, whole.end()});
  }

  [[nodiscard]] error refusal(std::string_view cause) const {
    return {errc::invalid_argument,
            text("{} is \"{}\": {}. Write {}.", name_, input_, cause, example_)};
  }

  double number = 0;
  std::string_view unit;

 private:
  std::string_view input_;
  std::string_view name_;
  std::string_view example_;
};

}  // namespace

std::optional<long long> parse_integer(std::string_view input) {
  input = without_plus(trimmed(input));
  long long value = 0;
  const auto [end, status] = std::from_chars(input.begin(), input.end(), value);
  if (status != std::errc() || end != input.end()) return std::nullopt;
  return value;
}

double parse_seconds(std::string_view input, std::string_view name) {
  const quantity time(input, name, "a time such as 80us, 12ms or 1.5s");
  const std::string unit = lower_case(time.unit);
  if (unit == "s" || unit == "sec" || unit == "seconds" || time.number == 0) return time.number;
  if (unit == "ms") return time.number / 1e3;
  if (unit == "us" || unit == "\u00B5s" || unit == "\u03BCs") return time.number / 1e6;
  if (unit == "ns") return time.number / 1e9;
  throw time.refusal(unit.empty() ? "it has no unit" : text("\"{}\" is not a unit", time.unit));
}

}  // namespace hostlink::detail

namespace hostlink {

std::size_t parse_size(std::string_view value, std::string_view name) {
  const detail::quantity size(value, name, "a size such as 512M, 2GiB or 1.5GB");
  const auto unit = detail::unit_bytes(detail::lower_case(size.unit));
  if (!unit) throw size.refusal(detail::text("\"{}\" is not a unit", size.unit));
  if (*unit == 1 && size.number != std::floor(size.number)) {
    throw size.refusal("it is a fraction of a byte");
  }
  const double bytes = std::round(size.number * *unit);
  if (bytes >= 0x1p63) throw size.refusal("it is out of range");
  return static_cast<std::size_t>(bytes);
}

}  // namespace hostlink
