// The mover: kernels for ends that the copy engine serves badly. Either end may be pinned host
// memory, so they keep many wide loads in flight. No block waits for another, or for the host.
// The CRC's kernel is here too, so that a first load needs only this binary.
// Compiled to a fat binary that the library embeds and loads through the driver.
#include "array/strided.hpp"
#include "codec/crc32_columns.hpp"
#include "driver/cuda/kernel_shapes.hpp"

namespace {

using namespace hostlink::detail;
using hostlink::dtype;
using word = uint4;
static_assert(sizeof(word) == mover_word_bytes);

constexpr int loads_in_flight = 4;

__device__ std::size_t thread_index() {
  return (std::size_t{blockIdx.x} * blockDim.x) + threadIdx.x;
}
__device__ std::size_t thread_count() { return std::size_t{gridDim.x} * blockDim.x; }

__device__ std::uintptr_t bits_of(const void* pointer) {
  return reinterpret_cast<std::uintptr_t>(pointer);
}

__device__ __forceinline__ strided_layout::addresses locate(const strided_layout& layout,
                                                            bool small, std::size_t position) {
  return small ? layout.locate(static_cast<std::uint32_t>(position)) : layout.locate(position);
}

/// Moves the words that `place` gives for `first`, `first + step` and so on up to `end`.
template <class Word, class Place>
__device__ __forceinline__ void move_words(std::size_t first, std::size_t end, std::size_t step,
                                           const Place& place) {
  for (std::size_t at = first; at < end; at += loads_in_flight * step) {
    Word values[loads_in_flight];  // NOLINT(modernize-avoid-c-arrays): they stay in registers.
    std::byte* places[loads_in_flight];  // NOLINT(modernize-avoid-c-arrays)
#pragma unroll
    for (int load = 0; load < loads_in_flight; ++load) {
      if (at + (load * step) >= end) continue;
      const strided_layout::addresses both = place(at + (load * step));
      places[load] = both.dst;
      values[load] = *reinterpret_cast<const Word*>(both.src);
    }
#pragma unroll
    for (int load = 0; load < loads_in_flight; ++load) {
      if (at + (load * step) < end) *reinterpret_cast<Word*>(places[load]) = values[load];
    }
  }
}

template <class Word>
__device__ __forceinline__ void move_as(block_move block, unsigned rank, unsigned threads) {
  const std::size_t to_word = (0 - bits_of(block.dst)) % sizeof(Word);
  const std::size_t head = to_word < block.bytes ? to_word : block.bytes;
  const std::size_t tail = block.bytes - ((block.bytes - head) % sizeof(Word));
  move_words<Word>(head + (rank * sizeof(Word)), tail, threads * sizeof(Word), [&](std::size_t at) {
    return strided_layout::addresses{block.dst + at, block.src + at};
  });
  for (std::size_t at = rank; at < head; at += threads) block.dst[at] = block.src[at];
  for (std::size_t at = tail + rank; at < block.bytes; at += threads) block.dst[at] = block.src[at];
}

/// `threads` threads share a block, in the widest words to which both ends can be aligned.
__device__ void move_together(block_move block, unsigned rank, unsigned threads) {
  const std::uintptr_t skew = bits_of(block.dst) ^ bits_of(block.src);
  if (skew % sizeof(word) == 0) {
    move_as<word>(block, rank, threads);
  } else if (skew % sizeof(std::uint32_t) == 0) {
    move_as<std::uint32_t>(block, rank, threads);
  } else {
    move_as<std::uint8_t>(block, rank, threads);
  }
}

__device__ std::uint64_t reversed(std::uint64_t bits, unsigned bytes) {
  std::uint64_t result = 0;
  for (; bytes > 0; --bytes, bits >>= 8) result = (result << 8) | (bits & 0xFF);
  return result;
}

__device__ std::uint64_t load(const std::byte* at, unsigned bytes) {
  if ((bits_of(at) & (bytes - 1)) == 0) {
    if (bytes == 2) return *reinterpret_cast<const std::uint16_t*>(at);
    if (bytes == 4) return *reinterpret_cast<const std::uint32_t*>(at);
    if (bytes == 8) return *reinterpret_cast<const std::uint64_t*>(at);
  }
  std::uint64_t bits = 0;
  while (bytes > 0) bits = (bits << 8) | static_cast<std::uint8_t>(at[--bytes]);
  return bits;
}

__device__ void store(std::byte* at, unsigned bytes, std::uint64_t bits) {
  if (bytes == 1 || (bits_of(at) & (bytes - 1)) != 0) {
    for (; bytes > 0; --bytes, bits >>= 8) *at++ = static_cast<std::byte>(bits);
    return;
  }
  if (bytes == 2) *reinterpret_cast<std::uint16_t*>(at) = bits;
  if (bytes == 4) *reinterpret_cast<std::uint32_t*>(at) = bits;
  if (bytes == 8) *reinterpret_cast<std::uint64_t*>(at) = bits;
}

__device__ std::uint64_t converted(conversion how, std::uint64_t bits, misfit* report) {
  if (how.src_swapped) bits = reversed(bits, how.src_bytes);
  if (how.from != how.to) {
    const std::uint64_t wide = widen(how.from, bits);
    if (report != nullptr && !fits(family_of(how.from), wide, how.to)) report->value = wide;
    bits = narrow(family_of(how.from), wide, how.to);
  }
  return how.dst_swapped ? reversed(bits, how.dst_bytes) : bits;
}

/// With its types known to the compiler, a conversion takes far fewer instructions.
template <dtype From, class Source, dtype To, class Result>
__device__ __forceinline__ bool convert_as(conversion how, std::byte* dst, const std::byte* src,
                                           unsigned count) {
  if (how.from != From || how.to != To) return false;
  for (unsigned at = threadIdx.x; at < count; at += blockDim.x) {
    reinterpret_cast<Result*>(dst)[at] =
        narrow(family_of(From), widen(From, reinterpret_cast<const Source*>(src)[at]), To);
  }
  return true;
}

/// Converts neighbouring elements, if theirs is one of the usual conversions.
__device__ bool convert_usual(conversion how, std::byte* dst, const std::byte* src,
                              unsigned count) {
  using std::uint16_t, std::uint32_t, std::uint8_t;
  const bool aligned =
      (bits_of(dst) & (how.dst_bytes - 1)) == 0 && (bits_of(src) & (how.src_bytes - 1)) == 0;
  return aligned && !how.src_swapped && !how.dst_swapped &&
         (convert_as<dtype::uint8, uint8_t, dtype::float32, uint32_t>(how, dst, src, count) ||
          convert_as<dtype::uint8, uint8_t, dtype::float16, uint16_t>(how, dst, src, count) ||
          convert_as<dtype::uint8, uint8_t, dtype::bfloat16, uint16_t>(how, dst, src, count) ||
          convert_as<dtype::float16, uint16_t, dtype::float32, uint32_t>(how, dst, src, count) ||
          convert_as<dtype::bfloat16, uint16_t, dtype::float32, uint32_t>(how, dst, src, count) ||
          convert_as<dtype::float32, uint32_t, dtype::float16, uint16_t>(how, dst, src, count) ||
          convert_as<dtype::float32, uint32_t, dtype::bfloat16, uint16_t>(how, dst, src, count));
}

}  // namespace

