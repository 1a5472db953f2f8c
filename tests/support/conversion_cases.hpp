// Values to convert, with the results that support/numbers.hpp gives. They need no device.
#pragma once

#include <gtest/gtest.h>

#include <hostlink/dtype.hpp>

#include <cstdint>
#include <functional>
#include <vector>

#include "support/values.hpp"

namespace hostlink::test {

struct conversion_cases {
  dtype from;
  dtype to;
  bytes source = {};
  std::vector<std::uint64_t> expected = {};

  [[nodiscard]] testing::AssertionResult match(const bytes& result) const;
};

conversion_cases cases_for(dtype from, dtype to);

/// Calls `check` for each pair of types that convert.
void for_each_conversion(const std::function<void(const conversion_cases&)>& check);

}  // namespace hostlink::test
