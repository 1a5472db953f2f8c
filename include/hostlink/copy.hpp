#pragma once

#include <hostlink/api.hpp>
#include <hostlink/array_ref.hpp>
#include <hostlink/file.hpp>
#include <hostlink/stream.hpp>
#include <hostlink/transfer.hpp>

#include <concepts>
#include <cstddef>
#include <iterator>
#include <ranges>
#include <span>
#include <type_traits>

namespace hostlink {

/// Copies `bytes` between any two of pageable, pinned, device and managed memory, after the work
/// now in `stream`, and blocks until they have arrived. The ends must not overlap. Thread-safe.
HOSTLINK_API void copy(void* dst, const void* src, std::size_t bytes, stream_ref stream = {});

/// As `copy`, but returns without waiting for the stream. The source is read and the destination
/// written after earlier work in `stream` and before later work, whatever the kinds of memory.
///
/// Keep both ends alive, and leave them alone outside the stream, until the transfer is done.
/// hostlink's own buffers and arrays may be dropped at once: they defer their release.
HOSTLINK_API transfer copy_async(void* dst, const void* src, std::size_t bytes,
                                 stream_ref stream = {});

/// Contiguous bytes, as one of a batch.
struct segment {
  void* dst = nullptr;
  const void* src = nullptr;
  std::size_t bytes = 0;
};

/// `copy` and `copy_async` for many segments, as one transfer. They are copied in no particular
/// order, so no destination may overlap any other end. All are checked before any is written. The
/// list need not outlive the call.
HOSTLINK_API void copy(std::span<const segment> segments, stream_ref stream = {});
HOSTLINK_API transfer copy_async(std::span<const segment> segments, stream_ref stream = {});

struct copy_options {
  /// Allows the types to differ: among the four float types, among integers, or from an integer to
  /// a float. An integer that does not fit is an error, so `copy_async` refuses where one might
  /// not.
  bool convert = false;
  /// Hears how much of the sources in files has been read.
  progress_function progress = nullptr;
};

/// Copies between arrays of one shape, with any strides and byte orders. The descriptions need
/// not outlive the call. Only `copy` takes a source that is in a file.
HOSTLINK_API void copy(const array_ref& dst, const array_ref& src, stream_ref stream = {},
                       const copy_options& options = {});
HOSTLINK_API transfer copy_async(const array_ref& dst, const array_ref& src, stream_ref stream = {},
                                 const copy_options& options = {});

/// Copies between two lists of arrays, as one transfer, under the rules for segments.
HOSTLINK_API void copy(std::span<const array_ref> dst, std::span<const array_ref> src,
                       stream_ref stream = {}, const copy_options& options = {});
HOSTLINK_API transfer copy_async(std::span<const array_ref> dst, std::span<const array_ref> src,
                                 stream_ref stream = {}, const copy_options& options = {});

namespace detail {

template <class Range>
using element_of = std::remove_pointer_t<decltype(std::data(std::declval<Range&>()))>;

/// Anything with `data()` and `size()`: a span, a vector, an array, one of hostlink's buffers.
template <class Range>
concept span_like = requires(Range& range) {
  { std::size(range) } -> std::convertible_to<std::size_t>;
  requires std::is_trivially_copyable_v<element_of<Range>>;
};

template <class Dst, class Src>
concept copyable = span_like<Dst> && span_like<Src> &&
                   std::same_as<element_of<Dst>, std::remove_const_t<element_of<Src>>>;

/// False for a temporary that owns its elements, which would die before an asynchronous copy.
template <class Range>
concept outlives_call = std::is_lvalue_reference_v<Range> ||
                        std::ranges::enable_borrowed_range<std::remove_cvref_t<Range>>;

/// Returns the common size, or throws naming both.
HOSTLINK_API std::size_t same_size(std::size_t dst_elements, std::size_t src_elements);

template <class Dst, class Src>
std::size_t bytes_of(Dst& dst, Src& src) {
  return same_size(std::size(dst), std::size(src)) * sizeof(element_of<Dst>);
}

}  // namespace detail

/// `copy` between spans, vectors or buffers of the same element type and size.
template <class Dst, class Src>
  requires detail::copyable<Dst, Src>
void copy(Dst&& dst, Src&& src, stream_ref stream = {}) {
  copy(std::data(dst), std::data(src), detail::bytes_of(dst, src), stream);
}

/// `copy_async` between spans, vectors or buffers of the same element type and size.
template <detail::outlives_call Dst, detail::outlives_call Src>
  requires detail::copyable<Dst, Src>
transfer copy_async(Dst&& dst, Src&& src, stream_ref stream = {}) {
  return copy_async(std::data(dst), std::data(src), detail::bytes_of(dst, src), stream);
}

}  // namespace hostlink
