#pragma once

#include <cstdio>
#include <cstdlib>

/// States what the library's own logic guarantees. Only a build with HOSTLINK_ASSERTIONS checks it,
/// and ends the process if it is false.
#ifdef HOSTLINK_ASSERTIONS
#define HOSTLINK_ASSERT(condition) \
  ::hostlink::detail::check_invariant(condition, #condition, __FILE__, __LINE__)
#else
#define HOSTLINK_ASSERT(condition) static_cast<void>(false && (condition))
#endif

namespace hostlink::detail {

inline void check_invariant(bool holds, const char* condition, const char* file, int line) {
  if (holds) return;
  std::fprintf(stderr, "%s:%d: hostlink's invariant does not hold: %s\n", file, line, condition);
  std::abort();
}

}  // namespace hostlink::detail
