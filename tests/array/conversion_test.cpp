// The reference in support/numbers.hpp shares no code with the library.
#include <cfenv>
#include <cstring>

#include "base/text.hpp"
#include "support/conversion_cases.hpp"
#include "support/numbers.hpp"
#include "support/support.hpp"

namespace hostlink::test {
namespace {

testing::AssertionResult converts(const conversion_cases& all, memory_kind kind) {
  const memory src(kind, all.source);
  const memory dst(kind, bytes(all.expected.size() * size_of(all.to), 0xAB));
  const array_ref::extents shape{std::ssize(all.expected)};
  copy({static_cast<void*>(dst.data()), all.to, shape},
       {static_cast<void*>(src.data()), all.from, shape}, {}, {.convert = true});
  return all.match(dst.read());
}

TEST(conversion, is_exact_on_the_device) {
  for_each_conversion(
      [](const conversion_cases& all) { EXPECT_TRUE(converts(all, memory_kind::device)); });
}

TEST(conversion, ignores_the_callers_rounding_mode) {
  IN_NEW_PROCESS("");
  const conversion_cases all = cases_for(dtype::float64, dtype::float32);
  std::fesetround(FE_UPWARD);
  EXPECT_TRUE(converts(all, memory_kind::pageable));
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
