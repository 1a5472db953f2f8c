// The less usual conversions go a block at a time through their family's widest type, so that there
// is a loop for each type and not for each pair.
#include "array/conversion_loops.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <span>
#include <tuple>
#include <utility>

#include "array/vector_conversions.hpp"

namespace hostlink::detail {
namespace {

constexpr std::size_t block = 256;
constexpr std::size_t type_count = static_cast<std::size_t>(dtype::float64);

/// The types that convert follow `boolean`.
constexpr dtype type_at(std::size_t index) { return static_cast<dtype>(index + 1); }
constexpr std::size_t index_of(dtype type) { return static_cast<std::size_t>(type) - 1; }

template <dtype Type>
using bits_of =
    std::tuple_element_t<index_of(Type),
                         std::tuple<std::uint8_t, std::uint16_t, std::uint32_t, std::uint64_t,
                                    std::uint8_t, std::uint16_t, std::uint32_t, std::uint64_t,
                                    std::uint16_t, std::uint16_t, std::uint32_t, std::uint64_t>>;

template <dtype From>
void widen_all(std::span<std::uint64_t> wide, const std::byte* src) {
  for (std::size_t at = 0; at < wide.size(); ++at) {
    bits_of<From> bits;
    std::memcpy(&bits, src + (at * sizeof(bits)), sizeof(bits));
    wide[at] = widen(From, bits);
  }
}

/// Returns whether all of them fit.
template <family From, dtype To>
bool narrow_all(std::byte* dst, std::span<const std::uint64_t> wide) {
  std::uint64_t lost = 0;
  for (std::size_t at = 0; at < wide.size(); ++at) {
    const auto bits = static_cast<bits_of<To>>(narrow(From, wide[at], To));
    std::memcpy(dst + (at * sizeof(bits)), &bits, sizeof(bits));
    // What `fits` says, in a form that vectorises.
    if constexpr (family_of(To) != family::real) {
      lost |= (widen(To, bits) ^ wide[at]) | (family_of(To) != From ? wide[at] >> 63 : 0);
    }
  }
  return lost == 0;
}

template <std::size_t... Index>
constexpr auto widening_loops(std::index_sequence<Index...>) {
  return std::array{widen_all<type_at(Index)>...};
}

template <family From, std::size_t... Index>
constexpr auto narrowing_loops(std::index_sequence<Index...>) {
  return std::array{narrow_all<From, type_at(Index)>...};
}

constexpr auto all_types = std::make_index_sequence<type_count>();
constexpr std::array wideners = widening_loops(all_types);
constexpr std::array narrowers{narrowing_loops<family::signed_integer>(all_types),
                               narrowing_loops<family::unsigned_integer>(all_types),
                               narrowing_loops<family::real>(all_types)};

void swap_all(dtype type, std::byte* dst, const std::byte* src, std::size_t count) {
  convert_with_vectors(conversion_between(type, type), dst, src, count, store::cached);
}

}  // namespace

void convert_run(const conversion& how, std::byte* dst, const std::byte* src, std::size_t count,
                 store kind) {
  if (convert_with_vectors(how, dst, src, count, kind)) return;
  const family of = family_of(how.from);
  std::array<std::uint64_t, block> room;
  std::array<std::byte, sizeof(room)> native;
  for (std::size_t done = 0; done < count; done += block) {
    const std::span wide = std::span(room).first(std::min(block, count - done));
    const std::byte* from = src + (done * how.src_bytes);
    std::byte* to = dst + (done * how.dst_bytes);
    if (how.src_swapped) swap_all(how.from, native.data(), from, wide.size());
    wideners.at(index_of(how.from))(wide, how.src_swapped ? native.data() : from);
    const auto narrower = narrowers.at(static_cast<std::size_t>(of)).at(index_of(how.to));
    if (!narrower(how.dst_swapped ? native.data() : to, wide)) {
      throw misfit_error(
          how, *std::ranges::find_if_not(wide, [&](auto each) { return fits(of, each, how.to); }));
    }
    if (how.dst_swapped) swap_all(how.to, to, native.data(), wide.size());
  }
}

}  // namespace hostlink::detail
