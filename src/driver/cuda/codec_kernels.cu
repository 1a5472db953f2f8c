// The codec's kernels. A block of threads takes one tile, and each of its threads one group. The
// grid's rows are the blocks of a list. Nothing waits for another tile, or for the host.
#include "codec/checksum.hpp"
#include "codec/groups.hpp"
#include "driver/cuda/block_sums.hpp"

// NOLINTBEGIN(modernize-avoid-c-arrays,bugprone-dynamic-static-initializers): shared memory.
namespace {

using namespace hostlink::detail::codec;

static_assert(tile_groups == exponents, "each thread ranks one exponent");

struct ranking {
  alignas(alignment) std::uint32_t tallies[exponents];
  std::uint32_t commonest[literal_rank];
  std::uint8_t ranks[exponents];
};

template <class Split>
__device__ __forceinline__ tile_choice rank_tile(const group_of<Split::bytes>& values,
                                                 unsigned count, ranking& shared) {
  shared.tallies[threadIdx.x] = 0;
  if (threadIdx.x < literal_rank) shared.commonest[threadIdx.x] = 0;
  __syncthreads();
  // The hardware merges a warp's increments of one address, but no other sums.
#pragma unroll
  for (unsigned index = 0; index < group_elements; ++index) {
    atomicAdd(&shared.tallies[Split::exponent(values.get(index))], 1U);
  }
  __syncthreads();
  shared.tallies[threadIdx.x] = tally(threadIdx.x, shared.tallies[threadIdx.x]);
  __syncthreads();
  const unsigned rank = rank_of(shared.tallies, threadIdx.x);
  shared.ranks[threadIdx.x] = rank;
  if (rank < literal_rank) shared.commonest[rank] = shared.tallies[threadIdx.x];
  __syncthreads();
  return choose<Split>(shared.commonest, count);
}

__device__ __forceinline__ bool is_short_tile(const block& of) {
  const auto values =
      load_group<2>(of.elements_of(blockIdx.x), of.count_in(blockIdx.x), threadIdx.x);
  return is_short_with(__syncthreads_count(uses_last_bits(values) ? 1 : 0));
}

template <class Split>
__device__ __forceinline__ void measure_tile(const block& of, std::uint32_t* counter,
                                             ranking& shared) {
  const unsigned count = of.count_in(blockIdx.x);
  const auto values = load_group<Split::bytes>(of.elements_of(blockIdx.x), count, threadIdx.x);
  const tile_choice choice = rank_tile<Split>(values, count, shared);
  if (threadIdx.x == 0) atomicAdd(counter, choice.bytes);
}

struct packing {
  ranking ranked;
  std::uint32_t tail[max_tail_bytes / 4];
  unsigned long long sums[warps];
  std::uint32_t entry;
};

template <class Split>
__device__ __forceinline__ void pack_tile(const block& into, std::uint32_t* counter,
                                          packing& shared) {
  const unsigned group = threadIdx.x;
  const unsigned count = into.count_in(blockIdx.x);
  const auto values = load_group<Split::bytes>(into.elements_of(blockIdx.x), count, group);
  for (unsigned at = group; at < max_tail_bytes / 4; at += tile_groups) shared.tail[at] = 0;
  const tile_choice choice = rank_tile<Split>(values, count, shared.ranked);
  if (group == 0) {
    shared.entry = entry_for(into, choice, atomicSub(counter, choice.bytes));
    word_at(into.packed, blockIdx.x) = shared.entry;
  }
  if (blockIdx.x == 0 && group >= into.tiles() && group < into.table_bytes() / 4) {
    word_at(into.packed, group) = 0;
  }

  // One sum serves all three parts of the tail, with 16 bits for each.
  const group_codes codes = codes_of<Split>(values, shared.ranked.ranks);
  const unsigned long long escapes = escapes_in(codes.first) | (escapes_in(codes.second) << 16) |
                                     (std::uint64_t{escapes_in(codes.third)} << 32);
  const unsigned long long before = sum_before(escapes, shared.sums);
  if (shared.entry == 0) return;
  std::byte* tile = tile_at(into, shared.entry);
  if (choice.raw) {
    if (group * group_elements < count) value_at<group_of<Split::bytes>>(tile, group) = values;
    return;
  }
  if (group == 0) value_at<tile_header>(tile) = choice.header;
  write_planes<Split>(tile, group, values, codes);
  const tail_position at{static_cast<std::uint16_t>(before),
                         static_cast<std::uint16_t>(before >> 16),
                         static_cast<std::uint16_t>(before >> 32)};
  write_tail<Split>(
      choice.header, at, values, codes, shared.ranked.ranks,
      [&](unsigned index, std::uint32_t bits) { atomicOr(&shared.tail[index], bits); });
  __syncthreads();
  constexpr unsigned tail = Split::tail;
  for (unsigned index = group; index < (choice.bytes - tail) / 4; index += tile_groups) {
    word_at(tile + tail, index) = shared.tail[index];
  }
}

template <class Split>
__device__ __forceinline__ void unpack_tile(const block& from, unsigned (&sums)[tiers][warps]) {
  const std::uint32_t entry = word_at(from.packed, blockIdx.x);
  const unsigned count = from.count_in(blockIdx.x);
  const auto before = [&](unsigned tier, unsigned escapes) {
    return sum_before(escapes, sums[tier]);
  };
  const group_of<Split::bytes> values =
      (entry & raw_flag) != 0 ? load_group<Split::bytes>(tile_at(from, entry), count, threadIdx.x)
                              : read_group<Split>(tile_at(from, entry), threadIdx.x, before);
  store_group<Split::bytes>(from.elements_of(blockIdx.x), count, threadIdx.x, values);
}

}  // namespace

