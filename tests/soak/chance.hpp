// What the soak's features draw at random.
#pragma once

#include <random>

#include "support/support.hpp"

namespace hostlink::test {

using source_of_chance = std::mt19937;

/// Spread evenly over the powers of two.
inline std::size_t any_size(source_of_chance& random, unsigned most_bits = 21) {
  return 1 + (random() % (std::size_t{2} << (random() % most_bits)));
}
inline int any_device(source_of_chance& random) {
  return static_cast<int>(random() % device_count());
}
inline memory_kind any_memory(source_of_chance& random) {
  return all_kinds.at(random() % all_kinds.size());
}

/// Declared after the memory that it uses, it outwaits its work even if a call throws.
struct own_stream : stream {
  explicit own_stream(source_of_chance& random, int device = 0) : stream({.device = device}) {
    if (random() % 2 == 0)
      rig::get().spin(*this, nullptr, std::chrono::microseconds(random() % 500));
  }
  own_stream(const own_stream&) = delete;
  own_stream& operator=(const own_stream&) = delete;
  ~own_stream() { sync(); }
};

}  // namespace hostlink::test
