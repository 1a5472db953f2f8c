// GPUDirect Storage, through a cuFile that is loaded at run time.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>

#include "base/descriptor.hpp"
#include "driver/cuda/contexts.hpp"
#include "driver/storage_reader.hpp"

namespace hostlink::detail {

/// What decides whether cuFile reads a file by DMA, or falls back on its compatibility mode.
struct cufile_situation {
  unsigned module_version = 0;  ///< Of nvidia-fs, as cuFile sees it; 0 if it sees none.
  unsigned supported = 0;       ///< cuFile's bits for the kinds of storage that it can reach.
  bool forced_compatibility = false;
  std::uint32_t file_system = 0;  ///< As `statfs` gives it.
  bool on_nvme = false;
};

/// False wherever it is in doubt.
bool reads_natively(const cufile_situation& situation);

/// As `driver::open_storage`.
std::unique_ptr<storage_reader> open_cufile(contexts& devices, int device, const descriptor& file,
                                            const std::filesystem::path& path, bool natively);

}  // namespace hostlink::detail
