#include <hostlink/copy.hpp>
#include <hostlink/error.hpp>

#include "base/refuse.hpp"
#include "base/text.hpp"
#include "plan/batch.hpp"
#include "transfer/dispatch.hpp"

namespace hostlink {

using detail::dispatch;
using detail::make_batch;

std::size_t detail::same_size(std::size_t dst_elements, std::size_t src_elements) {
  if (dst_elements == src_elements) return dst_elements;
  detail::refuse(text("The destination has {} elements and the source has {}; they must be equal.",
                      dst_elements, src_elements));
}

void copy(void* dst, const void* src, std::size_t bytes, stream_ref stream) {
  dispatch(make_batch(dst, src, bytes), stream).run();
}

transfer copy_async(void* dst, const void* src, std::size_t bytes, stream_ref stream) {
  return transfer(dispatch(make_batch(dst, src, bytes), stream).start());
}

void copy(std::span<const segment> segments, stream_ref stream) {
  dispatch(make_batch(segments), stream).run();
}

transfer copy_async(std::span<const segment> segments, stream_ref stream) {
  return transfer(dispatch(make_batch(segments), stream).start());
}

void copy(std::span<const array_ref> dst, std::span<const array_ref> src, stream_ref stream,
          const copy_options& options) {
  dispatch(make_batch(dst, src, {options.convert}), stream).run();
}

transfer copy_async(std::span<const array_ref> dst, std::span<const array_ref> src,
                    stream_ref stream, const copy_options& options) {
  return transfer(dispatch(make_batch(dst, src, {options.convert}), stream).start());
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
