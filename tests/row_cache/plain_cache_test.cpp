// Random fetches, prefetches and overwrites, against a plain model of the cache.
#include <map>
#include <numeric>
#include <random>
#include <set>

#include "codec/row_work.hpp"
#include "row_cache/tables.hpp"

namespace hostlink::test {
namespace {

namespace codec = detail::codec;

/// A cache of rows that are all alike, by their numbers.
class plain_cache {
 public:
  plain_cache(std::size_t rows, std::size_t slots) : counts_(rows), slots_(slots) {}

  void use(const index_list& rows) {
    index_list distinct;
    for (const std::int64_t each : rows) {
      if (std::ranges::count(distinct, each) == 0) distinct.push_back(each);
    }
    for (const std::int64_t each : distinct) counts_[each] += codec::use_weight;
    for (const std::int64_t each : distinct) {
      if (std::ranges::count(slots_, each) > 0) {
        ++hits;
      } else {
        admit(each, distinct, std::max(counts_[each] - codec::use_weight, 1U));
      }
    }
    uses += distinct.size();
    since_decay_ += distinct.size();
    if (since_decay_ * codec::decay_period_share < counts_.size()) return;
    for (std::uint32_t& each : counts_) each -= each >> codec::decay_shift;
    since_decay_ = 0;
  }

  void prefetch(const index_list& likely, std::size_t most) {
    for (const std::int64_t each : likely) {
      if (most == 0 || std::ranges::count(slots_, each) > 0) continue;
      if (!admit(each, likely, INT64_MAX)) return;
      ++prefetches;
      --most;
    }
  }

  void forget(std::int64_t first, std::int64_t end) {
    for (slot& each : slots_) {
      if (each >= first && each < end) each.reset();
    }
  }

  std::size_t uses = 0;
  std::size_t hits = 0;
  std::size_t prefetches = 0;

 private:
  using slot = std::optional<std::int64_t>;

  bool admit(std::int64_t row, const index_list& in_use, std::int64_t own_worth) {
    const auto worth = [&](const slot& each) -> std::int64_t {
      if (!each) return -1;
      return std::ranges::count(in_use, *each) > 0 ? INT64_MAX : counts_[*each];
    };
    const auto least = std::ranges::min_element(slots_, {}, worth);
    if (least == slots_.end() || worth(*least) >= own_worth) return false;
    *least = row;
    return true;
  }

  std::vector<std::uint32_t> counts_;
  std::vector<slot> slots_;
  std::size_t since_decay_ = 0;
};

/// The model knows how many slots there are only where rows are held raw.
void mix_fetches_and_overwrites(unsigned seed) {
  std::mt19937 random(seed);
  const auto below = [&](std::size_t bound) { return static_cast<std::int64_t>(random() % bound); };
  const rows_in where = std::array{rows_in::raw, rows_in::packed, rows_in::pageable}.at(seed % 3);
  const std::int64_t rows = 2 + below(10);
  const std::int64_t count = 1 + below(3);
  tables model;
  const tables::shape like{rows, 64 * (32 + below(150))};
  while (std::ssize(model.arrays) < count) model.add(like, where);
  const std::size_t slots = below(3) == 0 ? 0 : below((rows * count) + 1);
  const row_cache cache(model.arrays, {.capacity = slots * model.row_bytes(0)});
  plain_cache plain(rows * count, slots);
  const std::array<stream, 2> streams;
  std::vector<const fetch_ends*> fetched;
  for (int step = 0; step < 40; ++step) {
    const std::int64_t array = below(count);
    if (below(8) == 0) {
      model.overwrite(array, all_spreads.at(below(all_spreads.size())));
      cache.refresh();
      plain.forget(array * rows, (array + 1) * rows);
    }
    index_list indices(1 + below(2 * rows));
    for (std::int64_t& each : indices) each = std::min(below(rows), below(rows));
    const fetch_options options{.keep_places = below(3) == 0};
    const fetch_ends& ends = model.ends_for(array, indices, options);
    const stream& chosen = streams.at(below(streams.size()));
    if (below(3) == 0) rig::get().spin(chosen, nullptr, below(1000) * 1us);
    for (std::int64_t& each : indices) each += array * rows;
    if (below(4) == 0) {
      const std::size_t most = below(4);
      cache.prefetch(array, ends.indices, most, chosen);
      if (where != rows_in::pageable) plain.prefetch(indices, most);
    } else {
      cache.fetch(array, ends.indices, ends.into, chosen, options);
      fetched.push_back(&ends);
      plain.use(indices);
    }
  }
  cache.check();
  const row_cache_report report = cache.report();
  for (const fetch_ends* each : fetched) ASSERT_TRUE(each->is_right()) << "with seed " << seed;
  EXPECT_EQ(report.wanted_bytes, plain.uses * model.row_bytes(0)) << "with seed " << seed;
  if (where == rows_in::packed) return;
  EXPECT_EQ(report.moved_bytes, (plain.uses - plain.hits + plain.prefetches) * model.row_bytes(0))
      << "with seed " << seed;
}

TEST(random_fetches, give_the_rows_and_the_hits_of_a_plain_cache) {
  REQUIRE_KERNELS();
  IN_NEW_PROCESS("");
  if (emulated()) emulator().emulate({.max_delay = 100us});
  for (unsigned seed = 0; seed < 24 && !HasFailure(); ++seed) mix_fetches_and_overwrites(seed);
}

TEST(random_fetches, tell_a_small_cache_the_hit_rate_of_a_large_one) {
  REQUIRE_KERNELS();
  constexpr std::int64_t rows = 1200;
  tables model;
  model.add({rows, 128, dtype::uint8}, rows_in::raw);
  const row_cache small(model.arrays);
  const row_cache large(model.arrays, {.capacity = 600 * model.row_bytes(0)});
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  row_cache_report warm;
  for (int step = 0; step < 240; ++step) {
    index_list indices(100);
    for (std::int64_t& each : indices) {
      each = static_cast<std::int64_t>(random() % (1 + (random() % rows)));
    }
    EXPECT_TRUE(model.fetches(small, 0, indices));
    EXPECT_TRUE(model.fetches(large, 0, indices));
    if (step == 150) warm = large.report();
  }
  const row_cache_report end = large.report();
  const double rate = static_cast<double>(end.hit_bytes - warm.hit_bytes) /
                      static_cast<double>(end.wanted_bytes - warm.wanted_bytes);
  EXPECT_GT(rate, 0.7);
  EXPECT_NEAR(small.hit_rate_with(600 * model.row_bytes(0)), rate, 0.04);
  EXPECT_EQ(small.hit_rate_with(0), 0);
}

}  // namespace
}  // namespace hostlink::test
