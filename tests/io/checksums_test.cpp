// A checkpoint's checksums, through every way of reading its tensors.
#include <zlib.h>

#include <fstream>
#include <random>
#include <utility>

#include "base/crc32.hpp"
#include "io/file_system.hpp"
#include "saving/model.hpp"

namespace hostlink::test {
namespace {

TEST(crc32, is_zlibs_whatever_the_pieces_and_their_order) {
  const bytes values = pattern(300'001, 1);
  const std::span all = std::as_bytes(std::span(values));
  std::mt19937 random(1);
  std::uint32_t crc = 0;
  for (std::size_t end = all.size(); end > 0;) {
    const std::size_t count = std::min<std::size_t>(end, random() % 20'000);
    crc ^= detail::crc32_share(all.subspan(end - count, count), all.size() - end);
    end -= count;
  }
  EXPECT_EQ(crc, ::crc32(0, values.data(), values.size()));
  const std::span first = all.first(100);
  EXPECT_EQ(detail::crc32_share(first, 5 * GiB),
            crc32_combine(detail::crc32_of(first), 0, 5 * GiB));
}

TEST(crc32, is_zlibs_on_the_device_for_any_size) {
  detail::driver& gpu = detail::driver::get();
  if (!gpu.may_launch(0)) GTEST_SKIP() << "needs kernels";
  const bytes values = pattern(300'001, 1);
  const memory on_device(memory_kind::device, values);
  constexpr std::array sizes{1U, 3U, 16U, 17U, 4095U, 4096U, 4097U, 262'144U, 200'001U};
  pinned_buffer<detail::codec::crc_piece> pieces(3000);  // More than the kernel has blocks.
  for (std::size_t at = 0; at < pieces.size(); ++at) {
    pieces.data()[at] = {reinterpret_cast<const std::byte*>(on_device.data()) + (at % 64 * 16),
                         at < sizes.size() ? sizes.at(at) : static_cast<std::uint32_t>(at)};
  }
  gpu.compute_crcs(gpu.bind({}), {pieces.data(), pieces.size()});
  gpu.sync_stream(gpu.bind({}));
  for (std::size_t at = 0; at < pieces.size(); ++at) {
    const detail::codec::crc_piece& each = pieces.data()[at];
    ASSERT_EQ(each.crc, ::crc32(0, values.data() + (at % 64 * 16), each.size)) << each.size;
  }
}

class checksums : public testing::Test {
 protected:
  static constexpr std::int64_t rows = 2500;
  static constexpr std::int64_t columns = 4001;

  void SetUp() override {
    save_checkpoint(folder.path(),
                    {{{"a", {small.data(), {3}}}, {"m", {large.data(), {rows, columns}}}}});
    for (const auto& each : std::filesystem::directory_iterator(folder.path())) {
      if (each.path().extension() == ".safetensors") shard = each.path();
    }
  }
  void TearDown() override { configure({.gpudirect_storage = storage_mode::automatic}); }

  void flip_a_bit_of_the_last_row() const {
    std::fstream file(shard, std::ios::in | std::ios::out | std::ios::binary);
    file.seekp(-9, std::ios::end).put(static_cast<char>(large[large.size() - 9] ^ 4));
  }

  /// Each reads some of the matrix, and none but the first its last row.
  [[nodiscard]] std::vector<std::function<void()>> reads() const {
    const auto matrix = [this] { return open_checkpoint(folder.path()).tensors.at("m"); };
    const auto copy_of = [](const array_ref& part) {
      const memory into(memory_kind::device, bytes(part.size_bytes()));
      copy(array_ref(into.data(), {part.shape().begin(), part.shape().end()}), part);
    };
    return {
        [this] { static_cast<void>(load_checkpoint(folder.path())); },
        [this] { static_cast<void>(load(folder.path() / "checkpoint.json")); },
        [=] { copy_of(matrix().slice(0, 7, 90)); },
        [=] { copy_of(matrix().slice(0, 0, 50).slice(1, 3, 5)); },
        [=] { copy_of(stored_array(matrix()).values().slice(0, 0, 1)); },
        [=, this] { save(folder.path() / "copy", {{"m", matrix().slice(0, 0, 9)}}); },
    };
  }

  scratch_folder folder;
  std::filesystem::path shard;
  const bytes small{1, 2, 3};
  const bytes large = pattern(rows * columns, 1);
};

TEST_F(checksums, refuse_any_read_of_a_damaged_tensor_and_no_other) {
  for (const auto& each : reads()) each();
  flip_a_bit_of_the_last_row();
  for (const auto& each : reads()) {
    EXPECT_TRUE(fails(errc::bad_file, {shard.filename().native(), "\"m\" is damaged"}, each));
  }
  const auto loaded = load_checkpoint(folder.path(), {.names = {{"a"}}});
  EXPECT_TRUE(same(read(loaded.tensors.at("a").data(), 3), small));
}

TEST_F(checksums, are_the_devices_work_once_for_a_whole_tensor_and_otherwise_the_workers) {
  REQUIRE_EMULATED();
  const memory into(memory_kind::device, bytes(large.size() + 1));
  const auto launches_of = [&](const array_ref& matrix, std::size_t offset) {
    const std::size_t before = emulator().launches();
    copy(array_ref(into.data() + offset, {rows, columns}), matrix);
    return emulator().launches() - before;
  };
  const auto opened = [&] { return open_checkpoint(folder.path()).tensors.at("m"); };
  const array_ref matrix = opened();
  EXPECT_EQ(launches_of(matrix, 0), 1U);
  EXPECT_EQ(launches_of(matrix, 0), 0U);
  EXPECT_EQ(launches_of(opened(), 1), 0U);
  flip_a_bit_of_the_last_row();
  const array_ref damaged = opened();
  for (const std::size_t offset : {0, 0, 1}) {
    EXPECT_TRUE(fails(errc::bad_file, {"is damaged"}, [&] { launches_of(damaged, offset); }));
  }
  EXPECT_TRUE(fails(errc::bad_file, {"is damaged"}, [&] { launches_of(opened(), 1); }));
}

TEST_F(checksums, do_not_take_a_failed_read_for_damage) {
  const array_ref matrix = open_checkpoint(folder.path()).tensors.at("m");
  const memory into(memory_kind::device, bytes(large.size()));
  const auto read_all = [&] { copy(array_ref(into.data(), {rows, columns}), matrix); };
  {
    file_system disk;
    disk.on_read = [](file_system::request& next) { return next.offset > 9'000'000 ? EIO : 0; };
    EXPECT_TRUE(fails(errc::io, {}, read_all));
  }
  read_all();
  EXPECT_TRUE(same(into.read(), large));
}

TEST_F(checksums, take_no_second_read_of_a_whole_load_even_with_gpudirect_storage_on) {
  configure({.gpudirect_storage = storage_mode::on});
  std::atomic<std::size_t> bytes_read{0};
  file_system disk;
  disk.on_read = [&](file_system::request& next) {
    bytes_read += next.bytes;
    return 0;
  };
  const std::size_t before = emulated() ? emulator().storage_bytes() : 0;
  const auto loaded = load_checkpoint(folder.path());
  EXPECT_TRUE(same(read(loaded.tensors.at("m").data(), large.size()), large));
  EXPECT_LT(bytes_read, large.size() + (64 * KiB));
  EXPECT_EQ(emulated() ? emulator().storage_bytes() : 0, before);
}

TEST_F(checksums, are_of_the_bytes_that_were_written_while_the_program_changed_them) {
  bytes changing = pattern(3 * detail::tuning::write_window_bytes, 2);
  const scratch_folder in_memory("/dev/shm");  // Where the bytes are written from where they are.
  std::once_flag once;
  {
    file_system disk;
    disk.on_write = [&](file_system::request& next) {
      const auto window = static_cast<off_t>(detail::tuning::write_window_bytes);
      if (next.offset == window) std::call_once(once, [&] { changing[window + 5] ^= 1; });
      return 0;
    };
    save_checkpoint(in_memory.path(), {{{"w", {changing.data(), {std::ssize(changing)}}}}});
  }
  const auto loaded = load_checkpoint(in_memory.path());
  EXPECT_TRUE(same(read(loaded.tensors.at("w").data(), changing.size()), changing));
}

TEST_F(checksums, are_of_the_bytes_that_were_written_if_they_changed_before_their_sum) {
  constexpr std::size_t piece = detail::tuning::summed_write_bytes;
  bytes changing = pattern(2 * detail::tuning::write_window_bytes, 2);
  const scratch_folder in_memory("/dev/shm");
  const std::size_t start = detail::tuning::write_window_bytes + (4 * piece);
  std::once_flag once;
  {
    file_system disk;
    disk.on_write = [&](file_system::request& next) {
      if (std::cmp_equal(next.offset, start)) next.bytes = piece / 2;
      if (std::cmp_equal(next.offset, start + (piece / 2))) {
        std::call_once(once, [&] { changing[start + 5] ^= 1; });
      }
      return 0;
    };
    save_checkpoint(in_memory.path(), {{{"w", {changing.data(), {std::ssize(changing)}}}}});
  }
  ASSERT_FALSE(same(changing, pattern(changing.size(), 2)));
  const auto loaded = load_checkpoint(in_memory.path());
  EXPECT_TRUE(same(read(loaded.tensors.at("w").data(), changing.size()), changing));
}

TEST_F(checksums, are_what_verify_reports_on) {
  save(folder.path() / "plain.safetensors", {{"a", {small.data(), {3}}}});
  std::size_t last_done = 0;
  const verification before =
      verify(folder.path(), [&](std::size_t done, std::size_t) { last_done = done; });
  EXPECT_TRUE(before.damaged.empty());
  EXPECT_EQ(before.intact.size(), 3U);
  EXPECT_EQ(before.unchecked, std::vector{folder.path() / "plain.safetensors"});
  EXPECT_EQ(before.checked_bytes, large.size() + 3);
  EXPECT_EQ(last_done, before.checked_bytes);
  flip_a_bit_of_the_last_row();
  const verification after = verify(folder.path());
  ASSERT_EQ(after.damaged.size(), 1U);
  EXPECT_EQ(after.damaged[0].file, shard);
  EXPECT_EQ(after.damaged[0].tensor, "m");
}

}  // namespace
}  // namespace hostlink::test
