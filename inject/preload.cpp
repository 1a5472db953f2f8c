// What `hostlink run` preloads into every process: stand-ins for the driver's contiguous copies.
// It needs only the C library, so that it cannot clash with a program's own C++ runtime.
#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "base/tuning.hpp"
#include "run_protocol.hpp"

#define HOSTLINK_EXPORT extern "C" [[gnu::visibility("default")]]

namespace hostlink::inject {
namespace {

// The driver's types, by what they are. Its header would rename the functions defined here.
using status = int;
constexpr status not_initialized = 3;
constexpr std::uint64_t per_thread_flag = 2;

using dlsym_function = void*(void*, const char*);
using find_function = status(const char*, void**, int, std::uint64_t, int*);

/// The dlsym that a program would have without this library: libc's, or another stand-in for it.
dlsym_function* real_dlsym() {
  static std::atomic<dlsym_function*> known{nullptr};
  for (const char* version : {"GLIBC_2.34", "GLIBC_2.17", "GLIBC_2.2.5"}) {
    if (known.load() != nullptr) break;
    // Asking for a version passes over the stand-ins, which have none.
    if (auto* of_libc = reinterpret_cast<dlsym_function*>(dlvsym(RTLD_NEXT, "dlsym", version))) {
      known = reinterpret_cast<dlsym_function*>(of_libc(RTLD_NEXT, "dlsym"));
    }
  }
  return known.load();
}

/// A function of the driver: as a program was first given it, or else as the driver exports it.
struct original {
  const char* symbol;
  std::atomic<void*> address{nullptr};

  template <class Function>
  Function* as() {
    if (address.load() == nullptr) {
      void* driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
      address = driver != nullptr ? real_dlsym()(driver, symbol) : nullptr;
    }
    return reinterpret_cast<Function*>(address.load());
  }

