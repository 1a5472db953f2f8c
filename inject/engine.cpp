// The engine of `hostlink run`, which a program loads at its first large pageable copy.
#include <cstdio>
#include <exception>

#include "run_protocol.hpp"
#include "transfer/reroute.hpp"

using hostlink::inject::outcome;

extern "C" [[gnu::visibility("default")]] hostlink::inject::reroute_function hostlink_reroute;

outcome hostlink_reroute(void* dst, const void* src, std::size_t bytes, void* stream, char* cause,
                         std::size_t cause_bytes) {
  try {
    return hostlink::detail::reroute(dst, src, bytes, static_cast<CUstream_st*>(stream))
               ? outcome::handled
               : outcome::capturing;
  } catch (const std::exception& failure) {
    std::snprintf(cause, cause_bytes, "%s", failure.what());
    return outcome::other;
  }
}
