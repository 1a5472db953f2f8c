#include <linux/magic.h>

#include "driver/cuda/cufile.hpp"
#include "support/support.hpp"

namespace hostlink::test {
namespace {

using enum unified_memory;

TEST(traits, the_three_attributes_give_the_paradigm) {
  EXPECT_EQ(detail::paradigm_of(false, false, false), limited);
  EXPECT_EQ(detail::paradigm_of(false, true, true), limited);
  EXPECT_EQ(detail::paradigm_of(true, false, false), managed_only);
  EXPECT_EQ(detail::paradigm_of(true, true, false), software_coherent);
  EXPECT_EQ(detail::paradigm_of(true, true, true), hardware_coherent);
}

TEST(traits, are_those_of_each_device_of_a_mixed_machine) {
  REQUIRE_EMULATED();
  IN_NEW_PROCESS("HOSTLINK_DEVICE='emulated:WSL, pcie,hmm,grace,nvlink,nvlink'");
  ASSERT_EQ(device_count(), 6);
  const std::array paradigms{limited, managed_only, software_coherent, hardware_coherent};
  for (int device = 0; device < 4; ++device) {
    EXPECT_EQ(traits_of(device).paradigm, paradigms.at(device));
    EXPECT_EQ(traits_of(device).host_atomics, device == 3);
    EXPECT_TRUE(traits_of(device).peers.empty());
  }
  EXPECT_EQ(traits_of(4).peers, std::vector{5});
  rig::get().set_device(3);
  EXPECT_EQ(&traits_of(), &traits_of(3));
  EXPECT_TRUE(fails(errc::invalid_argument, {"Device 6"}, [] { std::ignore = traits_of(6); }));
}

TEST(traits, agree_with_the_runtime_and_create_no_context) {
  REQUIRE_GPU();
  IN_NEW_PROCESS("");
  const device_traits& traits = traits_of(0);
  EXPECT_FALSE(has_context(0));
  const device_traits expected = traits_by_runtime(0);
  EXPECT_TRUE(has_context(0));
  EXPECT_EQ(traits.name, expected.name);
  EXPECT_EQ(traits.paradigm, expected.paradigm);
  EXPECT_EQ(traits.copy_engines, expected.copy_engines);
  for (const auto flag : {&device_traits::managed_memory, &device_traits::direct_host_access,
                          &device_traits::host_atomics, &device_traits::host_mapping,
                          &device_traits::host_registration, &device_traits::read_only_registration,
                          &device_traits::gpudirect_rdma}) {
    EXPECT_EQ(traits.*flag, expected.*flag);
  }
}

TEST(cufile, reads_natively_only_where_nothing_points_to_its_compatibility_mode) {
  const detail::cufile_situation good{2, 1U << 4, false, EXT4_SUPER_MAGIC, true};
  EXPECT_TRUE(reads_natively(good));
  const auto with = [&](auto field, auto value) {
    detail::cufile_situation changed = good;
    changed.*field = value;
    return reads_natively(changed);
  };
  using situation = detail::cufile_situation;
  EXPECT_FALSE(with(&situation::module_version, 0));
  EXPECT_FALSE(with(&situation::supported, 1U));
  EXPECT_FALSE(with(&situation::forced_compatibility, true));
  EXPECT_FALSE(with(&situation::file_system, TMPFS_MAGIC));
  EXPECT_FALSE(with(&situation::on_nvme, false));
}

}  // namespace
}  // namespace hostlink::test
