#include "support/conversion_cases.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <random>

#include "support/numbers.hpp"

namespace hostlink::test {
namespace {

using sample_list = std::vector<std::uint64_t>;

void add_around(sample_list& samples, std::uint64_t value) {
  samples.insert(samples.end(), {value - 1, value, value + 1});
}

void add_integer_ties(sample_list& samples, unsigned bits) {
  for (unsigned top = 0; top < bits; ++top) {
    for (unsigned half = 0; half <= top; ++half) {
      const std::uint64_t tie = (std::uint64_t{1} << top) | (std::uint64_t{1} << half);
      for (const std::uint64_t each : {tie, tie | (std::uint64_t{2} << half), 0 - tie})
        add_around(samples, each);
    }
  }
}

void add_float_ties(sample_list& samples, dtype type) {
  for (const dtype narrow : {dtype::float16, dtype::bfloat16, dtype::float32}) {
    if (size_of(narrow) >= size_of(type)) continue;
    const std::uint64_t step = narrow == dtype::float32 ? 262'139 : 1;
    for (std::uint64_t low = 0; std::isfinite(value_of(narrow, low)); low += step) {
      const long double tie = (value_of(narrow, low) + unbounded_value_of(narrow, low + 1)) / 2;
      add_around(samples, nearest_bits(type, low % 4 < 2 ? tie : -tie));
    }
  }
  for (const long double each : {0.0L, -0.0L, HUGE_VALL, -HUGE_VALL, 0x1.ffffffp127L})
    add_around(samples, nearest_bits(type, each));
}

/// Every value of a 16-bit type. For a wider one, the values halfway between neighbours of each
/// narrower float type, and those just to either side; and random ones.
sample_list samples_of(dtype type) {
  const unsigned bits = 8 * size_of(type);
  sample_list samples(bits <= 16 ? std::size_t{1} << bits : 5000);
  std::iota(samples.begin(), samples.end(), 0);
  if (bits <= 16) return samples;
  std::ranges::generate(samples, std::mt19937_64(1));
  is_float(type) ? add_float_ties(samples, type) : add_integer_ties(samples, bits);
  for (std::uint64_t& each : samples) each &= ~std::uint64_t{0} >> (64 - bits);
  return samples;
}

conversion_cases cases_among(dtype from, dtype to, const std::vector<std::uint64_t>& samples) {
  conversion_cases all{from, to};
  for (const std::uint64_t each : samples) {
    const auto result = converted_bits(from, each, to);
    if (!result) continue;
    all.source.resize(all.source.size() + size_of(from));
    std::memcpy(&all.source.back() + 1 - size_of(from), &each, size_of(from));
    all.expected.push_back(*result);
  }
  return all;
}

}  // namespace

conversion_cases cases_for(dtype from, dtype to) { return cases_among(from, to, samples_of(from)); }

void for_each_conversion(const std::function<void(const conversion_cases&)>& check) {
  for (const dtype from : convertible_types) {
    const std::vector samples = samples_of(from);
    for (const dtype to : convertible_types) {
      if (from == to || (is_float(from) && !is_float(to))) continue;
      const conversion_cases all = cases_among(from, to, samples);
      ASSERT_GT(all.expected.size(), 100);
      check(all);
    }
  }
}

testing::AssertionResult conversion_cases::match(const bytes& result) const {
  for (std::size_t at = 0; at < expected.size(); ++at) {
    std::uint64_t actual = 0;
    std::memcpy(&actual, &result[at * size_of(to)], size_of(to));
    if (!same_number(to, actual, expected[at])) {
      return testing::AssertionFailure()
             << to_string(from) << " to " << to_string(to) << ", sample " << at << ": " << std::hex
             << actual << " is not " << expected[at];
    }
  }
  return testing::AssertionSuccess();
}

}  // namespace hostlink::test
