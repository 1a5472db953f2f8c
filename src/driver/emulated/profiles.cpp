#include "driver/emulated/profiles.hpp"

namespace hostlink::detail {

device_traits emulated_traits(std::span<const emulated_profile> machine, int device) {
  using enum emulated_profile;
  const emulated_profile own = machine[device];
  device_traits traits{.name = "emulated device",
                       .paradigm = unified_memory::managed_only,
                       .managed_memory = true,
                       .direct_host_access = own == grace,
                       .host_atomics = own == grace,
                       .copy_engines = own == wsl ? 1 : 3,
                       .host_mapping = true,
                       .host_registration = true,
                       .read_only_registration = own != wsl,
                       .gpudirect_rdma = own != wsl,
                       .gpudirect_storage = own == nvlink};
  if (own == wsl) traits.paradigm = unified_memory::limited;
  if (own == hmm) traits.paradigm = unified_memory::software_coherent;
  if (own == grace) traits.paradigm = unified_memory::hardware_coherent;
  for (int other = 0; own == nvlink && other < std::ssize(machine); ++other) {
    if (other != device && machine[other] == nvlink) traits.peers.push_back(other);
  }
  return traits;
}

}  // namespace hostlink::detail
