#pragma once

#include <hostlink/api.hpp>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace hostlink {

/// The number of devices, or 0 where there is no usable driver. Creates no context. Thread-safe.
[[nodiscard]] HOSTLINK_API int device_count();

/// Whether `HOSTLINK_DEVICE` selects the emulated device, on which CUDA kernels cannot run.
[[nodiscard]] HOSTLINK_API bool emulated();

/// Which memory a device and the host can both use. Each has all that the one before it has.
enum class unified_memory {
  limited,            ///< Managed memory, which the host must not touch while any kernel runs.
  managed_only,       ///< Managed memory, at any time, with hints and oversubscription.
  software_coherent,  ///< All of the process's memory, by page faults (HMM).
  hardware_coherent,  ///< All of it, through the host's page tables (Grace Hopper).
};

[[nodiscard]] HOSTLINK_API std::string_view to_string(unified_memory paradigm) noexcept;

/// What one device can do. A machine may have devices of several kinds.
struct device_traits {
  std::string name;
  std::string pci_bus_id = {};  ///< Empty for a device that is on no bus.
  int numa_node = -1;           ///< The nearest one, or -1 if the system names none.
  unified_memory paradigm = unified_memory::limited;
  bool managed_memory = false;
  /// The host can use managed memory that is on the device without migrating it.
  bool direct_host_access = false;
  /// Atomics on mapped host memory are atomic against the host's too.
  bool host_atomics = false;
  int copy_engines = 0;
  bool host_mapping = false;            ///< Kernels can use pinned host memory.
  bool host_registration = false;       ///< Memory can be pinned where it is.
  bool read_only_registration = false;  ///< Even if the process cannot write it.
  std::vector<int> peers = {};          ///< The devices whose memory it reaches by P2P.
  bool gpudirect_rdma = false;
  /// The device supports it, and the nvidia-fs module is loaded.
  bool gpudirect_storage = false;
};

/// Of the calling thread's current device, unless another is given. The result lasts as long as the
/// process. Creates no context. Thread-safe.
[[nodiscard]] HOSTLINK_API const device_traits& traits_of(std::optional<int> device = std::nullopt);

}  // namespace hostlink
