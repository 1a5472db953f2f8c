#pragma once

#include <random>
#include <span>
#include <string_view>

namespace hostlink::test {

/// One use of the library, with sizes and memory drawn at random, which checks every byte. Any call
/// may throw an injected refusal.
struct feature {
  std::string_view name;
  void (*use)(std::mt19937& random);
};

std::span<const feature> all_features();

}  // namespace hostlink::test
