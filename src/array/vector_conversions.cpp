#include "array/vector_conversions.hpp"

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>

#include "base/bytes.hpp"
#include "base/tuning.hpp"

// Highway compiles the rest of this file once for each instruction set, and the compiler vectorises
// the scalar conversions for it. Highway's own do not round to even on every one.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "array/vector_conversions.cpp"
#include <hwy/foreach_target.h>

#include <hwy/cache_control.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace hostlink::detail::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using std::uint16_t;
using std::uint32_t;
using std::uint64_t;

constexpr std::size_t block = 64;

template <class To, class From, To (*Convert)(From)>
HWY_INLINE void convert_each(std::byte* HWY_RESTRICT dst, const std::byte* HWY_RESTRICT src,
                             std::size_t count) {
  for (std::size_t at = 0; at < count; ++at) {
    From value;
    std::memcpy(&value, src + (at * sizeof(From)), sizeof(From));
    const To result = Convert(value);
    std::memcpy(dst + (at * sizeof(To)), &result, sizeof(To));
  }
}

template <class To, class From, To (*Convert)(From)>
HWY_NOINLINE void convert_few(std::byte* dst, const std::byte* src, std::size_t count) {
  convert_each<To, From, Convert>(dst, src, count);
}

template <class To, class From, To (*Convert)(From)>
bool convert_all(std::byte* dst, const std::byte* src, std::size_t count, store kind) {
  const hn::CappedTag<std::uint8_t, cache_line_bytes> tag;
  const bool streaming = kind == store::streaming && address_of(dst) % sizeof(To) == 0;
  const std::size_t to_line = round_up(address_of(dst), cache_line_bytes) - address_of(dst);
  std::size_t done = streaming ? std::min(count, to_line / sizeof(To)) : 0;
  convert_few<To, From, Convert>(dst, src, done);
  const auto convert_block = [&](std::size_t first, std::size_t ahead) HWY_ATTR {
    const std::byte* from = src + (first * sizeof(From));
    for (std::size_t line = 0; line < block * sizeof(From); line += cache_line_bytes) {
      __builtin_prefetch(strided_layout::moved(from, ahead + line), 0, 2);
    }
    alignas(cache_line_bytes) std::array<std::uint8_t, block * sizeof(To)> converted;
    convert_each<To, From, Convert>(reinterpret_cast<std::byte*>(converted.data()), from, block);
    auto* to = reinterpret_cast<std::uint8_t*>(dst + (first * sizeof(To)));
    for (std::size_t at = 0; at < converted.size(); at += hn::Lanes(tag)) {
      const auto lanes = hn::Load(tag, &converted[at]);
      streaming ? hn::Stream(lanes, tag, to + at) : hn::StoreU(lanes, tag, to + at);
    }
  };
  // Several pages side by side, as in copying.
  constexpr std::size_t page = tuning::prefetch_bytes / sizeof(From);
  constexpr std::size_t group = page * tuning::pages_at_once;
  for (; count - done >= group; done += group) {
    for (std::size_t first = done; first < done + page; first += block) {
      for (std::size_t at = first; at < first + group; at += page)
        convert_block(at, group * sizeof(From));
    }
  }
  for (; count - done >= block; done += block) convert_block(done, tuning::prefetch_bytes);
  convert_few<To, From, Convert>(dst + (done * sizeof(To)), src + (done * sizeof(From)),
                                 count - done);
  return true;
}

HWY_INLINE uint16_t to_bfloat16(uint32_t value) { return float_to_bfloat16(value); }
HWY_INLINE uint16_t to_float16(uint32_t value) { return float_to_float16(value); }
HWY_INLINE double to_double(float value) { return value; }
HWY_INLINE uint32_t from_bfloat16(uint16_t value) { return bfloat16_to_float(value); }
HWY_INLINE uint32_t from_float16(uint16_t value) { return float16_to_float(value); }
HWY_INLINE float from_double(double value) { return static_cast<float>(value); }
HWY_INLINE uint16_t swap_2(uint16_t value) { return __builtin_bswap16(value); }
HWY_INLINE uint32_t swap_4(uint32_t value) { return __builtin_bswap32(value); }
HWY_INLINE uint64_t swap_8(uint64_t value) { return __builtin_bswap64(value); }

using loop = bool (*)(std::byte*, const std::byte*, std::size_t, store);

loop loop_for(const conversion& how) {
  if (how.from == how.to) {
    if (how.src_bytes == 2) return convert_all<uint16_t, uint16_t, swap_2>;
    return how.src_bytes == 4 ? convert_all<uint32_t, uint32_t, swap_4>
                              : convert_all<uint64_t, uint64_t, swap_8>;
  }
  if (how.src_swapped || how.dst_swapped) return nullptr;
  if (how.from == dtype::float32) {
    if (how.to == dtype::bfloat16) return convert_all<uint16_t, uint32_t, to_bfloat16>;
    return how.to == dtype::float16 ? convert_all<uint16_t, uint32_t, to_float16>
                                    : convert_all<double, float, to_double>;
  }
  if (how.to != dtype::float32) return nullptr;
  if (how.from == dtype::bfloat16) return convert_all<uint32_t, uint16_t, from_bfloat16>;
  if (how.from == dtype::float16) return convert_all<uint32_t, uint16_t, from_float16>;
  return how.from == dtype::float64 ? convert_all<float, double, from_double> : nullptr;
}

}  // namespace

// NOLINTNEXTLINE(misc-use-internal-linkage): the dispatch table below names it.
bool convert_here(const conversion& how, std::byte* dst, const std::byte* src, std::size_t count,
                  store kind) {
  const loop found = loop_for(how);
  return found != nullptr && found(dst, src, count, kind);
}

}  // namespace hostlink::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace hostlink::detail {

HWY_EXPORT(convert_here);

bool convert_with_vectors(const conversion& how, std::byte* dst, const std::byte* src,
                          std::size_t count, store kind) {
  return HWY_DYNAMIC_DISPATCH(convert_here)(how, dst, src, count, kind);
}

}  // namespace hostlink::detail
#endif
