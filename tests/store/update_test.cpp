// Bringing stored arrays up to date with the device arrays that they were taken from.
#include <deque>

#include "codec/checksum.hpp"
#include "store/checksums.hpp"
#include "store/stored_values.hpp"
#include "store/updating.hpp"
#include "support/support.hpp"
#include "support/weights.hpp"

namespace hostlink::test {
namespace {

constexpr std::int64_t weight_elements = (3 << 20) + 77;

bytes learned(std::size_t count, std::uint64_t seed) {
  return weights(dtype::bfloat16, count, spread::trained, seed);
}

/// Three arrays on the device, of which the last is too small to pack.
struct trained_layers {
  trained_layers() {
    for (const std::int64_t count : {weight_elements, weight_elements, std::int64_t{1001}}) {
      arrays.push_back(layers.emplace_back(dtype::bfloat16, learned(count, layers.size())).array);
    }
  }

  void replace(std::size_t index, const bytes& values) {
    layers[index].values = values;
    layers[index].where.write(values);
  }

  [[nodiscard]] bool are_in(std::span<const stored_array> stored) const {
    for (std::size_t index = 0; index < layers.size(); ++index) {
      bytes read(layers[index].values.size());
      stored[index].read({read.data(), dtype::bfloat16, {arrays[index].shape()[0]}});
      if (read != layers[index].values) return false;
    }
    return true;
  }

