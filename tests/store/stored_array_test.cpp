// Reading, overwriting, saving and streaming a stored array, in each form that it can have.
#include <optional>

#include "support/support.hpp"
#include "support/weights.hpp"

namespace hostlink::test {
namespace {

enum class held_as { packed, packed_pinned, raw, raw_pinned, file };
constexpr std::array every_form{held_as::packed, held_as::packed_pinned, held_as::raw,
                                held_as::raw_pinned, held_as::file};

/// Rows end inside tiles and blocks, and the last block is short.
constexpr std::int64_t table_rows = 700;
constexpr std::int64_t row_elements = 3301;
constexpr std::size_t table_row_bytes = 2 * row_elements;

array_ref rows_at(void* data, std::int64_t rows) {
  return {data, dtype::bfloat16, {rows, row_elements}};
}

struct table {
  explicit table(std::uint64_t seed) : data(trained(table_rows * row_elements, seed)) {}

  [[nodiscard]] array_ref array() const { return rows_at(data.where.data(), table_rows); }

  [[nodiscard]] bytes rows(std::int64_t first, std::int64_t count) const {
    const auto begin = data.values.begin() + (first * 2 * row_elements);
    return {begin, begin + (count * 2 * row_elements)};
  }

  [[nodiscard]] stored_array stored(held_as form) const {
    if (form == held_as::file) {
      save(folder.path() / "table", {{"w", array()}});
      return stored_array(open(folder.path() / "table")["w"]);
    }
    const bool pinned = form == held_as::packed_pinned || form == held_as::raw_pinned;
    const std::array arrays{array()};
    return store(arrays, {.memory = pinned ? stash_memory::pinned : stash_memory::pageable,
                          .pack = form == held_as::packed || form == held_as::packed_pinned})
        .front();
  }

