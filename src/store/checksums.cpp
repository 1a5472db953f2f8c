#include "store/checksums.hpp"

#include <hostlink/error.hpp>

#include "array/overlap.hpp"
#include "base/process.hpp"
#include "codec/checksum.hpp"
#include "driver/device_wait.hpp"
#include "memory/device_frees.hpp"
#include "store/streams.hpp"

namespace hostlink::detail {
namespace {

std::vector<std::uint64_t> sums_by_kernel(std::span<const std::span<const std::byte>> ranges,
                                          bound_stream stream) {
  driver& gpu = driver::get();
  std::vector<std::uint64_t> sums(ranges.size());
  const std::size_t bytes = std::span(sums).size_bytes();
  const std::shared_ptr memory = new_device_scratch(stream.device, bytes);
  auto* on_device = reinterpret_cast<std::uint64_t*>(memory.get());
  try {
    gpu.copy(stream, on_device, sums.data(), bytes);
    for (const std::span each : ranges) gpu.add_checksum(stream, each, on_device++);
    gpu.copy(stream, sums.data(), memory.get(), bytes);
  } catch (...) {
    process::clean_up([&] { gpu.sync_stream(stream); });
    throw;
  }
  gpu.sync_stream(stream);
  return sums;
}

}  // namespace

std::vector<checksum> checksums_of(std::span<const array_ref> arrays, bound_stream stream) {
  const std::vector<endpoint> ends = ends_of(arrays, "array");
  std::vector<std::size_t> reached;
  std::vector<std::span<const std::byte>> ranges;
  for (std::size_t at = 0; at < arrays.size(); ++at) {
    if (!kernels_reach(ends[at], stream)) continue;
    reached.push_back(at);
    ranges.push_back(hull_of(arrays[at]));
  }
  std::vector<checksum> found(arrays.size());
  wait_for_stream(stream);
  if (reached.empty() || !driver::get().may_launch(stream.device)) return found;
  try {
    const std::vector<std::uint64_t> sums = sums_by_kernel(ranges, stream);
    for (std::size_t at = 0; at < sums.size(); ++at) {
      std::uint64_t sum = sums[at];
      for (const std::int64_t stride : arrays[reached[at]].strides()) {
        sum = codec::checksum_share(sum, static_cast<std::uint64_t>(stride));
      }
      found[reached[at]] = sum;
    }
  } catch (const error& failure) {
    if (failure.code() != errc::out_of_device_memory) throw;
  }
  return found;
}

}  // namespace hostlink::detail
