#include "array/copy_loops.hpp"

#ifdef __x86_64__
#include <cpuid.h>
#endif

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>

#include "base/bytes.hpp"

// Highway compiles the rest of this file once for each instruction set.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "array/copy_loops.cpp"
#include <hwy/foreach_target.h>

#include <hwy/cache_control.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace hostlink::detail::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr std::size_t page = 4096;
constexpr std::size_t group = page * tuning::pages_at_once;

HWY_INLINE void demote_line([[maybe_unused]] const std::uint8_t* line) {
#ifdef __x86_64__
  asm volatile("cldemote %0" ::"m"(*line));  // Where there is no such instruction, it does nothing.
#endif
}

template <store Kind>
HWY_INLINE void copy_line(std::uint8_t* HWY_RESTRICT dst, const std::uint8_t* HWY_RESTRICT src) {
  const hn::CappedTag<std::uint8_t, cache_line_bytes> tag;
  for (std::size_t at = 0; at < cache_line_bytes; at += hn::Lanes(tag)) {
    if constexpr (Kind == store::streaming) {
      hn::Stream(hn::LoadU(tag, src + at), tag, dst + at);
    } else {
      hn::Store(hn::LoadU(tag, src + at), tag, dst + at);
    }
  }
}

template <store Kind>
HWY_INLINE void copy_with(std::uint8_t* dst, const std::uint8_t* src, std::size_t bytes) {
  const std::size_t to_line = round_up(address_of(dst), cache_line_bytes) - address_of(dst);
  std::size_t done = std::min(bytes, to_line);
  if (done > 0) std::memcpy(dst, src, done);
  for (; bytes - done >= group; done += group) {
    const std::size_t ahead = bytes - done >= 2 * group ? group : 0;
    for (std::size_t line = done; line < done + page; line += cache_line_bytes) {
      for (std::size_t at = line; at < line + group; at += page) {
        hwy::Prefetch(src + at + ahead);
        copy_line<Kind>(dst + at, src + at);
        // One group behind, where the store has long finished.
        if (Kind == store::demoted && at >= group) demote_line(dst + at - group);
      }
    }
  }
  if constexpr (Kind == store::demoted) {
    for (std::size_t at = done - std::min(done, group); at < done; at += cache_line_bytes)
      demote_line(dst + at);
  }
  for (; bytes - done >= cache_line_bytes; done += cache_line_bytes) {
    copy_line<Kind>(dst + done, src + done);
  }
  if (done < bytes) std::memcpy(dst + done, src + done, bytes - done);
}

template <store Kind>
void copy_long_runs(const run_list& runs) {
  for (std::int64_t at = 0; at < runs.count; ++at) {
    prefetch_ahead(runs, at, runs.units);
    copy_with<Kind>(reinterpret_cast<std::uint8_t*>(runs.dst_at(at)),
                    reinterpret_cast<const std::uint8_t*>(runs.src_at(at)), runs.units);
  }
}

}  // namespace

// NOLINTNEXTLINE(misc-use-internal-linkage): the dispatch table below names it.
void copy_runs_here(const run_list& runs, store kind) {
  if (kind == store::streaming) {
    copy_long_runs<store::streaming>(runs);
  } else {
    kind == store::demoted ? copy_long_runs<store::demoted>(runs)
                           : copy_long_runs<store::cached>(runs);
  }
}

}  // namespace hostlink::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace hostlink::detail {
namespace {

/// Copies runs of `Bytes` to twice that as two moves, which overlap, and whose size the compiler
/// knows.
template <std::size_t Bytes>
void copy_short_runs(const run_list runs) {
  if constexpr (Bytes > 1) {
    if (runs.units < Bytes) return copy_short_runs<Bytes / 2>(runs);
  }
  const std::size_t rest = runs.units - Bytes;
  const auto copy_run = [rest](std::byte* dst, const std::byte* src) {
    std::memcpy(dst, src, Bytes);
    if (rest > 0) std::memcpy(dst + rest, src + rest, Bytes);
  };
  if (runs.dst_index == nullptr && runs.src_index == nullptr) {
    for (std::int64_t at = 0; at < runs.count; ++at) {
      copy_run(runs.dst + (at * runs.dst_step), runs.src + (at * runs.src_step));
    }
    return;
  }
  for (std::int64_t at = 0; at < runs.count; ++at) {
    prefetch_ahead(runs, at, Bytes);
    copy_run(runs.dst_at(at), runs.src_at(at));
  }
}

}  // namespace

HWY_EXPORT(copy_runs_here);

void copy_runs(const run_list& runs, store kind) {
  if (runs.units >= cache_line_bytes) {
    // Streaming pays only for whole lines.
    const bool whole_lines =
        (address_of(runs.dst) | runs.dst_step | runs.units) % cache_line_bytes == 0;
    HWY_DYNAMIC_DISPATCH(copy_runs_here)(
        runs, whole_lines || runs.units >= tuning::streamed_run_bytes ? kind : store::cached);
  } else if (runs.units > 0) {
    copy_short_runs<cache_line_bytes / 2>(runs);
  }
}

void demote(std::span<const std::byte> written) {
  for (std::size_t at = 0; at < written.size(); at += cache_line_bytes) {
    HWY_STATIC_DISPATCH(demote_line)(reinterpret_cast<const std::uint8_t*>(&written[at]));
  }
}

bool can_demote() {
#ifdef __x86_64__
  static const bool has_it = [] {
    std::array<unsigned, 4> registers{};
    auto& [a, b, c, d] = registers;
    return __get_cpuid_count(7, 0, &a, &b, &c, &d) != 0 && (c & bit_CLDEMOTE) != 0;
  }();
  return has_it;
#else
  return false;
#endif
}

void fence_streaming_stores() { hwy::FlushStream(); }

}  // namespace hostlink::detail
#endif