extern "C" __global__ void __launch_bounds__(tile_groups) hostlink_measure(const block_list list) {
  __shared__ ranking shared;
  const block each = list.blocks[blockIdx.y];
  if (blockIdx.x >= each.tiles()) return;
  std::uint32_t* counter = list.counters + each.counter;
  with_split(
      each.type, [&] { return is_short_tile(each); },
      [&](auto split) { measure_tile<decltype(split)>(each, counter, shared); });
}

extern "C" __global__ void __launch_bounds__(tile_groups) hostlink_pack(const block_list list) {
  __shared__ packing shared;
  const block each = list.blocks[blockIdx.y];
  if (blockIdx.x >= each.tiles()) return;
  std::uint32_t* counter = list.counters + each.counter;
  with_split(
      each.type, [&] { return is_short_tile(each); },
      [&](auto split) { pack_tile<decltype(split)>(each, counter, shared); });
}

extern "C" __global__ void __launch_bounds__(tile_groups) hostlink_unpack(const block_list list) {
  __shared__ unsigned sums[tiers][warps];
  const block each = list.blocks[blockIdx.y];
  if (blockIdx.x >= each.tiles()) return;
  with_split(
      each.type, [&] { return (word_at(each.packed, blockIdx.x) & short_flag) != 0; },
      [&](auto split) { unpack_tile<decltype(split)>(each, sums); });
}

/// Adds the checksum of any bytes to `sum`. The threads of the whole grid share the words.
extern "C" __global__ void __launch_bounds__(tile_groups)
    hostlink_checksum(const std::byte* bytes, std::size_t size, unsigned long long* sum) {
  __shared__ unsigned long long sums[warps];
  const std::size_t first = (std::size_t{blockIdx.x} * tile_groups) + threadIdx.x;
  const std::size_t threads = std::size_t{gridDim.x} * tile_groups;
  const bool aligned = reinterpret_cast<std::uintptr_t>(bytes) % sizeof(ulonglong2) == 0;
  const std::size_t pairs = aligned ? size / sizeof(ulonglong2) : 0;
  unsigned long long own = 0;
#pragma unroll 4
  for (std::size_t at = first; at < pairs; at += threads) {
    const ulonglong2 words = reinterpret_cast<const ulonglong2*>(bytes)[at];
    own += checksum_share(words.x, 2 * at) + checksum_share(words.y, (2 * at) + 1);
  }
  for (std::size_t place = (2 * pairs) + first; place * 8 < size; place += threads) {
    own += checksum_share(bytes, size, place);
  }
  const unsigned long long before = sum_before(own, sums);
  if (threadIdx.x == tile_groups - 1) atomicAdd(sum, before + own);
}
// NOLINTEND(modernize-avoid-c-arrays,bugprone-dynamic-static-initializers)
