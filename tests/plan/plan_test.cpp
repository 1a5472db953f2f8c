// The planner is pure, so these tests make up its inputs, and need no device.
#include "plan/plan.hpp"

#include <fcntl.h>

#include "array/geometry.hpp"
#include "support/support.hpp"

namespace hostlink::test {
namespace {

using detail::endpoint;
using detail::plan_context;

/// A file that is never read.
class unread_file final : public detail::array_file {
 public:
  explicit unread_file(bool cached) : cached_(cached) {}
  const std::filesystem::path& path() const override { return path_; }
  const detail::descriptor& opened() const override { return unread_; }
  void read(std::uint64_t, std::span<std::byte>) const override { FAIL(); }
  bool reads_directly(std::uint64_t) const override { return !cached_; }
  void check_unchanged() const override { FAIL(); }

 private:
  bool cached_;
  std::filesystem::path path_;
  detail::descriptor unread_{"/dev/null", O_RDONLY};
};

constexpr endpoint pageable_end{};
constexpr endpoint pinned_end{memory_kind::pinned};
constexpr endpoint gpu_0{memory_kind::device, 0};
constexpr endpoint gpu_1{memory_kind::device, 1};

detail::segment plain(endpoint to, endpoint from, std::size_t size) {
  std::byte* anywhere = detail::array_file::address_at(0);
  return {anywhere, anywhere, size, to, from};
}

/// Every second one of `count` floats at the source, as `type` at the destination.
detail::segment strided(endpoint to, endpoint from, std::int64_t count,
                        dtype type = dtype::float32) {
  detail::segment made = plain(to, from, count * size_of(type));
  made.layout = std::make_shared<detail::strided_layout>(
      detail::pair_up({static_cast<void*>(made.dst), type, {count}},
                      {static_cast<const void*>(made.src), dtype::float32, {count}, {{8}}}));
  return made;
}

std::string planned(detail::segment_list segments, const plan_context& context) {
  return plan_text(detail::plan_transfer({std::move(segments)}, context));
}

struct plan_case {
  detail::segment_list segments;
  plan_context context;
  std::string_view expected;
};

void expect_plans(const std::vector<plan_case>& cases) {
  for (const plan_case& each : cases) {
    EXPECT_EQ(planned(each.segments, each.context), each.expected)
        << "case " << &each - cases.data();
  }
}

TEST(planner, gives_one_segment_the_route_that_its_ends_and_size_call_for) {
  IN_NEW_PROCESS("HOSTLINK_DEVICE=malformed");  // Any look at the driver or the settings throws.
  const plan_context blocking{.may_block = true};
  const plan_context coherent{.policy = {.coherent = true}};
  constexpr std::size_t small = detail::tuning::driver_upload_bytes;
  expect_plans({
      {{}, {}, ""},
      {{plain(gpu_0, pinned_end, KiB)}, {}, "direct: 1 KiB in 1\n"},
      {{plain(gpu_0, pinned_end, GiB)}, blocking, "inline by the driver: 1 GiB in 1\n"},
      {{plain(gpu_0, pageable_end, KiB)}, {}, "staged upload: 1 KiB in 1\n"},
      {{plain(gpu_0, pageable_end, small)}, blocking, "inline by the driver: 256 KiB in 1\n"},
      {{plain(gpu_0, pageable_end, 2 * small)}, blocking, "staged upload: 512 KiB in 1\n"},
      {{plain(pageable_end, gpu_0, MiB)}, blocking, "staged download: 1 MiB in 1\n"},
      {{plain(pageable_end, gpu_0, MiB)}, coherent, "direct: 1 MiB in 1\n"},
      {{plain(pageable_end, gpu_1, MiB)}, coherent, "staged download: 1 MiB in 1\n"},
      {{plain(pinned_end, pinned_end, KiB)}, {}, "staged within the host: 1 KiB in 1\n"},
      {{plain(pinned_end, pageable_end, KiB)}, blocking, "inline on the host: 1 KiB in 1\n"},
      {{strided(gpu_0, pageable_end, 256)}, blocking, "inline and packed: 1 KiB in 1\n"},
      {{strided(pageable_end, gpu_0, 256)}, blocking, "staged download: 1 KiB in 1\n"},
      {{strided(gpu_0, pinned_end, 256)}, {}, "staged upload: 1 KiB in 1\n"},
      {{strided(pinned_end, gpu_0, 256)}, {}, "direct: 1 KiB in 1\n"},
      // The narrower type crosses the link.
      {{strided(gpu_0, pageable_end, 512, dtype::float16)}, {}, "staged upload: 1 KiB in 1\n"},
      {{strided(gpu_0, pageable_end, 256, dtype::float64)}, {}, "staged upload: 1 KiB in 1\n"},
  });
}

TEST(planner, relays_between_devices_only_where_the_copy_engine_cannot_serve) {
  const plan_context connected{.peers = {{1, 0}}};
  expect_plans({
      {{plain(gpu_1, gpu_0, MiB)}, connected, "direct: 1 MiB in 1\n"},
      {{plain(gpu_1, gpu_0, MiB)}, {}, "relayed: 1 MiB in 1\n"},
      {{plain(gpu_1, gpu_0, MiB)}, {.captured = true}, "direct: 1 MiB in 1\n"},
      {{plain(gpu_1, gpu_0, MiB)}, {.relays = false}, "direct: 1 MiB in 1\n"},
      {{strided(gpu_1, gpu_0, 256)}, connected, "relayed: 1 KiB in 1\n"},
      {{plain(gpu_1, gpu_0, MiB), plain(gpu_0, gpu_1, KiB), plain(gpu_1, gpu_0, MiB)},
       {},
       "relayed: 1 KiB in 1\nrelayed: 2 MiB in 2\n"},
  });
}

TEST(planner, reads_by_gpudirect_storage_only_what_suits_it) {
  const unread_file on_disk(false);
  const unread_file in_cache(true);
  const endpoint cold{.file = &on_disk};
  const endpoint warm{.file = &in_cache};
  const plan_context automatic{.storage = storage_mode::automatic, .storage_devices = {0}};
  const plan_context on{.storage = storage_mode::on};
  constexpr std::string_view by_lanes = "staged upload with a file: 1 MiB in 1\n";
  expect_plans({
      {{plain(gpu_0, cold, MiB)}, automatic, "GPUDirect Storage: 1 MiB in 1\n"},
      {{plain(gpu_0, warm, MiB)}, automatic, by_lanes},
      {{plain(gpu_1, cold, MiB)}, automatic, by_lanes},
      {{plain(gpu_0, cold, MiB)}, {}, by_lanes},
      {{plain(gpu_0, cold, KiB)}, automatic, "staged upload with a file: 1 KiB in 1\n"},
      {{plain(gpu_0, warm, KiB)}, on, "GPUDirect Storage: 1 KiB in 1\n"},
      {{strided(gpu_0, cold, MiB / 4)}, on, by_lanes},
  });
}

TEST(planner, makes_one_leg_for_each_route_and_starts_the_link_first) {
  EXPECT_EQ(planned({plain(pageable_end, gpu_0, KiB), plain(gpu_0, pageable_end, MiB),
                     plain(gpu_0, pinned_end, MiB), plain(pageable_end, gpu_0, KiB)},
                    {}),
            "direct: 1 MiB in 1\nstaged upload: 1 MiB in 1\nstaged download: 2 KiB in 2\n");
}

TEST(planner, refuses_what_no_route_serves) {
  const auto refusal = [](errc code, std::string_view phrase, const detail::segment& only,
                          const plan_context& context) {
    return fails(code, {phrase}, [&] { planned({only}, context); });
  };
  EXPECT_TRUE(refusal(errc::capturing, "cannot replay", plain(gpu_0, pageable_end, KiB),
                      {.captured = true}));
  EXPECT_TRUE(refusal(errc::capturing, "cannot replay", strided(gpu_0, gpu_0, 8, dtype::float16),
                      {.captured = true, .policy = {.kernels = false}}));
  EXPECT_TRUE(
      refusal(errc::invalid_argument, "stream of device 0", strided(pinned_end, gpu_1, 8), {}));
  EXPECT_TRUE(refusal(errc::out_of_pinned_memory, "HOSTLINK_PINNED_LIMIT",
                      strided(gpu_1, gpu_0, 8, dtype::float16), {.relays = false}));
}

}  // namespace
}  // namespace hostlink::test