  std::deque<on_device> layers;
  std::vector<array_ref> arrays;
};

const std::byte* place_of(const stored_array& stored) {
  const array_ref values = stored.values();
  const detail::stored_values& held = *detail::stored_values::under(values);
  return held.memory()->data() + held.held().offset;
}

bool has_kernels() { return detail::driver::get().may_launch(0); }

TEST(update, in_two_batches_follows_its_stream_and_moves_what_changed_in_either) {
  if (!has_kernels()) GTEST_SKIP() << "needs kernels";
  const stream s;
  trained_layers model;
  const std::vector stored = store_for_updates(model.arrays);
  for (const std::size_t changed : {0, 1, 2}) {
    on_device& layer = model.layers[changed];
    layer.values = scaled(layer.values, 1, 1);
    rig::get().spin(s, nullptr, 20ms);
    rig::get().scale_add(s, layer.where.data(), layer.values.size(), 1, 1);
    EXPECT_EQ(detail::update_stored(stored, model.arrays, {.stream = s}, 0), layer.values.size());
    EXPECT_TRUE(model.are_in(stored));
  }
}

TEST(update, moves_only_what_changed_and_into_the_memory_that_it_had) {
  if (!has_kernels()) GTEST_SKIP() << "needs kernels";
  for (const stash_memory kind : {stash_memory::pinned, stash_memory::pageable}) {
    trained_layers model;
    const std::vector stored = store_for_updates(model.arrays, {.memory = kind});
    const std::array places{place_of(stored[0]), place_of(stored[1]), place_of(stored[2])};
    EXPECT_EQ(update(stored, model.arrays), 0U);
    model.replace(1, learned(weight_elements, 7));
    model.replace(2, learned(1001, 8));
    EXPECT_EQ(update(stored, model.arrays), 2U * (weight_elements + 1001));
    EXPECT_EQ(update(stored, model.arrays), 0U);
    EXPECT_TRUE(model.are_in(stored));
    EXPECT_EQ((std::array{place_of(stored[0]), place_of(stored[1]), place_of(stored[2])}), places);
  }
}

TEST(update, gives_new_memory_to_values_that_grow_or_are_shared) {
  trained_layers model;
  const std::vector stored = store_for_updates(model.arrays, {.memory = stash_memory::pinned});
  const stored_array earlier = stored[1].clone();
  const bytes earlier_values = model.layers[1].values;
  model.replace(0, pattern(2 * weight_elements, 3));
  model.replace(1, learned(weight_elements, 4));
  model.replace(2, learned(1001, 5));
  update(stored, model.arrays, {.memory = stash_memory::pageable});
  EXPECT_TRUE(model.are_in(stored));
  bytes read(earlier_values.size());
  earlier.read({read.data(), dtype::bfloat16, {weight_elements}});
  EXPECT_TRUE(same(read, earlier_values));
}

TEST(update, follows_a_read_that_is_still_queued_in_another_stream) {
  trained_layers model;
  const std::vector stored = store_for_updates(model.arrays, {.memory = stash_memory::pinned});
  const bytes old = model.layers[2].values;
  const memory into(memory_kind::device, bytes(old.size()));
  model.replace(2, learned(1001, 6));
  const stream busy;
  rig::get().spin(busy, nullptr, std::chrono::milliseconds(200));
  transfer reading = stored[2].read_async({into.data(), dtype::bfloat16, {1001}}, busy);
  update(stored, model.arrays);
  reading.wait();
  EXPECT_TRUE(same(into.read(), old));
  EXPECT_TRUE(model.are_in(stored));
}

TEST(update, that_fails_leaves_readable_values_and_can_be_tried_again) {
  REQUIRE_EMULATED();
  trained_layers model;
  const std::vector stored = store_for_updates(model.arrays, {.memory = stash_memory::pinned});
  const bytes old = model.layers[1].values;
  model.replace(0, pattern(2 * weight_elements, 3));
  model.replace(1, learned(weight_elements, 4));
  emulator().emulate({.refuse_pinning = true});  // The array that grew is pinned last.
  EXPECT_THROW(update(stored, model.arrays, {.memory = stash_memory::pinned}), error);
  emulator().emulate({});
  bytes read(old.size(), 1);
  stored[1].read({read.data(), dtype::bfloat16, {weight_elements}});
  EXPECT_TRUE(same(read, bytes(old.size())));
  EXPECT_EQ(update(stored, model.arrays), 4U * weight_elements);
  EXPECT_TRUE(model.are_in(stored));
}

TEST(update, moves_an_array_that_was_overwritten_or_is_given_with_other_strides) {
  const memory square(memory_kind::device, pattern(64 * 64, 1));
  const std::array rows{array_ref(square.data(), dtype::uint8, {64, 64})};
  const std::array columns{array_ref(square.data(), dtype::uint8, {64, 64}, {{1, 64}})};
  const std::vector stored = store_for_updates(rows);
  EXPECT_EQ(update(stored, columns), 4096U);
  stored[0].overwrite(rows[0]);
  EXPECT_EQ(update(stored, columns), 4096U);
  bytes read(4096);
  stored[0].read({read.data(), dtype::uint8, {64, 64}, {{1, 64}}});
  EXPECT_TRUE(same(read, square.read()));
  EXPECT_THROW(update(std::array{stored[0], stored[0]}, std::array{rows[0], rows[0]}), error);
  EXPECT_THROW(update(stored, {}), error);
}

TEST(update, has_a_checksum_of_every_byte_at_any_size_and_alignment) {
  if (!has_kernels()) GTEST_SKIP() << "needs kernels";
  const bytes values = pattern((17 << 20) + 40, 2);
  const memory where(memory_kind::device, values);
  const auto* on_host = reinterpret_cast<const std::byte*>(values.data());
  for (const std::size_t offset : {0, 1, 8}) {
    for (const std::int64_t size : {1, 7, 8, 16, 4099, (17 << 20) + 25}) {
      const array_ref part(where.data() + offset, {size});
      const std::uint64_t sum = detail::codec::checksum_on_host(on_host + offset, size);
      EXPECT_EQ(detail::checksums_of({&part, 1}, detail::driver::get().bind({}))[0],
                detail::codec::checksum_share(sum, 1))
          << size << " from " << offset;
    }
  }
}

}  // namespace
}  // namespace hostlink::test
