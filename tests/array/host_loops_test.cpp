// These need no driver, so that they can be built for another processor and run under an emulator.
#include <hwy/targets.h>

#include <algorithm>

#include "array/geometry.hpp"
#include "array/host_copy.hpp"
#include "support/conversion_cases.hpp"
#include "support/numbers.hpp"

namespace hostlink::test {
namespace {

using detail::store;

void expect_exact(store kind, std::size_t size, std::size_t dst_skew, std::size_t src_skew) {
  const bytes source = pattern(src_skew + size + 1, 1);
  bytes result = pattern(dst_skew + size + 64, 2);
  bytes expected = result;
  std::copy_n(&source[src_skew], size, &expected[dst_skew]);
  detail::copy_bytes(reinterpret_cast<std::byte*>(&result[dst_skew]),
                     reinterpret_cast<const std::byte*>(&source[src_skew]), size, kind);
  EXPECT_TRUE(same(result, expected)) << size << " bytes, skews " << dst_skew << ", " << src_skew;
}

TEST(host_loops, copy_exactly_on_every_target_that_this_cpu_has) {
  for (const auto target : hwy::SupportedAndGeneratedTargets()) {
    SCOPED_TRACE(hwy::TargetName(target));
    hwy::SetSupportedTargetsForTest(target);
    for (const store kind : {store::cached, store::streaming, store::demoted}) {
      for (const std::size_t size : {0, 1, 63, 64, 65, 4097, 16383, 16384, 16449, 50001}) {
        for (const std::size_t skew : {0, 1, 16, 47}) expect_exact(kind, size, skew, skew * 3 % 7);
      }
    }
  }
  hwy::SetSupportedTargetsForTest(0);
}

void copy_here(const array_ref& dst, const array_ref& src,
               const std::optional<detail::row_choice>& rows = {}) {
  const detail::strided_layout layout = detail::pair_up(dst, src, rows);
  detail::copy_on_host({layout, 0, layout.size()});
}

TEST(host_loops, convert_exactly_on_every_target_that_this_cpu_has) {
  for_each_conversion([](const conversion_cases& all) {
    const array_ref::extents shape{std::ssize(all.expected)};
    for (const auto target : hwy::SupportedAndGeneratedTargets()) {
      hwy::SetSupportedTargetsForTest(target);
      bytes result(all.expected.size() * size_of(all.to), 0xAB);
      copy_here({static_cast<void*>(result.data()), all.to, shape},
                {static_cast<const void*>(all.source.data()), all.from, shape});
      hwy::SetSupportedTargetsForTest(0);
      EXPECT_TRUE(all.match(result)) << " on " << hwy::TargetName(target);
      if (!is_float(all.from)) break;  // Their loops are the same on every target.
    }
  });
}

TEST(host_loops, transpose_gather_and_swap_bytes_exactly) {
  constexpr std::int64_t side = 203;
  const bytes source = pattern(side * side * 2, 1);
  const auto element = [&](std::int64_t row, std::int64_t column) {
    return &source[2 * ((row * side) + column)];
  };
  const void* start = source.data();
  std::vector<std::int64_t> index(side);
  for (std::int64_t row = 0; row < side; ++row) index[row] = row * 7 % side;
  std::vector<std::uint16_t> transposed(side * side);
  std::vector<std::uint16_t> gathered(side * side);
  copy_here({transposed.data(), {side, side}},
            {start, dtype::uint16, {side, side}, {{2, 2 * side}}});
  copy_here({gathered.data(), {side, side}},
            {start, dtype::uint16, {side, side}, {.byte_order = std::endian::big}},
            {{.count = side, .src = index}});
  for (std::int64_t at = 0; at < side * side; ++at) {
    const std::uint8_t* little = element(at % side, at / side);
    const std::uint8_t* big = element(index[at / side], at % side);
    ASSERT_EQ(transposed[at], little[0] + (256 * little[1])) << at;
    ASSERT_EQ(gathered[at], big[1] + (256 * big[0])) << at;
  }
}

}  // namespace
}  // namespace hostlink::test
