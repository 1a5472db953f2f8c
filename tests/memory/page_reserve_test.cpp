#include "memory/page_reserve.hpp"

#include <sys/mman.h>

#include "store/holding.hpp"
#include "store/stored_values.hpp"
#include "support/support.hpp"

namespace hostlink::test {
namespace {

using detail::page_reserve;

bool is_mapped(const std::byte* page) {
  unsigned char resident = 0;
  return mincore(const_cast<std::byte*>(page), 1, &resident) == 0;
}

bool is_untouched(const std::byte* start, std::size_t size) {
  return detail::looks_untouched(detail::address_range::of(start, size));
}

TEST(page_reserve, is_faulted_in_before_anything_is_written) {
  page_reserve reserve;
  EXPECT_TRUE(eventually([&] {
    reserve.fill(4 * MiB, detail::no_node);
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
    const std::optional pages = reserve.take(4 * MiB);
    return pages && !is_untouched(pages->data(), pages->size());
  }));
}

TEST(page_reserve, gives_parts_that_outlive_it_and_frees_the_rest) {
  page_reserve reserve;
  reserve.fill(9 * MiB, detail::no_node);
  const std::optional first = reserve.take(3 * MiB);
  const std::optional second = reserve.take(2 * MiB);
  if (!first || !second) FAIL();
  EXPECT_EQ(first->size(), 3 * MiB);
  EXPECT_EQ(second->data(), first->data() + (4 * MiB));
  EXPECT_FALSE(is_mapped(first->data() + (3 * MiB)));
  EXPECT_TRUE(is_mapped(second->data() + (2 * MiB)));
  EXPECT_FALSE(reserve.take(5 * MiB));
  EXPECT_FALSE(is_mapped(second->data() + (2 * MiB)));
  EXPECT_FALSE(reserve.take(1));
  EXPECT_TRUE(is_mapped(first->data()) && is_mapped(second->data()));
}

TEST(page_reserve, holds_stored_arrays_until_it_runs_out) {
  const bytes values = pattern(3 * MiB, 1);
  const memory source(memory_kind::device, values);
  const array_ref array(source.data(), dtype::uint8, {3 * MiB});
  page_reserve reserve;
  reserve.fill(7 * MiB, detail::no_node);
  const std::optional before = reserve.take(1);
  if (!before) FAIL();
  std::vector<array_ref> stored;
  stored.reserve(2);
  while (stored.size() < 2) {
    stored.push_back(
        detail::hold_arrays({&array, 1}, {.memory = stash_memory::preferably_pinned}, &reserve)[0]);
  }
  EXPECT_EQ(detail::stored_values::under(stored[0])->memory()->data(), before->data() + (2 * MiB));
  for (const array_ref& each : stored) {
    bytes found(values.size());
    copy(array_ref(found.data(), dtype::uint8, {3 * MiB}), each);
    EXPECT_TRUE(same(found, values));
  }
}

}  // namespace
}  // namespace hostlink::test
