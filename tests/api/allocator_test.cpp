#include <algorithm>
#include <atomic>

#include "io/file_system.hpp"

namespace hostlink::test {
namespace {

/// Gives each array a buffer of its own, and counts those that are alive.
struct counting_allocator {
  std::vector<std::shared_ptr<std::byte>> operator()(std::span<const array_ref> forms, int device) {
    std::vector<std::shared_ptr<std::byte>> memory;
    for (const array_ref& each : forms) {
      const auto buffer =
          std::make_shared<device_buffer<std::byte>>(each.size_bytes(), device_options{device});
      made.emplace_back(memory.emplace_back(buffer, buffer->data()));
    }
    return memory;
  }

  [[nodiscard]] std::ptrdiff_t alive() const {
    return std::ranges::count_if(made, [](const auto& each) { return !each.expired(); });
  }

  std::vector<std::weak_ptr<std::byte>> made;
};

TEST(allocator, makes_the_results_of_to_device_and_gather) {
  const bytes values{1, 2, 3, 4, 5, 6};
  const std::array<array_ref, 2> tables{{{values.data(), {3, 2}}, {values.data(), {3}}}};
  const std::array index{2, 0};
  counting_allocator counted;
  {
    const device_array whole = to_device(tables[0], {.allocator = std::ref(counted)});
    const auto rows = gather(tables, {index.data(), {2}}, {.allocator = std::ref(counted)});
    EXPECT_EQ(counted.alive(), 3);
    EXPECT_EQ(whole.data(), counted.made[0].lock().get());
    EXPECT_EQ(read(whole.data(), 6), values);
    EXPECT_EQ(read(rows.at(0).data(), 4), bytes({5, 6, 1, 2}));
    EXPECT_EQ(read(rows.at(1).data(), 2), bytes({3, 1}));
  }
  EXPECT_EQ(counted.alive(), 0);
}

TEST(allocator, that_gives_too_little_is_refused) {
  const bytes values(8);
  const auto giving = [&](std::size_t count) {
    const auto allocate = [=](auto, int) { return std::vector<std::shared_ptr<std::byte>>(count); };
    std::ignore = to_device({values.data(), {8}}, {.allocator = allocate});
  };
  EXPECT_TRUE(fails(errc::invalid_argument, {"asked for 1", "gave 0"}, [&] { giving(0); }));
  EXPECT_TRUE(fails(errc::invalid_argument, {"null pointer"}, [&] { giving(1); }));
}

TEST(allocator, of_a_large_load_runs_while_the_first_arrays_are_read) {
  const bytes values = pattern(detail::tuning::min_slab_bytes + 1, 1);
  const array_ref array(values.data(), {std::ssize(values)});
  const scratch_folder folder;
  save(folder.path() / "large", {{"a", array}, {"b", array}});
  std::atomic<std::size_t> bytes_read{0};
  file_system hooks;
  hooks.on_read = [&](file_system::request& next) {
    bytes_read += next.bytes;
    return 0;
  };
  counting_allocator counted;
  bool refusing = false;
  const auto allocate = [&](std::span<const array_ref> forms, int device) {
    if (counted.alive() == 0) return counted(forms, device);
    EXPECT_TRUE(eventually([&] { return bytes_read > MiB; }));
    if (refusing) throw std::length_error("planted");
    return counted(forms, device);
  };
  for (const auto& [name, each] : load(folder.path() / "large", {.allocator = allocate})) {
    EXPECT_TRUE(same(read(each.data(), values.size()), values)) << name;
  }
  EXPECT_EQ(counted.made.size(), 2U);

  refusing = true;
  EXPECT_THROW(std::ignore = load(folder.path() / "large", {.allocator = allocate}),
               std::length_error);
  EXPECT_EQ(counted.alive(), 0);
}

TEST(type_error, is_an_invalid_argument_that_names_its_pair) {
  std::array<float, 2> floats{};
  std::array<int, 2> integers{};
  const std::array<array_ref, 2> dst{{{floats.data(), {1}}, {&floats[1], {1}}}};
  const std::array<array_ref, 2> src{
      {{static_cast<void*>(integers.data()), dtype::float32, {1}}, {&integers[1], {1}}}};
  EXPECT_THROW(hostlink::copy(std::span(dst), std::span(src), {}, {}), type_error);
  EXPECT_TRUE(fails(errc::invalid_argument, {"pair 1", "int32"},
                    [&] { hostlink::copy(std::span(dst), std::span(src), {}, {}); }));
}

}  // namespace
}  // namespace hostlink::test
