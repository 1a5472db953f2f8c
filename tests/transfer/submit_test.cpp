#include "transfer/submit.hpp"

#include <future>

#include "base/waiting.hpp"
#include "io/file_system.hpp"

namespace {

thread_local std::size_t heap_allocations = 0;

}  // namespace

// The test program is linked so that the library's calls of operator new pass through here.
// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming,misc-use-internal-linkage)
extern "C" void* __real__Znwm(std::size_t bytes);
extern "C" void* __wrap__Znwm(std::size_t bytes) {
  ++heap_allocations;
  return __real__Znwm(bytes);
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming,misc-use-internal-linkage)

namespace hostlink::test {
namespace {

TEST(submit, runs_one_plan_again_and_on_another_thread) {
  constexpr std::size_t size = 3 * MiB;
  memory pageable(memory_kind::pageable, bytes(size));
  memory pinned(memory_kind::pinned, bytes(size));
  const memory device(memory_kind::device, bytes(2 * size));
  const std::array<segment, 2> pairs{
      {{device.data(), pageable.data(), size}, {device.data() + size, pinned.data(), size}}};
  const stream s;
  detail::batch work = detail::make_batch(pairs);
  const auto context = survey(work.segments, gpu().bind(s), detail::caller::goes_on);
  const detail::transfer_plan plan = plan_transfer(std::move(work), context);
  for (const std::uint64_t seed : {1, 2, 3}) {
    const bytes values = pattern(2 * size, seed);
    pageable.write({values.begin(), values.begin() + size});
    pinned.write({values.begin() + size, values.end()});
    std::async(std::launch::async, [&] { return submit(plan, gpu().bind(s)); }).get().wait();
    EXPECT_TRUE(same(device.read(), values));
  }
}

TEST(submit, takes_no_heap_memory_for_one_small_copy) {
  REQUIRE_GPU();  // The emulated device allocates for each operation.
  const memory device(memory_kind::device, bytes(KiB));
  bytes host(KiB);
  copy(device, host);
  const std::size_t before = heap_allocations;
  copy(device, host);
  copy(host, device);
  EXPECT_EQ(heap_allocations, before);
  copy_async(device, host).wait();
  EXPECT_GT(heap_allocations, before);
}

/// Interrupts `call` at its first check, and says whether it was still waiting then.
bool interrupt(const std::function<void()>& call) {
  const detail::check_scope checks([] { throw detail::interrupted{}; });
  try {
    call();
  } catch (const detail::interrupted&) {
    return true;
  }
  return false;
}

TEST(submit, holds_its_owners_when_interrupted_and_leaves_the_lane_fit_for_use) {
  IN_NEW_PROCESS("HOSTLINK_PINNED_LIMIT=2M");  // Small lanes, so that a copy has many steps.
  const bytes values = pattern(8 * MiB, 1);
  const memory device(memory_kind::device, bytes(values.size()));
  bytes host = values;
  const scratch_folder folder;
  const std::filesystem::path path = folder.path() / "saved";
  const array_ref in_memory(host.data(), {std::ssize(host)});
  save_array(path, in_memory);
  const stream own;
  for (const stream_ref s :
       {stream_ref(own), stream_ref(nullptr, detail::default_stream::per_thread)}) {
    const std::array<std::function<void()>, 3> calls{
        [&] { copy(device, values, s); }, [&] { copy(host, device, s); },
        [&] { copy(as_array(device), open(path)["array"], s); }};
    for (const auto& call : calls) {
      auto kept = std::make_shared<int>();
      const std::weak_ptr<int> watched = kept;
      hold busy(s);
      {
        const detail::call_scope scope(std::move(kept));
        EXPECT_TRUE(interrupt(call));
      }
      detail::release_ended();
      EXPECT_FALSE(watched.expired());
      const transfer next = copy_async(device.data(), values.data(), 64 * KiB, s);
      busy.release();
      copy(device.data() + (64 * KiB), &values[64 * KiB], values.size() - (64 * KiB), s);
      EXPECT_TRUE(same(device.read(), values));
      detail::release_ended();
      EXPECT_TRUE(watched.expired());
    }
  }
}

TEST(submit, keeps_a_per_thread_streams_order_when_another_thread_takes_the_lane_over) {
  const bytes values = pattern(5 * MiB, 1);
  const memory device(memory_kind::device, values);
  const scratch_folder folder;
  const stream_ref s(nullptr, detail::default_stream::per_thread);
  rig::get().spin(s, nullptr, 150ms);
  rig::get().scale_add(s, device.data(), device.size(), 3, 1);
  int reports = 0;
  write_bytes(folder.path() / "raw", as_array(device),
              {.stream = s, .progress = [&](std::size_t, std::size_t) { ++reports; }});
  EXPECT_GE(reports, 2);
  EXPECT_TRUE(same(contents_of(folder.path() / "raw"), scaled(values, 3, 1)));
}

}  // namespace
}  // namespace hostlink::test
