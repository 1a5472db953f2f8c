// Random programs that drop, swap and trim both ends of copies in flight.
#include <rapidcheck.h>

#include <deque>

#include "support/support.hpp"

namespace hostlink::test {
namespace {

constexpr std::size_t owned_bytes = 300'000;

/// Memory of any of hostlink's owners, and what a serial run would leave in it.
struct owned {
  std::shared_ptr<void> owner;
  void* data = nullptr;
  std::uint64_t seed = 0;
};

template <class Owner>
owned own(Owner made, std::uint64_t seed) {
  const auto held = std::make_shared<Owner>(std::move(made));
  return {held, held->data(), seed};
}

/// Fills it at once, so that memory which is reused early shows in the copy that still needs it.
owned new_owned(unsigned kind, std::uint64_t seed, stream_ref filling) {
  const bytes values = pattern(owned_bytes, seed);
  const array_ref source(values.data(), {owned_bytes});
  owned made;
  if (kind == 0) made = own(to_host(source, {.stream = filling}), seed);
  if (kind == 1) made = own(to_device(source, {.stream = filling}), seed);
  if (kind == 2) made = own(pinned_buffer<std::byte>(owned_bytes), seed);
  if (kind == 3) made = own(device_buffer<std::byte>(owned_bytes), seed);
  if (kind >= 2) copy(made.data, values.data(), owned_bytes, filling);
  return made;
}

void run_ownership_program(const std::vector<std::array<std::uint8_t, 3>>& steps) {
  const stream copying;
  const stream filling;
  std::uint64_t seeds = 0;
  std::vector<owned> slots;
  slots.reserve(5);
  for (const unsigned kind : {0, 0, 1, 2, 3}) slots.push_back(new_owned(kind, ++seeds, filling));
  std::deque<std::pair<bytes, std::uint64_t>> witnesses;
  for (const auto& [action, first, second] : steps) {
    owned& a = slots[first % slots.size()];
    owned& b = slots[second % slots.size()];
    if (action % 8 < 3 && &a != &b) {
      rig::get().spin(copying, nullptr, 2ms);
      copy_async(a.data, b.data, owned_bytes, copying);
      a.seed = b.seed;
      copy_async(witnesses.emplace_back(bytes(owned_bytes), a.seed).first.data(), a.data,
                 owned_bytes, copying);
    } else if (action % 8 < 6) {
      a = {};
      a = new_owned(second % 4, ++seeds, filling);
    } else if (action % 8 == 6) {
      std::swap(a, b);
    } else {
      trim();
    }
  }
  copying.sync();
  for (const owned& each : slots) witnesses.emplace_back(read(each.data, owned_bytes), each.seed);
  for (const auto& [actual, seed] : witnesses)
    RC_ASSERT(bool(same(actual, pattern(owned_bytes, seed))));
}

TEST(random_programs, may_drop_swap_and_trim_both_ends_of_copies_in_flight) {
  EXPECT_TRUE(rc::check([] {
    using step = std::array<std::uint8_t, 3>;
    run_ownership_program(
        *rc::gen::container<std::vector<step>>(rc::gen::resize(100, rc::gen::arbitrary<step>())));
  }));
  trim();
  EXPECT_EQ(pool_stats().deferred, 0U);
}

}  // namespace
}  // namespace hostlink::test
