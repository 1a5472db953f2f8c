// What the engine relies on, from CUDA and from the emulated device alike.
#include <atomic>
#include <future>
#include <thread>

#include "driver/status.hpp"
#include "support/support.hpp"

namespace hostlink::test {
namespace {

using detail::bound_stream;
namespace status = detail::status;

int status_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const error& failure) {
    return failure.cuda_status();
  }
  return 0;
}

/// Whether `action`, on another thread, returns only once `busy` is released.
bool waits_for(hold& busy, const std::function<void()>& action) {
  auto running = std::async(std::launch::async, action);
  const bool waited = running.wait_for(100ms) == std::future_status::timeout;
  busy.release();
  running.get();
  return waited;
}

class conformance : public testing::Test {
 protected:
  stream owner;
  bound_stream s = gpu().bind(owner);
};

TEST_F(conformance, classifies_every_address_of_an_allocation) {
  for (const memory_kind kind : all_kinds) {
    const memory block(kind, bytes(1000));
    const detail::pointer_info info = gpu().inspect(block.data() + 999);
    EXPECT_EQ(info.kind, kind);
    if (kind == memory_kind::pageable) continue;
    EXPECT_EQ(info.allocation.begin, detail::address_of(block.data()));
    EXPECT_EQ(info.allocation.size(), 1000U);
    EXPECT_FALSE(info.extensible);
  }
  EXPECT_EQ(kind_of(nullptr), memory_kind::pageable);
}

TEST_F(conformance, registers_ranges_and_refuses_copies_that_leave_them) {
  const memory device(memory_kind::device, bytes(2 * MiB));
  bytes host(2 * MiB);
  gpu().register_host(0, host.data(), MiB);
  EXPECT_EQ(gpu().inspect(&host[5]).allocation.end, detail::address_of(&host[MiB]));
  EXPECT_EQ(status_of([&] { gpu().register_host(0, &host[MiB / 2], MiB); }),
            status::already_registered);
  const auto copy_all = [&] { gpu().copy(s, device.data(), host.data(), host.size()); };
  EXPECT_EQ(status_of(copy_all), status::invalid_value);
  gpu().register_host(0, &host[MiB], MiB);
  EXPECT_EQ(status_of(copy_all), status::invalid_value);

  gpu().unregister_host(0, host.data());
  gpu().unregister_host(0, &host[MiB]);
  EXPECT_EQ(kind_of(host.data()), memory_kind::pageable);
  EXPECT_EQ(status_of([&] { gpu().unregister_host(0, host.data()); }), status::not_registered);
}

TEST_F(conformance, counters_park_a_stream_and_compare_cyclically) {
  const memory page(memory_kind::pinned, bytes(4 * KiB));
  auto* counters = reinterpret_cast<std::uint32_t*>(page.data());
  auto* mapped = static_cast<std::uint32_t*>(gpu().mapped_address(0, counters));
  const std::atomic_ref written(counters[0]);
  const std::atomic_ref awaited(counters[64]);
  awaited = 0xFFFFFFFE;
  gpu().write_then_wait(s, {{mapped, counters, 7}}, {{mapped + 64, counters + 64, 1}});
  gpu().write_then_wait(s, {{mapped, counters, 8}}, std::nullopt);

  EXPECT_TRUE(eventually([&] { return written == 7; }));
  awaited = 0;
  std::this_thread::sleep_for(20ms);
  EXPECT_EQ(written.load(), 7U);
  awaited = 2;
  gpu().sync_stream(s);
  EXPECT_EQ(written.load(), 8U);
}

TEST_F(conformance, a_small_pageable_upload_reads_ahead_of_its_stream) {
  const memory device(memory_kind::device, bytes(16));
  bytes host(16, 1);
  hold busy(owner);
  gpu().copy(s, device.data(), host.data(), host.size());
  host.assign(16, 2);
  busy.release();
  gpu().sync_stream(s);
  EXPECT_TRUE(same(device.read(), bytes(16, 1)));
}

