// The reference in support/numbers.hpp shares no code with the library.
#include <hwy/targets.h>

#include <algorithm>
#include <cfenv>
#include <cmath>
#include <cstring>
#include <numeric>
#include <random>

#include "base/text.hpp"
#include "support/numbers.hpp"
#include "support/support.hpp"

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

struct cases {
  bytes source;
  std::vector<std::uint64_t> expected;
};

cases cases_for(dtype from, dtype to, const std::vector<std::uint64_t>& samples) {
  cases all;
  for (const std::uint64_t each : samples) {
    const auto result = converted_bits(from, each, to);
    if (!result) continue;
    all.source.resize(all.source.size() + size_of(from));
    std::memcpy(&all.source.back() + 1 - size_of(from), &each, size_of(from));
    all.expected.push_back(*result);
  }
  return all;
}

testing::AssertionResult converts(dtype from, dtype to, const cases& all, memory_kind kind) {
  const memory src(kind, all.source);
  const memory dst(kind, bytes(all.expected.size() * size_of(to), 0xAB));
  const array_ref::extents shape{std::ssize(all.expected)};
  copy({static_cast<void*>(dst.data()), to, shape}, {static_cast<void*>(src.data()), from, shape},
       {}, {.convert = true});
  const bytes result = dst.read();
  for (std::size_t at = 0; at < all.expected.size(); ++at) {
    std::uint64_t actual = 0;
    std::memcpy(&actual, &result[at * size_of(to)], size_of(to));
    if (!same_number(to, actual, all.expected[at])) {
      return testing::AssertionFailure()
             << to_string(from) << " to " << to_string(to) << ", sample " << at << ": " << std::hex
             << actual << " is not " << all.expected[at];
    }
  }
  return testing::AssertionSuccess();
}

TEST(conversion, is_exact_on_every_vector_target_and_on_the_device) {
  for (const dtype from : convertible_types) {
    const std::vector samples = samples_of(from);
    for (const dtype to : convertible_types) {
      if (from == to || (is_float(from) && !is_float(to))) continue;
      const cases all = cases_for(from, to, samples);
      ASSERT_GT(all.expected.size(), 100);
      EXPECT_TRUE(converts(from, to, all, memory_kind::device));
      for (const auto target : hwy::SupportedAndGeneratedTargets()) {
        hwy::SetSupportedTargetsForTest(target);
        EXPECT_TRUE(converts(from, to, all, memory_kind::pageable)) << hwy::TargetName(target);
        hwy::SetSupportedTargetsForTest(0);
        if (!is_float(from)) break;  // Their loops are the same on every target.
      }
    }
  }
}

TEST(conversion, ignores_the_callers_rounding_mode) {
  IN_NEW_PROCESS("");
  const cases all = cases_for(dtype::float64, dtype::float32, samples_of(dtype::float64));
  std::fesetround(FE_UPWARD);
  EXPECT_TRUE(converts(dtype::float64, dtype::float32, all, memory_kind::pageable));
  EXPECT_EQ(std::fegetround(), FE_UPWARD);
}

void expect_refused(dtype from, dtype to, std::uint64_t misfit, memory_kind dst_kind,
                    memory_kind src_kind) {
  constexpr std::int64_t count = 777;
  bytes source(count * size_of(from));
  std::memcpy(&source[700 * size_of(from)], &misfit, size_of(from));
  const memory src(src_kind, source);
  const memory dst(dst_kind, bytes(count * size_of(to)));
  const array_ref into(static_cast<void*>(dst.data()), to, {count});
  const array_ref values(static_cast<void*>(src.data()), from, {count});
  const std::string shown = detail::text(" {:.0f} ", value_of(from, misfit));
  EXPECT_TRUE(fails(errc::overflow, {shown, to_string(to)},
                    [&] { copy(into, values, {}, {.convert = true}); }));
  EXPECT_TRUE(fails(errc::invalid_argument, {"no asynchronous form"},
                    [&] { copy_async(into, values, {}, {.convert = true}); }));
}

TEST(conversion, of_the_nearest_integers_that_do_not_fit_is_an_error_on_either_side) {
  const std::span integers = std::span(convertible_types).first(8);
  for (const dtype from : integers) {
    for (const dtype to : integers) {
      for (const long double beyond : {range_of(to).first - 1, range_of(to).second + 1}) {
        if (beyond < range_of(from).first || beyond > range_of(from).second) continue;
        expect_refused(from, to, nearest_bits(from, beyond), memory_kind::device,
                       memory_kind::pageable);
        expect_refused(from, to, nearest_bits(from, beyond), memory_kind::pinned,
                       memory_kind::device);
      }
    }
  }
}

TEST(conversion, that_fails_in_one_direction_fails_the_batch) {
  for (const char* limit : {"", "HOSTLINK_PINNED_LIMIT=0"}) {
    if (rerun_alone(limit)) continue;
    const std::array<int, 2> values{1, 300};
    std::array<std::int8_t, 2> back{};
    device_buffer<std::int8_t> narrow(2);
    device_buffer<int> wide(2);
    hostlink::copy(wide, values);
    const std::array dst{array_ref(narrow.data(), {2}), array_ref(back.data(), {1})};
    EXPECT_TRUE(fails(errc::overflow, {"300"}, [&] {
      copy(dst, std::array{array_ref(values.data(), {2}), array_ref(wide.data(), {1})}, {},
           {.convert = true});
    }));
    EXPECT_TRUE(fails(errc::overflow, {"300"}, [&] {
      copy({back.data(), {2}}, {wide.data(), {2}}, {}, {.convert = true});
    }));
    return;
  }
}

}  // namespace
}  // namespace hostlink::test
