// Which writes a save holds, when the host's arrays or other streams are written on the device.
#include <cstring>

#include "saving/model.hpp"

namespace hostlink::test {
namespace {

class save_order : public testing::Test {
 protected:
  static constexpr std::size_t size = 300 * KiB;

  static named_arrays named(const memory& where) {
    return {{"w", array_ref(where.data(), {std::int64_t{size}})}};
  }

  /// Sets every byte, once the stream has been busy for a while.
  static void write_late(stream_ref in, const memory& where, std::uint8_t value) {
    rig::get().spin(in, nullptr, 100ms);
    rig::get().scale_add(in, where.data(), size, 0, value);
  }

  [[nodiscard]] testing::AssertionResult saved_are(std::uint8_t value) const {
    bytes found(size);
    copy(array_ref(found.data(), {std::int64_t{size}}), open(path)["w"]);
    return same(found, bytes(size, value));
  }

  scratch_folder folder;
  const std::filesystem::path path = folder.path() / "w";
  const stream own;
  const stream other;
};

TEST_F(save_order, has_a_download_into_a_pinned_array_that_was_still_queued) {
  const memory device(memory_kind::device, bytes(size));
  const memory host(memory_kind::pinned, bytes(size));
  std::uint8_t value = 0;
  for (const bool in_own_stream : {true, false}) {
    const stream_ref writer = in_own_stream ? own : other;
    write_late(writer, device, ++value);
    gpu().copy(gpu().bind(writer), host.data(), device.data(), size);
    const saving running =
        save_async(path, named(host), {.stream = in_own_stream ? own : stream_ref()});
    std::memset(host.data(), 0, size);
    running.wait();
    EXPECT_TRUE(saved_are(value)) << in_own_stream;
  }
}

TEST_F(save_order, has_the_writes_of_any_stream_from_before_the_call_and_none_from_after) {
  std::uint8_t value = 0;
  for (const memory_kind kind : {memory_kind::device, memory_kind::managed}) {
    const memory where(kind, bytes(size));
    for (const std::size_t budget : {std::size_t{0}, GiB}) {
      write_late(other, where, ++value);
      const saving running = save_async(path, named(where), {.device_budget = budget});
      rig::get().scale_add(other, where.data(), size, 0, 0);
      running.wait();
      other.sync();
      EXPECT_TRUE(saved_are(value)) << budget;

      write_late(own, where, ++value);
      const saving behind = save_async(
          path, named(where), {.stream = own, .device_budget = budget, .every_stream = true});
      rig::get().scale_add(other, where.data(), size, 0, 0);
      behind.wait();
      other.sync();
      EXPECT_TRUE(saved_are(value)) << budget;
    }
    write_late(other, where, ++value);
    save(path, named(where));
    EXPECT_TRUE(saved_are(value));
  }
}

TEST_F(save_order, lets_the_host_write_managed_memory_at_once) {
  if (traits_of().paradigm == unified_memory::limited) GTEST_SKIP() << "the host may not";
  const memory where(memory_kind::managed, bytes(size, 7));
  rig::get().spin(own, nullptr, 100ms);
  const saving running = save_async(path, named(where), {.stream = own});
  std::memset(where.data(), 0, size);
  running.wait();
  EXPECT_TRUE(saved_are(7));
}

TEST_F(save_order, leaves_other_streams_alone_when_it_is_given_one_or_needs_none) {
  const memory device(memory_kind::device, bytes(size, 1));
  const memory host(memory_kind::pageable, bytes(size, 2));
  save_async(path, named(device)).wait();
  const hold busy(other);
  save_async(path, named(device), {.stream = own}).wait();
  save(path, named(device), {.every_stream = false});
  EXPECT_TRUE(saved_are(1));
  if (detail::uses_all_memory(traits_of())) return;
  save(path, named(host));
  EXPECT_TRUE(saved_are(2));
}

}  // namespace
}  // namespace hostlink::test
