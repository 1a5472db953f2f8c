#include "driver/cuda/kernel_launch.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include "base/bytes.hpp"
#include "base/text.hpp"
#include "base/tuning.hpp"
#include "driver/cuda/kernel_shapes.hpp"
#include "driver/status.hpp"

// Each defines the fat binary of its .cu file, under the file's name with `hostlink_` before it.
#include "codec_kernels.inc"
#include "kernels.inc"
#include "row_kernels.inc"

namespace hostlink::detail {
namespace {

constexpr std::string_view loading = "Loading hostlink's kernels";

template <std::size_t Count>
std::array<CUkernel, Count> load(const cuda_library& cuda, const void* image,
                                 const std::array<const char*, Count>& names) {
  CUlibrary library = nullptr;
  check_status(cuda.cuLibraryLoadData_(&library, image, nullptr, nullptr, 0, nullptr, nullptr, 0),
               loading);
  std::array<CUkernel, Count> found{};
  for (std::size_t index = 0; index < Count; ++index) {
    check_status(cuda.cuLibraryGetKernel_(&found.at(index), library, names.at(index)), loading);
  }
  return found;
}

/// One for each `codec::pass`, and last the checksum's.
const auto& codec_kernels(const cuda_library& cuda) {
  static const std::array all =
      load(cuda, hostlink_codec_kernels,
           std::array{"hostlink_measure", "hostlink_pack", "hostlink_unpack", "hostlink_checksum"});
  return all;
}

const auto& row_kernels(const cuda_library& cuda) {
  static const std::array all =
      load(cuda, hostlink_row_kernels,
           std::array{"hostlink_plan_rows", "hostlink_fetch_rows", "hostlink_prefetch_rows"});
  return all;
}

enum class mover { words, elements, blocks, crcs };

struct launch_shape {
  std::size_t columns = 1;
  unsigned rows = 1;
  unsigned threads = mover_threads;
};

template <class... Arguments>
void launch(const cuda_library& cuda, CUstream stream, CUkernel kernel, launch_shape shape,
            Arguments&&... arguments) {
  std::array<void*, sizeof...(Arguments)> pointers{static_cast<void*>(&arguments)...};
  check_status(cuda.cuLaunchKernel_(reinterpret_cast<CUfunction>(kernel), shape.columns, shape.rows,
                                    1, shape.threads, 1, 1, 0, stream, pointers.data(), nullptr),
               "Launching a copy's kernel");
}

CUkernel kernel_of(const cuda_library& cuda, mover which) {
  static const std::array all = load(cuda, hostlink_kernels,
                                     std::array{"hostlink_move_words", "hostlink_move_elements",
                                                "hostlink_move_blocks", "hostlink_crcs"});
  return all.at(static_cast<std::size_t>(which));
}

template <class... Arguments>
void launch(const cuda_library& cuda, CUstream stream, mover which, std::size_t blocks,
            Arguments&&... arguments) {
  launch(cuda, stream, kernel_of(cuda, which), {blocks}, arguments...);
}

std::size_t grid_for(std::size_t bytes, std::size_t over_link, const mover_options& options) {
  return std::min(options.host_end ? over_link : tuning::mover_blocks_on_device,
                  ceil_div(bytes, mover_tile_bytes));
}

/// Makes each element of `bytes` bytes a unit.
void group_bytes(strided_part& part, std::size_t bytes) {
  part.layout.convert = conversion_between(unsigned_type(bytes), unsigned_type(bytes));
  part.layout.run /= static_cast<std::int64_t>(bytes);
  part.first /= bytes;
  part.count /= bytes;
}

}  // namespace

// All are compiled for the same GPUs, so one tells of the rest. A driver that loads lazily looks at
// the code only when a context asks for the function.
std::optional<std::string> probe_kernels(const cuda_library& cuda) {
  int status = 0;
  try {
    CUfunction unused = nullptr;
    status = cuda.cuKernelGetFunction_(&unused, kernel_of(cuda, mover::words));
  } catch (const error& failure) {
    status = failure.cuda_status();
  }
  const std::optional refusal = refusal_in(status, loading);
  if (!refusal) return std::nullopt;
  return text("{} They were built with CUDA {}, and the driver is for CUDA {}.", *refusal,
              version_text(CUDA_VERSION), version_text(installed_driver_version().value_or(0)));
}

void launch_strided(const cuda_library& cuda, CUstream stream, strided_part part,
                    const mover_options& options) {
  bool small = std::in_range<std::uint32_t>(part.layout.size());
  if (!part.layout.convert.changes_bytes()) {
    const std::size_t word = std::min<std::size_t>(common_alignment(part), mover_word_bytes);
    if (word == mover_word_bytes) {
      launch(cuda, stream, mover::words, grid_for(part.count, tuning::mover_blocks, options), part,
             small);
      return;
    }
    group_bytes(part, word);
  }
  auto tiled = tiled_end::none;
  if (options.host_end && is_packed(part.layout, *options.host_end)) {
    tiled = *options.host_end == side::dst ? tiled_end::dst : tiled_end::src;
  }
  const std::size_t bytes =
      part.count * unit_bytes(part.layout, tiled == tiled_end::dst ? side::dst : side::src);
  misfit* report = options.report;
  launch(cuda, stream, mover::elements, grid_for(bytes, tuning::mover_blocks_for_elements, options),
         part, small, tiled, report);
}

void launch_blocks(const cuda_library& cuda, CUstream stream, std::span<const block_move> blocks,
                   std::size_t total_bytes, const mover_options& options) {
  constexpr std::size_t warp = 32;
  const block_move* list = blocks.data();
  std::size_t count = blocks.size();
  auto team =
      static_cast<unsigned>(std::min(warp, std::bit_ceil(total_bytes / count / mover_word_bytes)));
  const std::size_t grid = grid_for(count * team * mover_word_bytes, tuning::mover_blocks, options);
  launch(cuda, stream, mover::blocks, grid, list, count, team);
}

void launch_codec(const cuda_library& cuda, CUstream stream, codec::pass which,
                  codec::block_list list) {
  const unsigned most_tiles =
      std::ranges::max(std::span(list.blocks, list.size), {}, &codec::block::count).tiles();
  launch(cuda, stream, codec_kernels(cuda).at(static_cast<std::size_t>(which)),
         {std::max(most_tiles, 1U), list.size, codec::tile_groups}, list);
}

void launch_row_plan(const cuda_library& cuda, CUstream stream, codec::row_work work) {
  launch(cuda, stream, row_kernels(cuda).front(), {1, 1, codec::planning_threads}, work);
}

void launch_row_fetch(const cuda_library& cuda, CUstream stream, codec::row_work work,
                      std::size_t blocks) {
  const bool is_prefetch = work.most_prefetched > 0;
  launch(cuda, stream, row_kernels(cuda).at(is_prefetch ? 2 : 1),
         {blocks, 1, is_prefetch ? codec::prefetching_threads : codec::tile_groups}, work);
}

void launch_crcs(const cuda_library& cuda, CUstream stream, std::span<codec::crc_piece> pieces) {
  const launch_shape shape{std::min(tuning::checksum_blocks, pieces.size()), 1, codec::crc_columns};
  launch(cuda, stream, kernel_of(cuda, mover::crcs), shape, pieces.data(), pieces.size());
}

void launch_checksum(const cuda_library& cuda, CUstream stream, std::span<const std::byte> bytes,
                     std::uint64_t* sum) {
  const std::size_t blocks =
      std::min(tuning::checksum_blocks, ceil_div(bytes.size(), mover_tile_bytes));
  launch(cuda, stream, codec_kernels(cuda).back(), {blocks, 1, codec::tile_groups}, bytes.data(),
         bytes.size(), sum);
}

}  // namespace hostlink::detail
