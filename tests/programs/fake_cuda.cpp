// Stands in for the driver and for the engine of `hostlink run`, and prints each copy that it gets.
// An address of 1 is pageable, 2 pinned and 3 on the device; none is touched.
#include <cstdint>
#include <cstdio>
#include <string_view>

#include "run_protocol.hpp"

namespace {

int say(const char* who, std::size_t bytes, const void* stream) {
  std::printf("%s %zu %zu\n", who, bytes, reinterpret_cast<std::size_t>(stream));
  return 0;
}

int upload_per_thread(void*, const void*, std::size_t bytes, void* stream) {
  return say("driver_per_thread", bytes, stream);
}
int older_reset(int) { return 0; }
int future_upload() { return say("driver_of_the_future", 0, nullptr); }

}  // namespace

#pragma GCC visibility push(default)
// NOLINTBEGIN(readability-identifier-naming,misc-use-internal-linkage)
extern "C" {

int cuMemcpyHtoDAsync_v2(void*, const void*, std::size_t bytes, void* stream) {
  return say("driver", bytes, stream);
}
int cuDevicePrimaryCtxReset_v2(int) { return 0; }

int cuPointerGetAttributes(unsigned, const int*, void** values, std::uintptr_t pointer) {
  *static_cast<unsigned*>(values[0]) = pointer - 1;
  return 0;
}

int cuGetProcAddress_v2(const char* name, void** function, int version, std::uint64_t flags, int*) {
  *function = reinterpret_cast<void*>(flags == 2 ? upload_per_thread : cuMemcpyHtoDAsync_v2);
  if (version >= 99'000) *function = reinterpret_cast<void*>(future_upload);
  if (std::string_view(name) == "cuGetProcAddress")
    *function = reinterpret_cast<void*>(cuGetProcAddress_v2);
  if (std::string_view(name) == "cuDevicePrimaryCtxReset") {
    *function =
        reinterpret_cast<void*>(version < 11'000 ? older_reset : cuDevicePrimaryCtxReset_v2);
  }
  return 0;
}

hostlink::inject::outcome hostlink_reroute(void*, const void*, std::size_t bytes, void* stream,
                                           char* cause, std::size_t room) {
  std::snprintf(cause, room, "It is odd.");
  if (bytes % 2 == 1) return hostlink::inject::outcome::other;
  say("engine", bytes, stream);
  return hostlink::inject::outcome::handled;
}
}
// NOLINTEND(readability-identifier-naming,misc-use-internal-linkage)
#pragma GCC visibility pop
