#include <algorithm>

#include "support/support.hpp"

namespace hostlink::test {
namespace {

using places = std::vector<location>;
constexpr location host = location::host();

bool has_hints(int device) { return traits_of(device).paradigm != unified_memory::limited; }

TEST(managed, holds_the_same_values_under_every_recipe_and_wherever_it_is_prefetched) {
  const bytes values = pattern((2 * MiB) + 3, 1);
  for (int device = 0; device < device_count(); ++device) {
    const stream s({.device = device});
    for (const recipe each : {recipe::none, recipe::host_writes_device_reads,
                              recipe::device_writes_host_polls, recipe::keep_on_host}) {
      managed_buffer<std::uint8_t> m(values.size(), {device, each});
      EXPECT_EQ(kind_of(m.data()), memory_kind::managed);
      std::ranges::copy(values, m.begin());
      prefetch_to_async(location::device(device), m, s);
      rig::get().scale_add(s, m.data(), m.size(), 3, 1);
      prefetch_to(host, m, s);
      EXPECT_TRUE(same(m, scaled(values, 3, 1)));
    }
  }
}

TEST(managed, advice_is_given_and_removed_or_changes_nothing) {
  for (int device = 0; device < device_count(); ++device) {
    const location own = location::device(device);
    rig::get().set_device(device);
    const managed_buffer<char> m(MiB);
    const auto advised = [&](advice what) { return rig::get().advice_on(m, what); };
    const auto taken = [&](const places& all) { return has_hints(device) ? all : places{}; };

    EXPECT_EQ(advise(m, advice::read_mostly), has_hints(device));
    EXPECT_EQ(advised(advice::read_mostly).empty(), !has_hints(device));
    advise(m, advice::preferred_location);
    advise(m, advice::accessed_by, own);
    EXPECT_EQ(advised(advice::preferred_location), taken({own}));
    EXPECT_EQ(advised(advice::accessed_by), taken({own}));
    for (const advice what :
         {advice::read_mostly, advice::preferred_location, advice::accessed_by}) {
      EXPECT_EQ(remove_advice(m, what), has_hints(device));
      EXPECT_EQ(advised(what), places{});
    }
  }
  rig::get().set_device(0);
}

TEST(managed, a_recipe_replaces_earlier_advice) {
  if (!has_hints(0)) GTEST_SKIP() << "needs a device that takes hints";
  const managed_buffer<char> m(MiB, {.recipe = recipe::host_writes_device_reads});
  const auto advised = [&](advice what) { return rig::get().advice_on(m, what); };
  EXPECT_EQ(advised(advice::accessed_by), places{location::device(0)});
  EXPECT_EQ(advised(advice::preferred_location), places{});

  advise(m, advice::read_mostly);
  advise(m, recipe::device_writes_host_polls);
  EXPECT_TRUE(advised(advice::read_mostly).empty());
  EXPECT_EQ(advised(advice::preferred_location), places{host});
  EXPECT_EQ(advised(advice::accessed_by), (places{host, location::device(0)}));

  advise(m, recipe::keep_on_host);
  for (int device = 0; device < device_count(); ++device) {
    EXPECT_EQ(std::ranges::count(advised(advice::accessed_by), location::device(device)),
              has_hints(device) ? 1 : 0);
  }
  advise(m, recipe::none);
  EXPECT_EQ(advised(advice::preferred_location), places{});
  EXPECT_EQ(advised(advice::accessed_by), places{});
}

TEST(managed, hints_on_other_memory_are_taken_ignored_or_refused_by_its_kind) {
  const bytes heap = pattern(MiB, 1);
  const pinned_buffer<char> pinned(10);
  const device_buffer<char> device(10);
  const managed_buffer<char> m(10);
  EXPECT_EQ(advise(heap, recipe::none), detail::uses_all_memory(traits_of(0)));
  EXPECT_FALSE(advise(pinned, advice::read_mostly));
  EXPECT_FALSE(advise(bytes(), advice::read_mostly));
  prefetch_to(location::device(0), heap);
  EXPECT_TRUE(same(heap, pattern(MiB, 1)));
  EXPECT_TRUE(
      fails(errc::invalid_argument, {"device memory"}, [&] { prefetch_to(host, device.span()); }));
  EXPECT_TRUE(
      fails(errc::invalid_argument, {"ends after"}, [&] { prefetch_to(host, {m.data(), GiB}); }));
  EXPECT_TRUE(
      fails(errc::invalid_argument, {"Device 99"}, [&] { prefetch_to(location::device(99), m); }));
  EXPECT_TRUE(fails(errc::invalid_argument, {"Device -1"},
                    [&] { advise(m, advice::accessed_by, location::device(-1)); }));
}

TEST(managed, a_prefetch_does_not_wait_for_its_stream_and_defers_the_free) {
  const stream s;
  transfer moving;
  const void* address = nullptr;
  {
    managed_buffer<char> m(MiB);
    address = m.data();
    hold busy(s);
    moving = prefetch_to_async(location::device(0), m, s);
    m = {};
    EXPECT_FALSE(moving.done());
    EXPECT_EQ(kind_of(address), memory_kind::managed);
  }
  moving.wait();
  trim();
  EXPECT_EQ(kind_of(address), memory_kind::pageable);
}

TEST(managed, a_pipeline_works_on_it_in_place) {
  const bytes values = pattern((9 * MiB) + 5, 1);
  managed_buffer<std::uint8_t> m(values.size());
  std::ranges::copy(values, m.begin());
  const pipeline_report report = pipeline({.device_budget = 4 * MiB})
                                     .run(
                                         [&](const chunk& k, std::span<std::uint8_t> x) {
                                           EXPECT_EQ(x.data() == m.data() + k.offset, has_hints(0));
                                           rig::get().scale_add(k.stream, x.data(), x.size(), 3, 1);
                                         },
                                         inout(m));
  EXPECT_TRUE(same(m, scaled(values, 3, 1)));
  EXPECT_EQ(report.device_bytes == 0, has_hints(0));
  EXPECT_EQ(report.downloaded_bytes, values.size());
}

TEST(oversubscription, a_pipeline_finds_each_chunk_resident_and_never_fills_the_device) {
  REQUIRE_EMULATED();
  IN_NEW_PROCESS("HOSTLINK_DEVICE=emulated");
  constexpr std::size_t capacity = 16 * MiB;
  emulator().emulate({.managed_capacity = capacity});
  detail::residency& pages = emulator().pages();
  const managed_buffer<char> input(4 * capacity);
  managed_buffer<char> output(input.size());
  std::size_t chunks = 0;
  const auto body = [&](const chunk&, std::span<const char> from, std::span<char> to) {
    EXPECT_TRUE(pages.holds(0, detail::address_range::of(from.data(), from.size())));
    EXPECT_TRUE(pages.holds(0, detail::address_range::of(to.data(), to.size())));
    ++chunks;
  };
  pipeline({.device_budget = capacity / 2, .halo = 3})
      .run(body, in(input, 4096), out(output, 4096));
  EXPECT_GT(chunks, 16U);
  EXPECT_EQ(pages.forced_evictions(), 0U);
  EXPECT_EQ(pages.resident_bytes(), 0U);

  prefetch_to(location::device(0), input);
  EXPECT_GT(pages.forced_evictions(), 0U);
}

}  // namespace
}  // namespace hostlink::test