TEST_F(conformance, a_large_pageable_copy_waits_for_its_stream) {
  const memory device(memory_kind::device, bytes(64 * MiB));
  const bytes host(device.size());
  hold busy(owner);
  EXPECT_TRUE(waits_for(busy, [&] { gpu().copy(s, device.data(), host.data(), host.size()); }));
}

TEST_F(conformance, freeing_and_unpinning_wait_for_every_stream_but_pinning_does_not) {
  const bytes host(MiB);
  hold first(owner);
  void* device = gpu().allocate(0, detail::allocation_kind::device, 64 * MiB);
  gpu().register_host(0, host.data(), host.size());
  EXPECT_TRUE(waits_for(first, [&] { gpu().free(0, detail::allocation_kind::device, device); }));
  hold second(owner);
  EXPECT_TRUE(waits_for(second, [&] { gpu().unregister_host(0, host.data()); }));
}

TEST_F(conformance, a_full_queue_blocks_the_caller) {
  const memory page(memory_kind::pinned, bytes(4 * KiB));
  const memory device(memory_kind::device, bytes(4 * KiB));
  hold busy(owner);
  EXPECT_TRUE(waits_for(busy, [&] {
    for (int count = 0; count < 10'000; ++count) gpu().copy(s, device.data(), page.data(), 64);
  }));
  owner.sync();
}

TEST_F(conformance, idle_and_drain_see_the_legacy_stream_behind_a_blocking_one) {
  const bound_stream blocking = gpu().bind(rig::get().blocking_stream());
  hold busy({});
  EXPECT_TRUE(gpu().stream_done(blocking));
  EXPECT_FALSE(gpu().idle(blocking));
  EXPECT_TRUE(waits_for(busy, [&] { gpu().drain(blocking); }));
}

TEST_F(conformance, idle_and_drain_see_a_blocking_stream_behind_the_legacy_one) {
  const bound_stream legacy = gpu().bind({});
  hold busy(rig::get().blocking_stream());
  EXPECT_FALSE(gpu().idle(legacy));
  EXPECT_TRUE(waits_for(busy, [&] { gpu().drain(legacy); }));
  EXPECT_TRUE(eventually([&] { return gpu().idle(legacy); }));
}

TEST_F(conformance, a_wait_uses_what_the_event_held_when_it_was_enqueued) {
  const stream other;
  event marker;
  EXPECT_TRUE(marker.done());
  hold busy(owner);
  marker.record(owner);
  other.wait(marker);
  marker.record(stream());
  EXPECT_TRUE(waits_for(busy, [&] { other.sync(); }));
}

TEST_F(conformance, hints_are_refused_where_the_traits_do_not_allow_them) {
  const memory managed(memory_kind::managed, bytes(MiB));
  const bytes heap(MiB);
  const auto takes = [&](memory_range range) {
    return status_of([&] { gpu().prefetch(s, range, location::device(0)); }) == 0;
  };
  EXPECT_EQ(takes({managed.data(), MiB}), traits_of(0).paradigm != unified_memory::limited);
  EXPECT_EQ(takes(heap), detail::uses_all_memory(traits_of(0)));
  owner.sync();
}

TEST_F(conformance, stream_ids_differ_between_streams_and_between_threads) {
  const auto per_thread_id = [] {
    return gpu().stream_id(gpu().bind({nullptr, detail::default_stream::per_thread}));
  };
  const auto id_of_a_new_stream = [] { return gpu().stream_id(gpu().bind(stream())); };
  const std::set ids{gpu().stream_id(gpu().bind({})),
                     per_thread_id(),
                     per_thread_id(),
                     std::async(std::launch::async, per_thread_id).get(),
                     id_of_a_new_stream(),
                     id_of_a_new_stream()};
  EXPECT_EQ(ids.size(), 5U);
}

}  // namespace
}  // namespace hostlink::test
