#include <numeric>

#include "support/support.hpp"

namespace hostlink::test {
namespace {

using indices = std::vector<std::int64_t>;

array_ref as_index(const indices& values) { return {values.data(), {std::ssize(values)}}; }
array_ref rows_of(const memory& table, std::int64_t width) {
  return {table.data(), {static_cast<std::int64_t>(table.size()) / width, width}};
}

TEST(rows, with_an_index_out_of_range_write_nothing) {
  const memory src(memory_kind::pinned, pattern(40, 1));
  const memory dst(memory_kind::device, bytes(40));
  const indices good{0, 1, 2};
  for (const std::int64_t bad : {std::int64_t{10}, std::int64_t{-11}, INT64_MAX, INT64_MIN}) {
    const indices wrong{0, 1, bad};
    device_buffer<std::int64_t> on_device(3);
    hostlink::copy(on_device, wrong);
    for (const array_ref& index : {as_index(wrong), array_ref(on_device.data(), {3})}) {
      const std::string shown = std::to_string(bad);
      EXPECT_TRUE(fails(errc::out_of_range, {"src_index[2]", shown, "10 rows"}, [&] {
        copy_rows(rows_of(dst, 4), rows_of(src, 4), {as_index(good), index});
      }));
      EXPECT_TRUE(fails(errc::out_of_range, {"dst_index[2]", shown}, [&] {
        copy_rows(rows_of(dst, 4), rows_of(src, 4), {index, as_index(good)});
      }));
    }
  }
  EXPECT_EQ(dst.read(), bytes(40));
}

TEST(rows, take_their_indices_during_the_call_and_keep_stream_order) {
  for (const std::int64_t width : {16, 4096}) {
    const bytes values = pattern(64 * width, 1);
    const memory host(memory_kind::pinned, bytes(values.size()));
    const memory device(memory_kind::device, bytes(values.size()));
    indices index(64);
    std::iota(index.rbegin(), index.rend(), 0);
    const stream s;
    copy_rows(rows_of(device, width), rows_of(host, width),
              {.dst_index = as_index(index), .stream = s});
    hold busy(s);
    copy_async(host.data(), values.data(), values.size(), s);
    copy_rows_async(rows_of(device, width), rows_of(host, width),
                    {.dst_index = as_index(index), .stream = s});
    const transfer back = copy_rows_async(rows_of(host, width), rows_of(device, width),
                                          {.src_index = as_index(index), .stream = s});
    // Neither the caller's indices nor the pool's next buffer is what the copies use.
    std::ranges::fill(index, 1 << 30);
    pinned_buffer<std::int64_t> next(64);
    std::ranges::fill(next, 1 << 30);
    busy.release();
    back.wait();
    EXPECT_TRUE(same(host.read(), values));
    EXPECT_TRUE(same(std::span(values).first(width), read(device.data() + (63 * width), width)));
  }
}

TEST(rows, move_within_one_table_only_if_none_is_both_read_and_written) {
  const memory table(memory_kind::device, {1, 2, 3, 4});
  const indices to{0, 3};
  copy_rows(rows_of(table, 1), rows_of(table, 1), {as_index(to), as_index({1, 1})});
  EXPECT_EQ(table.read(), bytes({2, 2, 3, 2}));
  EXPECT_TRUE(fails(errc::invalid_argument, {"overlap"}, [&] {
    copy_rows(rows_of(table, 1), rows_of(table, 1), {as_index(to), as_index({1, -4})});
  }));
}

TEST(rows, gather_takes_the_shape_of_its_index) {
  const std::array<std::int16_t, 6> table{1, 2, 3, 4, 5, 6};
  const std::array<std::uint8_t, 4> index{2, 0, 2, 1};
  const device_array result =
      gather({table.data(), {2, 3}}, {index.data(), {2, 2}}, {.axis = 1, .type = dtype::float32});
  EXPECT_TRUE(std::ranges::equal(result.shape(), std::array{2, 2, 2}));
  std::array<float, 8> values{};
  copy({values.data(), {2, 2, 2}}, result);
  EXPECT_EQ(values, (std::array<float, 8>{3, 1, 3, 2, 6, 4, 6, 5}));
}

}  // namespace
}  // namespace hostlink::test
