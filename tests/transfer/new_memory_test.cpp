// Copies into memory that has yet to be faulted in.
#include <future>

#include "memory/host_pages.hpp"
#include "support/support.hpp"
#include "transfer/submit.hpp"

namespace hostlink::test {
namespace {

using detail::host_pages;

std::span<std::uint8_t> bytes_of(const host_pages& pages) {
  return {reinterpret_cast<std::uint8_t*>(pages.data()), pages.size()};
}

bool untouched(const void* start, std::size_t size) {
  return detail::looks_untouched(detail::address_range::of(start, size));
}

detail::transfer_plan plan_of(std::span<const array_ref> dst, std::span<const array_ref> src) {
  detail::batch work = detail::make_batch(dst, src, {.convert = true});
  detail::plan_context context =
      detail::survey(work.segments, gpu().bind({}), detail::caller::goes_on);
  context.policy.coherent = false;
  return detail::plan_transfer(std::move(work), context);
}

TEST(new_memory, is_faulted_in_by_the_copy_and_not_before) {
  trim();
  const bytes values = pattern(9 * MiB, 1);
  const memory source(memory_kind::device, values);
  const host_pages pages(values.size(), detail::no_node);
  const stream s;
  hold busy(s);
  const transfer download = copy_async(pages.data(), source.data(), values.size(), s);
  EXPECT_TRUE(untouched(pages.data(), pages.size()));
  busy.release();
  download.wait();
  EXPECT_TRUE(same(bytes_of(pages), values));
}

TEST(new_memory, is_faulted_in_ahead_of_the_stream_for_a_caller_that_waits) {
  const bytes values = pattern(9 * MiB, 1);
  const memory source(memory_kind::device, values);
  const host_pages pages(values.size(), detail::no_node);
  const stream s;
  hold busy(s);
  auto download =
      std::async(std::launch::async, [&] { copy(pages.data(), source.data(), values.size(), s); });
  EXPECT_TRUE(eventually([&] { return !untouched(pages.data(), pages.size()); }));
  busy.release();
  download.get();
  EXPECT_TRUE(same(bytes_of(pages), values));
}

TEST(new_memory, under_many_small_arrays_is_one_destination_whose_gaps_are_left_alone) {
  constexpr std::int64_t size = 1001;
  constexpr std::size_t pitch = 1024;
  const bytes values = pattern(8 * MiB, 2);
  const memory source(memory_kind::device, values);
  const host_pages pages(values.size(), detail::no_node);
  std::vector<array_ref> dst;
  std::vector<array_ref> src;
  bytes expected(values.size());
  for (std::size_t at = 0; at < values.size(); at += pitch) {
    dst.push_back({bytes_of(pages).data() + at, {size}});
    src.push_back({source.data() + at, {size}});
    std::copy_n(values.data() + at, size, expected.data() + at);
  }
  expected[size] = bytes_of(pages)[size] = 7;
  const detail::transfer_plan plan = plan_of(dst, src);
  EXPECT_EQ(plan.context.untouched.size(), 1U);
  EXPECT_TRUE(plan.legs.at(0).untouched.empty());
  submit(plan, gpu().bind({}), {detail::caller::waits});
  EXPECT_TRUE(same(bytes_of(pages), expected));
  EXPECT_TRUE(plan_of(dst, src).context.untouched.empty());
}

TEST(new_memory, takes_converted_and_transposed_arrays_at_any_address) {
  constexpr std::int64_t rows = 1100;
  constexpr std::int64_t columns = 1001;
  const bytes values = pattern(rows * columns, 3);
  const memory source(memory_kind::device, values);
  const array_ref src(source.data(), {rows, columns});
  for (const bool transposed : {false, true}) {
    const host_pages pages((values.size() * 4) + 3, detail::no_node);
    const array_ref::extents strides{transposed ? 4 : columns * 4, transposed ? rows * 4 : 4};
    copy({static_cast<void*>(pages.data() + 3), dtype::int32, {rows, columns}, {strides}}, src, {},
         {.convert = true});
    bytes expected(pages.size());
    for (std::size_t at = 0; at < values.size(); ++at) {
      expected[3 + (at / columns * strides[0]) + (at % columns * strides[1])] = values[at];
    }
    EXPECT_TRUE(same(bytes_of(pages), expected)) << transposed;
  }
}

}  // namespace
}  // namespace hostlink::test
