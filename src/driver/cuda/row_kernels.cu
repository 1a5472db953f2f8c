// A row cache's kernels. One block of threads plans a batch. Then each block of the second kernel
// brings a part of a row into shared memory with whole lines' reads, and unpacks it from there.
// A prefetch only copies, with a few large blocks, and leaves the other SMs to the application.
// Nothing waits for another block, or for the host.
#include "codec/row_fetch.hpp"
#include "codec/row_plan.hpp"
#include "driver/cuda/block_sums.hpp"

// NOLINTBEGIN(modernize-avoid-c-arrays,bugprone-dynamic-static-initializers): shared memory.
namespace {

using namespace hostlink::detail::codec;

struct block_team {
  static __device__ unsigned rank() { return threadIdx.x; }
  static __device__ unsigned size() { return blockDim.x; }
  static __device__ void sync() { __syncthreads(); }

  template <class Value>
  static __device__ Value add(Value* sum, Value more) {
    return atomicAdd(sum, more);
  }
};

struct planning_team : block_team {
  static __device__ void raise(std::uint32_t* most, std::uint32_t value) { atomicMax(most, value); }
  static __device__ std::uint32_t exchange(std::uint32_t* place, std::uint32_t value) {
    return atomicExch(place, value);
  }
  static __device__ void publish(volatile unsigned long long* place, unsigned long long value) {
    *place = value;
  }

  static __device__ unsigned long long least(unsigned long long value) {
    __shared__ unsigned long long of_warps[planning_threads / warp_threads];
#pragma unroll
    for (unsigned distance = 1; distance < warp_threads; distance *= 2) {
      value = min(value, __shfl_xor_sync(~0U, value, distance));
    }
    if (rank() % warp_threads == 0) of_warps[rank() / warp_threads] = value;
    sync();
    for (const unsigned long long each : of_warps) value = min(value, each);
    sync();
    return value;
  }
};

/// How many whole words of a copy can move as such.
__device__ unsigned aligned_words(const std::byte* dst, const std::byte* src, unsigned bytes) {
  const auto both = reinterpret_cast<std::uintptr_t>(dst) | reinterpret_cast<std::uintptr_t>(src);
  return both % sizeof(uint4) == 0 ? bytes / sizeof(uint4) : 0;
}

/// Each warp's read begins on a line, so that the link carries no line in two requests.
__device__ unsigned words_into_line(const std::byte* src) {
  return reinterpret_cast<std::uintptr_t>(src) % 128 / sizeof(uint4);
}

class fetching_team : public block_team {
 public:
  __device__ std::byte* stage() { return reinterpret_cast<std::byte*>(stage_); }

  static __device__ void copy(std::byte* dst, const std::byte* src, unsigned bytes) {
    const unsigned words = aligned_words(dst, src, bytes);
    const unsigned lead = words_into_line(src);
#pragma unroll 2
    for (unsigned at = rank(); at < lead + words; at += tile_groups) {
      if (at < lead) continue;
      reinterpret_cast<uint4*>(dst)[at - lead] = reinterpret_cast<const uint4*>(src)[at - lead];
    }
    for (unsigned at = (words * sizeof(uint4)) + rank(); at < bytes; at += tile_groups) {
      dst[at] = src[at];
    }
  }

  template <class Action>
  __device__ tile_move once(const Action& action) {
    if (rank() == 0) move_ = action();
    sync();
    return move_;
  }

  template <class Action>
  __device__ void for_groups(const Action& action) {
    action(rank(), [&](unsigned tier, unsigned more) { return sum_before(more, sums_[tier]); });
  }

 private:
  uint4 stage_[row_part_bytes / sizeof(uint4)];
  tile_move move_;
  unsigned sums_[tiers][warps];
};

struct warp_team : block_team {
  static __device__ unsigned rank() { return threadIdx.x % warp_threads; }

  static __device__ void copy(std::byte* dst, const std::byte* src, unsigned bytes) {
    constexpr unsigned reads_at_once = 6;
    const unsigned words = aligned_words(dst, src, bytes);
    const unsigned lead = words_into_line(src);
    for (unsigned first = rank(); first < lead + words; first += reads_at_once * warp_threads) {
      uint4 read[reads_at_once]{};
#pragma unroll
      for (unsigned each = 0; each < reads_at_once; ++each) {
        const unsigned at = first + (each * warp_threads) - lead;  // It wraps within the lead.
        if (at < words) read[each] = reinterpret_cast<const uint4*>(src)[at];
      }
#pragma unroll
      for (unsigned each = 0; each < reads_at_once; ++each) {
        const unsigned at = first + (each * warp_threads) - lead;
        if (at < words) reinterpret_cast<uint4*>(dst)[at] = read[each];
      }
    }
    for (unsigned at = (words * sizeof(uint4)) + rank(); at < bytes; at += warp_threads) {
      dst[at] = src[at];
    }
  }

  template <class Action>
  static __device__ tile_move once(const Action& action) {
    const tile_move own = rank() == 0 ? action() : tile_move{};
    return {of_first_lane(own.from), of_first_lane(own.kept_at), __shfl_sync(~0U, own.entry, 0)};
  }

 private:
  template <class Byte>
  static __device__ Byte* of_first_lane(Byte* own) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    return reinterpret_cast<Byte*>(__shfl_sync(~0U, reinterpret_cast<std::uintptr_t>(own), 0));
  }
};

}  // namespace

// A parameter whose address is taken is otherwise copied for each thread, as it is before Volta.
#if __CUDA_ARCH__ >= 700
#define HOSTLINK_UNCOPIED __grid_constant__
#else
#define HOSTLINK_UNCOPIED
#endif

extern "C" __global__ void __launch_bounds__(planning_threads)
    hostlink_plan_rows(const HOSTLINK_UNCOPIED row_work work) {
  planning_team team;
  row_planner(work, team).run();
}

extern "C" __global__ void __launch_bounds__(tile_groups)
    hostlink_fetch_rows(const HOSTLINK_UNCOPIED row_work work) {
  __shared__ fetching_team team;
  fetch_rows(work, *work.origin, blockIdx.x, gridDim.x, team);
}

extern "C" __global__ void __launch_bounds__(prefetching_threads)
    hostlink_prefetch_rows(const HOSTLINK_UNCOPIED row_work work) {
  constexpr std::size_t teams = prefetching_threads / warp_threads;
  warp_team team;
  prefetch_rows(work, *work.origin, (blockIdx.x * teams) + (threadIdx.x / warp_threads),
                gridDim.x * teams, team);
}
// NOLINTEND(modernize-avoid-c-arrays,bugprone-dynamic-static-initializers)