  template <class... Arguments>
  status operator()(Arguments... arguments) {
    auto* function = as<status(Arguments...)>();
    return function != nullptr ? function(arguments...) : not_initialized;
  }
};

// Read at load, since a program may change its environment, on any thread.
const char* const engine_path = std::getenv(engine_variable);      // NOLINT(concurrency-mt-unsafe)
const char* const counters_path = std::getenv(counters_variable);  // NOLINT(concurrency-mt-unsafe)

run_counters* map_counters() {
  struct stat file{};
  // If the command has outlived `hostlink run`, the path may lead anywhere.
  if (counters_path == nullptr || stat(counters_path, &file) != 0 || !S_ISREG(file.st_mode) ||
      file.st_size != sizeof(run_counters)) {
    return nullptr;
  }
  const int number = open(counters_path, O_RDWR | O_CLOEXEC);
  void* map = mmap(nullptr, sizeof(run_counters), PROT_READ | PROT_WRITE, MAP_SHARED, number, 0);
  if (number >= 0) close(number);
  auto* shared = static_cast<run_counters*>(map);
  return map != MAP_FAILED && shared->mark == run_counters::expected_mark ? shared : nullptr;
}

run_counters& counters() {
  static run_counters unheard;
  static std::atomic<run_counters*> known{nullptr};
  if (known.load() == nullptr) {
    run_counters* shared = map_counters();
    known = shared != nullptr ? shared : &unheard;
  }
  return *known.load();
}

outcome declined(const char* cause) {
  if (!counters().has_cause.exchange(true)) {
    std::snprintf(counters().cause.data(), counters().cause.size(), "%s", cause);
  }
  return outcome::other;
}

std::atomic<reroute_function*> engine{nullptr};
/// Set once the engine's own events and pinned memory have been destroyed under it.
std::atomic<bool> engine_lost{false};
thread_local bool inside_engine = false;

/// Asked here, so that a program with only pinned copies never loads the engine.
bool pageable_and_device(void* dst, const void* src) {
  static original get_attributes{"cuPointerGetAttributes"};
  constexpr unsigned device = 2;
  const auto type_of = [](const void* pointer) {
    std::array<int, 2> names{2, 8};  // The memory's type, and whether it is managed.
    unsigned type = 0;
    unsigned managed = 0;
    std::array<void*, 2> values{&type, &managed};
    return get_attributes(2U, names.data(), values.data(), pointer) == 0 && managed == 0 ? type
                                                                                         : ~0U;
  };
  const unsigned to = type_of(dst);
  return (to == 0 || to == device) && type_of(src) == device - to;
}

outcome try_engine(void* dst, const void* src, std::size_t bytes, void* stream) {
  if (bytes < detail::tuning::rerouted_bytes) return outcome::small;
  if (!pageable_and_device(dst, src)) return outcome::not_pageable;
  if (engine_lost.load()) return declined("The program has reset its device.");
  if (engine.load() == nullptr) {
    void* library = engine_path != nullptr ? dlopen(engine_path, RTLD_NOW | RTLD_LOCAL) : nullptr;
    if (library == nullptr) {
      const char* cause = dlerror();  // NOLINT(concurrency-mt-unsafe): it is the thread's own.
      return declined(cause != nullptr ? cause : "The engine's path is not in the environment.");
    }
    engine = reinterpret_cast<reroute_function*>(real_dlsym()(library, reroute_symbol));
  }
  std::array<char, sizeof(run_counters::cause)> cause{};
  inside_engine = true;
  const outcome result = engine.load()(dst, src, bytes, stream, cause.data(), cause.size());
  inside_engine = false;
  return result == outcome::other ? declined(cause.data()) : result;
}

bool rerouted(void* dst, const void* src, std::size_t bytes, void* stream, bool per_thread) {
  if (inside_engine) return false;
  const int callers_errno = errno;
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the handles of the two default streams.
  void* stream_0 = reinterpret_cast<void*>(std::uintptr_t{per_thread ? 2U : 1U});
  const outcome result = try_engine(dst, src, bytes, stream != nullptr ? stream : stream_0);
  run_counters::tally& tally = counters().by_outcome[static_cast<std::size_t>(result)];
  tally.copies.fetch_add(1, std::memory_order_relaxed);
  tally.bytes.fetch_add(bytes, std::memory_order_relaxed);
  errno = callers_errno;
  return result == outcome::handled;
}

void* stand_in_for(const char* name, void* found, int version, std::uint64_t flags);

// Each copy: its name for cuGetProcAddress, its symbol, and whether its stream 0 is per thread.
#define HOSTLINK_BLOCKING_COPIES(X)           \
  X(cuMemcpy, cuMemcpy, false)                \
  X(cuMemcpy, cuMemcpy_ptds, true)            \
  X(cuMemcpyHtoD, cuMemcpyHtoD_v2, false)     \
  X(cuMemcpyHtoD, cuMemcpyHtoD_v2_ptds, true) \
  X(cuMemcpyDtoH, cuMemcpyDtoH_v2, false)     \
  X(cuMemcpyDtoH, cuMemcpyDtoH_v2_ptds, true)
#define HOSTLINK_STREAM_COPIES(X)                       \
  X(cuMemcpyAsync, cuMemcpyAsync, false)                \
  X(cuMemcpyAsync, cuMemcpyAsync_ptsz, true)            \
  X(cuMemcpyHtoDAsync, cuMemcpyHtoDAsync_v2, false)     \
  X(cuMemcpyHtoDAsync, cuMemcpyHtoDAsync_v2_ptsz, true) \
  X(cuMemcpyDtoHAsync, cuMemcpyDtoHAsync_v2, false)     \
  X(cuMemcpyDtoHAsync, cuMemcpyDtoHAsync_v2_ptsz, true)
// Of these, the older version follows the newer.
#define HOSTLINK_RESETS(X)                                      \
  X(cuDevicePrimaryCtxReset, cuDevicePrimaryCtxReset_v2, false) \
  X(cuDevicePrimaryCtxReset, cuDevicePrimaryCtxReset, false)
#define HOSTLINK_FINDERS(X)                       \
  X(cuGetProcAddress, cuGetProcAddress_v2, false) \
  X(cuGetProcAddress, cuGetProcAddress, false)
#define HOSTLINK_ALL(X) \
  HOSTLINK_BLOCKING_COPIES(X) HOSTLINK_STREAM_COPIES(X) HOSTLINK_RESETS(X) HOSTLINK_FINDERS(X)

// NOLINTBEGIN(readability-identifier-naming): the driver's names.
#define HOSTLINK_ORIGINAL(name, symbol, per_thread) original real_##symbol{#symbol};
HOSTLINK_ALL(HOSTLINK_ORIGINAL)

}  // namespace

#define HOSTLINK_BLOCKING(name, symbol, per_thread)                                             \
  HOSTLINK_EXPORT status symbol(void* dst, const void* src, std::size_t bytes) {                \
    return rerouted(dst, src, bytes, nullptr, per_thread) ? 0 : real_##symbol(dst, src, bytes); \
  }
HOSTLINK_BLOCKING_COPIES(HOSTLINK_BLOCKING)

// The driver's own call blocks too, at the sizes that are rerouted.
#define HOSTLINK_IN_STREAM(name, symbol, per_thread)                                               \
  HOSTLINK_EXPORT status symbol(void* dst, const void* src, std::size_t bytes, void* stream) {     \
    return rerouted(dst, src, bytes, stream, per_thread) ? 0                                       \
                                                         : real_##symbol(dst, src, bytes, stream); \
  }
HOSTLINK_STREAM_COPIES(HOSTLINK_IN_STREAM)

#define HOSTLINK_RESET(name, symbol, per_thread)      \
  HOSTLINK_EXPORT status symbol(int device) {         \
    if (engine.load() != nullptr) engine_lost = true; \
    return real_##symbol(device);                     \
  }
HOSTLINK_RESETS(HOSTLINK_RESET)

HOSTLINK_EXPORT status cuGetProcAddress_v2(const char* name, void** function, int version,
                                           std::uint64_t flags, int* result) {
  const status found = real_cuGetProcAddress_v2(name, function, version, flags, result);
  if (found == 0) *function = stand_in_for(name, *function, version, flags);
  return found;
}

HOSTLINK_EXPORT status cuGetProcAddress(const char* name, void** function, int version,
                                        std::uint64_t flags) {
  const status found = real_cuGetProcAddress(name, function, version, flags);
  if (found == 0) *function = stand_in_for(name, *function, version, flags);
  return found;
}
// NOLINTEND(readability-identifier-naming)

namespace {

struct hook {
  const char* name;
  bool per_thread;
  original* real;
  void* stand_in;
};

/// Null if `matches` holds of none.
template <class Predicate>
const hook* find_hook(const Predicate& matches) {
#define HOSTLINK_HOOK(name, symbol, per_thread) \
  hook{#name, per_thread, &real_##symbol, reinterpret_cast<void*>(&(symbol))},
  static const std::array hooks{HOSTLINK_ALL(HOSTLINK_HOOK)};
  for (const hook& each : hooks) {
    if (matches(each)) return &each;
  }
  return nullptr;
}

void* take_over(const hook& replaced, void* found) {
  void* unset = nullptr;
  if (found != replaced.stand_in) replaced.real->address.compare_exchange_strong(unset, found);
  return replaced.stand_in;
}

void* stand_in_for(const char* name, void* found, int version, std::uint64_t flags) {
  constexpr int known_version = 12000;
  const auto named = [&](const hook& each) { return std::strcmp(each.name, name) == 0; };
  const hook* first = find_hook(named);
  if (found == nullptr || first == nullptr || inside_engine) return found;
  // Even the newest runtime asks for the older reset.
  constexpr int newer_reset_version = 11000;
  if ((first->real == &real_cuGetProcAddress_v2 && version < known_version) ||
      (first->real == &real_cuDevicePrimaryCtxReset_v2 && version < newer_reset_version)) {
    return take_over(first[1], found);
  }
  // Another version of CUDA may have other arguments under the same name.
  void* known = nullptr;
  auto* find = real_cuGetProcAddress_v2.as<find_function>();
  if (find == nullptr || find(name, &known, known_version, flags, nullptr) != 0 || known != found) {
    return found;
  }
  const hook* twin = find_hook([&](const hook& each) { return named(each) && each.per_thread; });
  return take_over((flags & per_thread_flag) != 0 && twin != nullptr ? *twin : *first, found);
}

/// Null if the name is none of the driver's that has a stand-in, or the library lacks it.
[[gnu::noinline]] void* stand_in_for(void* library, const char* name) {
  if (library == RTLD_NEXT || library == RTLD_DEFAULT || std::strncmp(name, "cu", 2) != 0) {
    return nullptr;
  }
  const hook* hooked =
      find_hook([&](const hook& each) { return std::strcmp(each.real->symbol, name) == 0; });
  void* found = hooked != nullptr && !inside_engine ? real_dlsym()(library, name) : nullptr;
  return found != nullptr ? take_over(*hooked, found) : nullptr;
}

}  // namespace
}  // namespace hostlink::inject

// A static CUDA runtime finds the driver this way. The real function tells its caller by the return
// address, so the last line must compile to a jump: the build asks for that, and a test checks it.
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
HOSTLINK_EXPORT void* dlsym(void* library, const char* name) noexcept {
  if (void* own = hostlink::inject::stand_in_for(library, name)) return own;
  return hostlink::inject::real_dlsym()(library, name);
}