/// For bytes, where the size of a word divides every address, stride and size.
extern "C" __global__ void __launch_bounds__(mover_threads)
    hostlink_move_words(const strided_part part, bool small) {
  move_words<word>(thread_index() * sizeof(word), part.count, thread_count() * sizeof(word),
                   [&](std::size_t at) { return locate(part.layout, small, part.first + at); });
}

/// For elements of up to 8 bytes. An end that is packed passes through shared memory, so that it is
/// read or written in whole words whatever the elements' size.
extern "C" __global__ void __launch_bounds__(mover_threads)
    hostlink_move_elements(const strided_part part, bool small, tiled_end tiled, misfit* report) {
  // NOLINTNEXTLINE(modernize-avoid-c-arrays,bugprone-dynamic-static-initializers)
  __shared__ word room[(mover_tile_bytes / sizeof(word)) + 1];
  const conversion how = part.layout.convert;
  const unsigned unit = tiled == tiled_end::dst ? how.dst_bytes : how.src_bytes;
  const unsigned per_tile = mover_tile_bytes / unit;
  for (std::size_t done = std::size_t{blockIdx.x} * per_tile; done < part.count;
       done += std::size_t{gridDim.x} * per_tile) {
    const unsigned count = part.count - done < per_tile ? part.count - done : per_tile;
    const auto offset = static_cast<std::int64_t>((part.first + done) * unit);
    std::byte* packed = strided_layout::moved(
        tiled == tiled_end::dst ? part.layout.dst.base : part.layout.src.base, offset);
    std::byte* tile = reinterpret_cast<std::byte*>(room) + (bits_of(packed) % sizeof(word));
    if (tiled == tiled_end::src)
      move_as<word>({tile, packed, std::size_t{count} * unit}, threadIdx.x, blockDim.x);
    __syncthreads();
    const auto start = locate(part.layout, small, part.first + done);
    const bool usual =
        part.layout.dims == 0 && convert_usual(how, tiled == tiled_end::dst ? tile : start.dst,
                                               tiled == tiled_end::src ? tile : start.src, count);
    for (unsigned at = threadIdx.x; !usual && at < count; at += blockDim.x) {
      const auto [dst, src] = locate(part.layout, small, part.first + done + at);
      const std::uint64_t bits =
          load(tiled == tiled_end::src ? tile + (at * unit) : src, how.src_bytes);
      store(tiled == tiled_end::dst ? tile + (at * unit) : dst, how.dst_bytes,
            converted(how, bits, report));
    }
    __syncthreads();
    if (tiled == tiled_end::dst)
      move_as<word>({packed, tile, std::size_t{count} * unit}, threadIdx.x, blockDim.x);
  }
}

