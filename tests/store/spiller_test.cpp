// Spilling arrays behind the work on them, and fetching them ahead of it.
#include <atomic>
#include <deque>
#include <future>
#include <random>

#include "support/support.hpp"
#include "support/weights.hpp"

namespace hostlink::test {
namespace {

constexpr std::size_t spilled_count = 50'000;
constexpr std::size_t spilled_bytes = 2 * spilled_count;

bytes fetched_bytes(const device_array& array) { return read(array.data(), array.size_bytes()); }

bytes spilled_values(std::uint64_t seed) {
  return weights(dtype::bfloat16, spilled_count, spread::trained, seed);
}

/// Gives device memory, and counts what is alive.
struct counting_allocator {
  [[nodiscard]] device_allocator get() {
    return [this](std::span<const array_ref> forms, int /*device*/) {
      if (alive == most) throw error(errc::out_of_device_memory, "The test has no more.");
      const auto own = std::make_shared<memory>(memory_kind::device, bytes(forms[0].size_bytes()));
      ++asked;
      ++alive;
      return std::vector{std::shared_ptr<std::byte>(reinterpret_cast<std::byte*>(own->data()),
                                                    [this, own](std::byte*) { --alive; })};
    };
  }

  int most = 100;
  int asked = 0;
  std::atomic<int> alive = 0;
};

std::vector<stored_array> spilled(const spiller& by, std::deque<on_device>& sources, int count) {
  std::vector<stored_array> stored;
  stored.reserve(count);
  for (int seed = 0; seed < count; ++seed) {
    stored.push_back(by.spill(sources.emplace_back(dtype::bfloat16, spilled_values(seed)).array));
  }
  return stored;
}

TEST(spiller, follows_the_stream_and_keeps_the_source_while_the_host_goes_on) {
  const stream s;
  const spiller by;
  const on_device later = trained(spilled_count, 2);
  auto source = std::make_shared<on_device>(dtype::bfloat16, spilled_values(1));
  const std::weak_ptr<on_device> watched = source;
  const array_ref array = source->array;
  hold busy(s);
  copy_async(array, later.array, s);
  const stored_array stored = by.spill(array, s, std::move(source));
  EXPECT_FALSE(watched.expired());
  busy.release();
  EXPECT_TRUE(same(fetched_bytes(by.fetch({&stored, 1}).front()), later.values));
  by.wait();
  EXPECT_TRUE(watched.expired());
}

TEST(spiller, holds_the_host_back_once_the_window_is_full) {
  const stream s;
  const spiller by({.window_bytes = 2 * spilled_bytes});
  const on_device source = trained(spilled_count);
  std::vector<stored_array> stored(3, by.spill(source.array));
  for (stored_array& each : stored) each = by.spill(source.array);
  by.wait();
  hold busy(s);
  by.overwrite(stored[0], source.array, s);
  by.overwrite(stored[1], source.array, s);
  const auto third = std::async([&] { by.overwrite(stored[2], source.array, s); });
  EXPECT_EQ(third.wait_for(30ms), std::future_status::timeout);
  busy.release();
}

TEST(spiller, fetches_ahead_within_the_window_and_drops_a_wrong_guess) {
  counting_allocator counted;
  const spiller by({.window_bytes = 2 * spilled_bytes});
  std::deque<on_device> sources;
  const std::vector<stored_array> stored = spilled(by, sources, 8);
  const auto fetch = [&](std::size_t at, std::size_t next) {
    const auto all = std::span(stored);
    const auto arrays = by.fetch(all.subspan(at, 1), all.subspan(next), {}, counted.get());
    EXPECT_TRUE(same(fetched_bytes(arrays.front()), sources[at].values));
    return counted.asked;
  };
  EXPECT_EQ(fetch(0, 1), 3);
  EXPECT_EQ(fetch(1, 2), 4);
  EXPECT_EQ(fetch(6, 7), 6);
  by.wait();
  EXPECT_TRUE(eventually([&] { return fetch(7, 8) >= 6 && counted.alive == 0; }));
  counted.most = 1;
  fetch(0, 1);  // Those that find no room come later.
  EXPECT_TRUE(fails(errc::out_of_device_memory, {"no more"},
                    [&] { static_cast<void>(by.fetch(stored, {}, {}, counted.get())); }));
  trim();
  EXPECT_TRUE(eventually([&] { return by.fetch({}).empty() && counted.alive == 0; }));
}

TEST(spiller, forgets_what_it_fetched_ahead_for_one_array_and_keeps_the_rest) {
  counting_allocator counted;
  const spiller by;
  std::deque<on_device> sources;
  const std::vector<stored_array> stored = spilled(by, sources, 3);
  EXPECT_TRUE(by.fetch({}, stored, {}, counted.get()).empty());
  by.forget(stored[1]);
  by.forget(stored[1]);
  EXPECT_TRUE(eventually([&] { return trim(), counted.alive == 2; }));
  const auto arrays = by.fetch(stored, {}, {}, counted.get());
  EXPECT_EQ(counted.asked, 4);
  for (std::size_t at = 0; at < stored.size(); ++at) {
    EXPECT_TRUE(same(fetched_bytes(arrays[at]), sources[at].values));
  }
}

TEST(spiller, overwrites_values_of_any_form_and_leaves_those_that_are_shared) {
  const spiller by;
  const scratch_folder folder;
  const on_device first = trained(spilled_count, 1);
  const on_device second = trained(spilled_count, 2);
  save(folder.path() / "file", {{"w", first.array}});
  for (const stored_array& each : {store({&first.array, 1}).front(), by.spill(first.array),
                                   stored_array(open(folder.path() / "file")["w"])}) {
    const stored_array before = each.clone();
    EXPECT_TRUE(by.fetch({}, {&each, 1}).empty());
    by.overwrite(each, second.array);
    EXPECT_TRUE(same(fetched_bytes(by.fetch({&each, 1}).front()), second.values));
    EXPECT_TRUE(same(fetched_bytes(by.fetch({&before, 1}).front()), first.values));
    EXPECT_TRUE(
        fails(errc::invalid_argument, {"in memory"}, [&] { by.overwrite(each, before.values()); }));
  }
}

TEST(spiller, reuses_host_memory_within_a_bound_until_trim) {
  IN_NEW_PROCESS("");
  const spiller by;
  const on_device source = trained(40 * spilled_count);
  const auto pass = [&](std::int64_t count) {
    std::vector<stored_array> stored;
    stored.reserve(8);
    for (int each = 0; each < 8; ++each)
      stored.push_back(by.spill(source.array.slice(0, 0, count)));
    by.wait();
    return usage_of(stored).held_bytes;
  };
  const std::size_t held = pass(spilled_count);
  EXPECT_EQ(pass(spilled_count * 3 / 4), held);
  EXPECT_EQ(trim(), held);
  std::size_t last = 0;
  for (std::int64_t times = 1; times <= 40; times += 3) last = pass(times * spilled_count);
  EXPECT_LE(trim(), last * 5 / 4);
}

TEST(spiller, gives_the_latest_values_in_random_orders_and_streams) {
  IN_NEW_PROCESS("");
  if (emulated()) emulator().emulate({.max_delay = 200us});
  const std::array<stream, 2> streams;
  for (unsigned seed = 0; seed < 8; ++seed) {
    std::mt19937 random(seed);
    const spiller by({.window_bytes = random() % 4 * spilled_bytes,
                      .least_arrays = random() % 2,
                      .memory = seed % 2 == 0 ? stash_memory::pinned : stash_memory::pageable});
    std::deque<on_device> sources;
    std::vector<stored_array> stored = spilled(by, sources, 6);
    std::array<std::size_t, 6> has{0, 1, 2, 3, 4, 5};
    for (int step = 0; step < 120; ++step) {
      const std::size_t at = random() % 6;
      const stream& in = streams.at(random() % 2);
      if (const auto choice = random() % 4; choice == 0) {
        stored[at] = by.spill(sources[has.at(at) = random() % 6].array, in);
      } else if (choice == 1) {
        by.overwrite(stored[at], sources[has.at(at) = random() % 6].array, in);
      } else {
        const auto arrays = by.fetch({&stored[at], 1}, std::span(stored).subspan(random() % 6), in);
        ASSERT_TRUE(same(fetched_bytes(arrays.front()), sources[has.at(at)].values)) << seed;
      }
    }
    by.wait();
  }
}

}  // namespace
}  // namespace hostlink::test
