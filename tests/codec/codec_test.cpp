// The codec is exact. RC_PARAMS chooses the seed and count of the random arrays.
#include <rapidcheck.h>

#include <cstring>
#include <deque>

#include "codec/format.hpp"
#include "support/support.hpp"
#include "support/weights.hpp"

namespace hostlink::test {
namespace {

using detail::codec::block_elements;
using detail::codec::tile_elements;

constexpr std::array coded_types{dtype::bfloat16, dtype::float32, dtype::float16,
                                 dtype::float8_e4m3fn, dtype::float8_e5m2};

/// Restores by the kernels and by the host, and returns the share of the bytes that was held.
double share_after_round_trip(dtype type, const bytes& values) {
  on_device data(type, values);
  const stash kept({&data.array, 1});
  data.spoil();
  kept.restore({&data.array, 1});
  EXPECT_TRUE(data.intact());
  bytes result(values.size());
  const array_ref on_host(static_cast<void*>(result.data()), type, {data.array.shape()[0]});
  kept.restore({&on_host, 1});
  EXPECT_TRUE(same(result, values));
  return static_cast<double>(kept.held_bytes()) / static_cast<double>(kept.nbytes());
}

TEST(codec, is_exact_for_every_value_of_two_bytes_and_every_high_half_of_a_float32) {
  constexpr std::size_t patterns = 65536;
  constexpr std::size_t apart = 37;  // Patterns alone would leave their tiles raw.
  for (const dtype type : coded_types) {
    const std::size_t size = size_of(type);
    // In order, a tile's few exponents get codes. Shuffled, they are literals.
    for (const auto& [step, seed] : {std::pair{1, 1}, {40503, 1}, {40503, 2}}) {
      bytes values = weights(type, patterns * apart, spread::trained, seed);
      for (std::size_t index = 0; index < patterns; ++index) {
        const auto bits = static_cast<std::uint16_t>(index * step);
        const std::size_t kept = std::min(size, sizeof(bits));
        std::memcpy(&values[(index * apart * size) + size - kept], &bits, kept);
      }
      EXPECT_LT(share_after_round_trip(type, values), 0.9) << size << " " << step;
    }
  }
}

TEST(codec, shrinks_trained_weights_and_never_grows_others) {
  constexpr std::size_t count = block_elements + 12345;
  const auto share = [](dtype type, spread how, unsigned seed = 1) {
    return share_after_round_trip(type, weights(type, count, how, seed));
  };
  EXPECT_LT(share(dtype::bfloat16, spread::trained), 0.68);
  EXPECT_LT(share(dtype::bfloat16, spread::masked), 0.68);
  EXPECT_LT(share(dtype::bfloat16, spread::outliers), 0.69);
  EXPECT_LT(share(dtype::float32, spread::trained), 0.84);
  for (const dtype type : coded_types) EXPECT_NEAR(share(type, spread::random_bits), 1, 0.005);
  EXPECT_LT(share(dtype::float16, spread::trained), 0.86);
  EXPECT_LT(share(dtype::float16, spread::trained, 2), 0.68);
  EXPECT_LT(share(dtype::float8_e4m3fn, spread::trained), 0.84);
  EXPECT_NEAR(share(dtype::int16, spread::trained), 1, 0.005);
}

/// An array somewhere inside device memory, whose other bytes must not change.
struct placed_array {
  placed_array(dtype type, const bytes& elements, std::size_t offset)
      : expected(around(elements, offset)),
        where(memory_kind::device, expected),
        array(static_cast<void*>(where.data() + offset), type,
              {static_cast<std::int64_t>(elements.size() / size_of(type))}) {}

  static bytes around(const bytes& elements, std::size_t offset) {
    bytes all = pattern(offset + elements.size() + 64, offset);
    std::ranges::copy(elements, all.data() + offset);
    return all;
  }

  bytes expected;
  memory where;
  array_ref array;
};

std::size_t below(std::size_t limit) {
  return *rc::gen::resize(100, rc::gen::inRange<std::size_t>(0, limit));
}

std::size_t any_length() {
  const std::size_t boundary = below(25) == 0 ? block_elements : below(6) * tile_elements;
  return below(2) == 0 ? boundary + below(3 * tile_elements)
                       : std::max<std::size_t>(boundary, 17) - 17 + below(35);
}

void round_trip_of_random_arrays() {
  std::deque<placed_array> sources;
  std::deque<placed_array> results;
  std::vector<array_ref> src;
  std::vector<array_ref> dst;
  for (std::size_t left = 1 + below(4); left > 0; --left) {
    const dtype type = below(6) == 0 ? dtype::int16 : *rc::gen::elementOf(coded_types);
    const bytes elements =
        weights(type, any_length(), *rc::gen::elementOf(all_spreads), below(1000));
    const auto any_offset = [&] { return below(17) * (below(4) == 0 ? 1 : size_of(type)); };
    src.push_back(sources.emplace_back(type, elements, any_offset()).array);
    const std::size_t offset = any_offset();
    dst.push_back(results.emplace_back(type, scaled(elements, 1, 1), offset).array);
    results.back().expected = placed_array::around(elements, offset);
  }
  const stash kept(src,
                   {.memory = *rc::gen::element(stash_memory::pageable, stash_memory::pinned)});
  kept.restore(dst);
  for (const auto* arrays : {&sources, &results}) {
    for (const placed_array& each : *arrays) {
      if (const auto result = same(each.where.read(), each.expected); !result)
        RC_FAIL(result.message());
    }
  }
}

TEST(codec, is_exact_for_random_lengths_offsets_and_spreads) {
  testing::internal::CaptureStderr();  // RapidCheck reports there, even when all is well.
  const bool held = rc::check(round_trip_of_random_arrays);
  const std::string report = testing::internal::GetCapturedStderr();
  EXPECT_TRUE(held) << report;
}

TEST(codec, unpacks_any_bytes_within_its_bounds) {
  constexpr std::uint32_t count = (5 * tile_elements) + 7;
  constexpr std::uint32_t packed_bytes = 4 * tile_elements;
  const detail::bound_stream legacy = gpu().bind({});
  for (std::uint64_t seed = 0; seed < 40; ++seed) {
    const dtype type = coded_types.at(seed % coded_types.size());
    bytes noise = pattern(packed_bytes + detail::codec::overread_bytes, seed);
    if (seed % 4 >= 2) std::ranges::fill(noise, seed % 8 >= 4 ? 0xFF : 0xFE);
    for (std::size_t entry = 0; seed >= 20 && entry < 6; ++entry) {  // Offsets that are inside.
      const std::uint32_t offset = packed_bytes - (16 * (1 + (entry * (seed - 20))));
      std::memcpy(&noise[4 * entry], &offset, 4);
    }
    const memory packed(memory_kind::device, noise);
    const std::size_t size = count * size_of(type);
    const placed_array result(type, bytes(size), 64);
    detail::codec::block_list list{.blocks = {}, .size = 1};
    list.blocks[0] = {reinterpret_cast<std::byte*>(result.where.data() + 64),
                      reinterpret_cast<std::byte*>(packed.data()), count,
                      detail::codec::number_of(type).value_or(detail::codec::number{}),
                      packed_bytes};
    gpu().run_codec(legacy, detail::codec::pass::unpack, list);
    bytes all = result.where.read();
    std::fill_n(all.data() + 64, size, 0);
    EXPECT_TRUE(same(all, result.expected)) << seed;
  }
}

}  // namespace
}  // namespace hostlink::test