/// Each block of the list is moved by a team of `team` threads, which is a power of two.
extern "C" __global__ void __launch_bounds__(mover_threads)
    hostlink_move_blocks(const block_move* blocks, std::size_t count, unsigned team) {
  for (std::size_t at = thread_index() / team; at < count; at += thread_count() / team) {
    move_together(blocks[at], threadIdx.x % team, team);
  }
}

/// Gives each piece its CRC-32. A block of threads takes one piece at a time.
// NOLINTBEGIN(bugprone-dynamic-static-initializers): shared memory.
extern "C" __global__ void __launch_bounds__(hostlink::detail::codec::crc_columns)
    hostlink_crcs(hostlink::detail::codec::crc_piece* pieces, std::size_t count) {
  using namespace hostlink::detail;
  __shared__ codec::crc_tables tables;
  __shared__ const std::byte* bytes;
  __shared__ std::uint32_t size;
  __shared__ std::uint32_t columns;
  tables.fill(threadIdx.x);
  const std::uint32_t factor = codec::column_factor(threadIdx.x);
  for (std::size_t at = blockIdx.x; at < count; at += gridDim.x) {
    if (threadIdx.x == 0) {  // The list is in host memory, so one thread reads it.
      bytes = pieces[at].bytes;
      size = pieces[at].size;
      columns = 0;
    }
    __syncthreads();
    std::uint32_t own =
        crc32_product(factor, codec::crc_of_column({bytes, size}, threadIdx.x, tables));
    for (unsigned distance = 16; distance > 0; distance /= 2) {
      own ^= __shfl_xor_sync(~0U, own, distance);
    }
    if (threadIdx.x % 32 == 0) atomicXor(&columns, own);
    __syncthreads();
    if (threadIdx.x == 0) pieces[at].crc = codec::crc_of_piece(columns, size);
  }
}
// NOLINTEND(bugprone-dynamic-static-initializers)