  on_device data;
  scratch_folder folder;
};

TEST(stored_array, is_read_whole_or_by_rows_into_any_memory) {
  table source(1);
  for (const held_as form : every_form) {
    const stored_array stored = source.stored(form);
    for (const memory_kind kind : {memory_kind::device, memory_kind::pageable}) {
      for (const auto& [first, count] : {std::pair(0, 700), {1, 1}, {300, 390}, {699, 1}, {5, 0}}) {
        memory into(kind, bytes((count + 1) * table_row_bytes, 0xAB));
        stored.read_rows_async(rows_at(into.data(), count), first).wait();
        bytes expected = source.rows(first, count);
        expected.resize(into.size(), 0xAB);
        EXPECT_TRUE(same(into.read(), expected)) << static_cast<int>(form) << " from " << first;
      }
    }
    const memory whole(memory_kind::device, bytes(source.data.values.size()));
    stored.read(rows_at(whole.data(), table_rows));
    EXPECT_TRUE(same(whole.read(), source.data.values));
  }
}

TEST(stored_array, gives_any_slice_of_its_values) {
  table source(2);
  const auto part_of = [](const array_ref& all) {
    return all.slice(0, 650, 3, -7).slice(1, 9, 3000, 2);
  };
  for (const held_as form : every_form) {
    EXPECT_TRUE(same(elements_of(part_of(source.stored(form).values())),
                     elements_of(part_of(source.array()))));
  }
}

TEST(stored_array, is_unpacked_on_the_host_whatever_its_exponents) {
  for (const dtype type : {dtype::bfloat16, dtype::float32}) {
    for (const spread how : all_spreads) {
      const on_device source(type, weights(type, 50'001, how, 3));
      const stored_array stored = store({&source.array, 1}).front();
      EXPECT_TRUE(same(elements_of(stored.values()), source.values)) << static_cast<int>(how);
    }
  }
}

TEST(stored_array, refuses_another_form_and_rows_that_it_lacks) {
  table source(3);
  const stored_array stored = source.stored(held_as::packed);
  const array_ref two_rows = source.array().slice(0, 0, 2);
  const array_ref halves(static_cast<void*>(source.data.where.data()), dtype::float16,
                         {table_rows, row_elements});
  EXPECT_TRUE(fails(errc::invalid_argument, {"shape"}, [&] { stored.read(two_rows); }));
  EXPECT_TRUE(fails(errc::invalid_argument, {"shape"}, [&] { stored.overwrite(two_rows); }));
  EXPECT_TRUE(fails(errc::invalid_argument, {"float16"}, [&] { stored.overwrite(halves); }));
  for (const std::int64_t first : {std::int64_t{-1}, table_rows - 1, INT64_MAX}) {
    EXPECT_TRUE(fails(errc::out_of_range, {}, [&] { stored.read_rows(two_rows, first); }));
  }
  EXPECT_TRUE(fails(errc::invalid_argument, {"store"}, [&] { return stored_array(two_rows); }));
  EXPECT_TRUE(source.data.intact());
  EXPECT_TRUE(same(elements_of(stored.values()), source.data.values));
}

TEST(stored_array, is_overwritten_apart_from_its_clones_its_old_values_and_its_file) {
  table first(4);
  const table second(5);
  for (const held_as form : every_form) {
    const stored_array stored = first.stored(form);
    const stored_array twin = stored.clone();
    const array_ref old = stored.values();
    stored.overwrite(second.array());
    EXPECT_TRUE(same(elements_of(stored.values()), second.data.values));
    EXPECT_TRUE(same(elements_of(twin.values()), first.data.values));
    stored.overwrite(old);
    EXPECT_TRUE(same(elements_of(stored.values()), first.data.values));
    EXPECT_EQ(usage_of(std::array{stored, twin}).held_bytes, usage_of({&twin, 1}).held_bytes);
    EXPECT_EQ(usage_of({&twin, 1}).held_bytes == 0, form == held_as::file);
  }
}

TEST(stored_array, is_overwritten_in_its_own_memory_between_the_reads_of_other_streams) {
  table first(6);
  const table second(7);
  const memory before(memory_kind::device, bytes(first.data.values.size()));
  const memory after(memory_kind::device, bytes(first.data.values.size()));
  const stored_array stored = first.stored(held_as::raw_pinned);
  const std::size_t registered = pool_stats().registered;
  const stream early;
  const stream writing;
  const stream late;
  hold held(early);
  stored.read_async(rows_at(before.data(), table_rows), early);
  const transfer write = stored.overwrite_async(second.array(), writing);
  stored.read_async(rows_at(after.data(), table_rows), late);
  EXPECT_FALSE(write.wait_for(50ms));
  EXPECT_EQ(pool_stats().registered, registered);
  held.release();
  late.sync();
  early.sync();
  EXPECT_TRUE(same(before.read(), first.data.values));
  EXPECT_TRUE(same(after.read(), second.data.values));
}

TEST(stored_array, is_saved_as_it_was_at_the_call_with_no_device_memory) {
  table first(8);
  const table second(9);
  scratch_folder out;
  for (const held_as form : every_form) {
    const stored_array stored = first.stored(form);
    trim();
    const auto device_bytes = [] {
      return emulated() ? emulator().allocated_bytes(memory_kind::device) : 0;
    };
    const std::size_t before = device_bytes();
    save(out.path() / "now", {{"w", stored.values()}});
    const saving later = save_async(out.path() / "later", {{"w", stored.values()}});
    EXPECT_EQ(device_bytes(), before);
    stored.overwrite(second.array());
    later.wait();
    EXPECT_LT(trim(), first.data.values.size() / 4) << "the snapshot copied the values";
    for (const char* name : {"now", "later"}) {
      EXPECT_TRUE(same(elements_of(open(out.path() / name)["w"]), first.data.values)) << name;
    }
  }
}

TEST(stored_array, streams_its_new_values_after_an_overwrite) {
  table first(10);
  const table second(11);
  const std::size_t room = detail::round_up(first.data.values.size(), streamed_alignment);
  for (const held_as form : every_form) {
    for (const bool resident : {false, true}) {
      const stored_array stored = first.stored(form);
      const streamer source({{stored}}, {.device_budget = room, .keep_resident = resident});
      ASSERT_EQ(source.layout().resident[0], resident);
      const auto leased = [&] {
        const group_lease lease = source.acquire(0);
        return elements_of(lease.arrays()[0]);
      };
      EXPECT_TRUE(same(leased(), first.data.values));
      std::optional old_lease = source.acquire(0);
      stored.overwrite(second.array());
      EXPECT_TRUE(fails(errc::out_of_device_memory, {"lease"}, leased));
      EXPECT_TRUE(same(elements_of(old_lease->arrays()[0]), first.data.values));
      old_lease.reset();
      EXPECT_TRUE(same(leased(), second.data.values));
    }
  }
}

TEST(stored_array, leaves_nothing_of_an_evicted_group_on_the_emulated_device) {
  REQUIRE_EMULATED();
  const on_device large = trained(64 * KiB);
  const on_device small = trained(KiB);
  const std::vector<stored_array> stored = store(std::array{large.array, small.array});
  const streamer source({{stored[0]}, {stored[1]}},
                        {.device_budget = 128 * KiB, .keep_resident = false});
  const auto* stale = [&] {
    const group_lease lease = source.acquire(0);
    return static_cast<const std::uint8_t*>(lease.arrays()[0].data());
  }();
  const group_lease lease = source.acquire(1);
  stream_ref().sync();
  EXPECT_TRUE(same(read(stale + (64 * KiB), KiB), bytes(KiB, 0xFF)));
}

}  // namespace
}  // namespace hostlink::test
