// What `hostlink trace` preloads into every process: stand-ins for the calls that would cost the
// tracer its records, or the program its own profile. It needs only the C library.
#include "trace_hooks.hpp"

#include <dlfcn.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdlib>

#define HOSTLINK_EXPORT extern "C" [[gnu::visibility("default")]]

extern "C" {
// NOLINTNEXTLINE(misc-use-internal-linkage): the tracer finds it by name.
[[gnu::visibility("default")]] constinit hostlink::inject::trace_hooks hostlink_trace_hooks;
}

namespace {

// Found at load, since dlsym is not safe everywhere that _exit is.
const auto next_exit = reinterpret_cast<void (*)(int)>(dlsym(RTLD_NEXT, "_exit"));

/// The function that the code at `caller` would have reached without this library.
void* hidden_function(const char* name, void* caller) {
  if (void* global = dlsym(RTLD_NEXT, name)) return global;
  Dl_info own{};
  Dl_info other{};
  if (dladdr(caller, &other) == 0) return nullptr;
  void* library = dlopen(other.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
  void* found = library != nullptr ? dlsym(library, name) : nullptr;
  if (found == nullptr || dladdr(found, &other) == 0 || dladdr(&hostlink_trace_hooks, &own) == 0)
    return nullptr;
  return other.dli_fbase != own.dli_fbase ? found : nullptr;
}

template <class... Arguments>
int call_cupti(const char* name, void* caller, Arguments... arguments) {
  constexpr int not_initialized = 15;
  auto* function = reinterpret_cast<int (*)(Arguments...)>(hidden_function(name, caller));
  if (function == nullptr) return not_initialized;
  hostlink_trace_hooks.has_profiler = true;
  if (auto* hook = hostlink_trace_hooks.before_profiler.exchange(nullptr)) hook();
  return function(arguments...);
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming,bugprone-reserved-identifier,readability-inconsistent-declaration-parameter-name,misc-use-internal-linkage)
HOSTLINK_EXPORT void _exit(int status) {
  if (auto* hook = hostlink_trace_hooks.before_exit.load()) hook();
  if (next_exit != nullptr) next_exit(status);
  for (;;) syscall(SYS_exit_group, status);
}

HOSTLINK_EXPORT void _Exit(int status) noexcept { _exit(status); }

HOSTLINK_EXPORT int cuptiSubscribe(void* subscriber, void* callback, void* data) {
  return call_cupti("cuptiSubscribe", __builtin_return_address(0), subscriber, callback, data);
}

HOSTLINK_EXPORT int cuptiSubscribe_v2(void* subscriber, void* callback, void* data, void* options) {
  return call_cupti("cuptiSubscribe_v2", __builtin_return_address(0), subscriber, callback, data,
                    options);
}

HOSTLINK_EXPORT int cuptiActivityRegisterCallbacks(void* give, void* take) {
  return call_cupti("cuptiActivityRegisterCallbacks", __builtin_return_address(0), give, take);
}
// NOLINTEND(readability-identifier-naming,bugprone-reserved-identifier,readability-inconsistent-declaration-parameter-name,misc-use-internal-linkage)
