#include "driver/cuda/engine_copies.hpp"

#include <vector>

#include "base/text.hpp"
#include "driver/status.hpp"

namespace hostlink::detail {

#if CUDA_VERSION >= 12080

std::optional<std::string> probe_batch_copy(const cuda_library& cuda) {
  if (cuda.cuMemcpyBatchAsync_ != nullptr) return std::nullopt;
  return text("The call came with CUDA 12.8, and the driver is for CUDA {}.",
              version_text(installed_driver_version().value_or(0)));
}

void enqueue_batch(const cuda_library& cuda, CUstream stream, std::span<const block_move> blocks) {
  std::vector<CUdeviceptr> dsts;
  std::vector<CUdeviceptr> srcs;
  std::vector<std::size_t> sizes;
  for (const block_move& each : blocks) {
    dsts.push_back(address_of(each.dst));
    srcs.push_back(address_of(each.src));
    sizes.push_back(each.bytes);
  }
  CUmemcpyAttributes attributes{};  // NOLINT(bugprone-invalid-enum-default-initialization)
  attributes.srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM;
  attributes.flags = CU_MEMCPY_FLAG_PREFER_OVERLAP_WITH_COMPUTE;
  std::size_t applies_from = 0;
  std::size_t failed = 0;
  check_status(cuda.cuMemcpyBatchAsync_(dsts.data(), srcs.data(), sizes.data(), blocks.size(),
                                        &attributes, &applies_from, 1, &failed, stream),
               "Copying a batch");
}

#else

std::optional<std::string> probe_batch_copy(const cuda_library&) {
  return text("The call came with CUDA 12.8, and hostlink was built with CUDA {}.",
              version_text(CUDA_VERSION));
}

void enqueue_batch(const cuda_library&, CUstream, std::span<const block_move>) {
  throw status_error(status::not_supported, "Copying a batch");
}

#endif

void enqueue_rows(const cuda_library& cuda, CUstream stream, const run_list& runs) {
  CUDA_MEMCPY2D rows{};  // NOLINT(bugprone-invalid-enum-default-initialization)
  rows.srcMemoryType = rows.dstMemoryType = CU_MEMORYTYPE_UNIFIED;
  rows.dstDevice = address_of(runs.dst);
  rows.srcDevice = address_of(runs.src);
  rows.dstPitch = runs.dst_step;
  rows.srcPitch = runs.src_step;
  rows.WidthInBytes = runs.units;
  rows.Height = runs.count;
  check_status(cuda.cuMemcpy2DAsync_(&rows, stream), "Copying rows");
}

}  // namespace hostlink::detail
