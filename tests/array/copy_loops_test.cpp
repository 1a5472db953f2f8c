#include "array/copy_loops.hpp"

#include <hwy/targets.h>

#include "support/support.hpp"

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

TEST(copy_loops, copy_exactly_on_every_target_that_this_cpu_has) {
  for (const auto target : hwy::SupportedAndGeneratedTargets()) {
    SCOPED_TRACE(hwy::TargetName(target));
    hwy::SetSupportedTargetsForTest(target);
    for (const store kind : {store::cached, store::streaming}) {
      for (const std::size_t size : {0, 1, 63, 64, 65, 4097, 16383, 16384, 16449, 50001}) {
        for (const std::size_t skew : {0, 1, 16, 47}) expect_exact(kind, size, skew, skew * 3 % 7);
      }
    }
  }
  hwy::SetSupportedTargetsForTest(0);
}

}  // namespace
}  // namespace hostlink::test
