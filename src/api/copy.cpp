#include <hostlink/copy.hpp>
#include <hostlink/error.hpp>

#include <utility>

#include "base/profiler_range.hpp"
#include "base/refuse.hpp"
#include "base/text.hpp"
#include "plan/batch.hpp"
#include "store/restoring.hpp"
#include "store/stored_values.hpp"
#include "transfer/submit.hpp"

namespace hostlink {

using detail::make_batch;
using detail::run;
using detail::start_async;

std::size_t detail::same_size(std::size_t dst_elements, std::size_t src_elements) {
  if (dst_elements == src_elements) return dst_elements;
  detail::refuse(text("The destination has {} elements and the source has {}; they must be equal.",
                      dst_elements, src_elements));
}

void copy(void* dst, const void* src, std::size_t bytes, stream_ref stream) {
  const detail::profiler_range range("hostlink copy");
  if (bytes > 0) run(detail::make_segment(dst, src, bytes), stream);
}

transfer copy_async(void* dst, const void* src, std::size_t bytes, stream_ref stream) {
  const detail::profiler_range range("hostlink copy_async");
  if (bytes == 0) return {};
  return start_async(make_batch(detail::make_segment(dst, src, bytes)), stream);
}

void copy(std::span<const segment> segments, stream_ref stream) {
  const detail::profiler_range range("hostlink copy");
  run(make_batch(segments), stream);
}

transfer copy_async(std::span<const segment> segments, stream_ref stream) {
  const detail::profiler_range range("hostlink copy_async");
  return start_async(make_batch(segments), stream);
}

void copy(std::span<const array_ref> dst, std::span<const array_ref> src, stream_ref stream,
          const copy_options& options) {
  const detail::profiler_range range("hostlink copy");
  detail::batch checked = make_batch(dst, src, {options.convert});
  if (detail::any_stored(src) && !options.progress) {
    detail::restoring(dst, src, stream).run(stream, detail::caller::waits);
  } else {
    run(std::move(checked), stream, options.progress);
  }
}

transfer copy_async(std::span<const array_ref> dst, std::span<const array_ref> src,
                    stream_ref stream, const copy_options& options) {
  const detail::profiler_range range("hostlink copy_async");
  detail::batch checked = make_batch(dst, src, {options.convert});
  if (!detail::any_stored(src)) return start_async(std::move(checked), stream);
  return detail::restoring(dst, src, stream).run(stream, detail::caller::goes_on);
}

void copy(const array_ref& dst, const array_ref& src, stream_ref stream,
          const copy_options& options) {
  copy(std::span(&dst, 1), std::span(&src, 1), stream, options);
}

transfer copy_async(const array_ref& dst, const array_ref& src, stream_ref stream,
                    const copy_options& options) {
  return copy_async(std::span(&dst, 1), std::span(&src, 1), stream, options);
}

}  // namespace hostlink
