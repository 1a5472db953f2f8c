// What the driver loads into each process under `hostlink trace`, when CUDA starts there.
#include <dlfcn.h>
#include <pthread.h>
#include <semaphore.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <fstream>
#include <optional>
#include <stdexcept>
#include <thread>
#include <vector>

#include "base/tuning.hpp"
#include "cupti_library.hpp"
#include "trace_hooks.hpp"
#include "trace_sender.hpp"

namespace hostlink::inject {
namespace {

constexpr std::array device_activities{CUPTI_ACTIVITY_KIND_MEMCPY, CUPTI_ACTIVITY_KIND_MEMCPY2,
                                       CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL,
                                       CUPTI_ACTIVITY_KIND_STREAM};
constexpr const char* other_profiler =
    "Another profiler is attached to this process, and CUPTI serves only one. Run without it.";

/// Wakes one thread, from anywhere, a signal handler included.
class bell {
 public:
  bell() { sem_init(&rung_, 0, 0); }

  void ring() { sem_post(&rung_); }
  bool wait_for(std::chrono::nanoseconds patience) {
    const auto end = (std::chrono::system_clock::now() + patience).time_since_epoch();
    const auto seconds = std::chrono::floor<std::chrono::seconds>(end);
    const timespec until{seconds.count(), (end - seconds).count()};
    while (sem_timedwait(&rung_, &until) != 0) {
      if (errno != EINTR) return false;
    }
    return true;
  }

 private:
  sem_t rung_{};
};

using call_switch = CUptiResult (*)(CUpti_CallbackId, std::uint8_t);

/// Leaked, since CUPTI may call in while the process exits.
struct tracing {
  cupti_library cupti;
  trace_sender out;
  pid_t process = getpid();
  std::mutex flushing;
  std::atomic<bool> ended{false};
  bell exiting;
  bell flushed;
  CUpti_SubscriberHandle subscriber = nullptr;
  std::vector<std::pair<call_switch, CUpti_CallbackId>> watched_calls;
};
tracing* state = nullptr;

template <class... Fields>
void say(std::string_view word, const Fields&... fields) {
  const std::lock_guard lock(state->out.mutex);
  state->out.line(word, fields...);
  state->out.send();
}

void check(CUptiResult result, const std::string& action) {
  if (result == CUPTI_SUCCESS) return;
  if (result == CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED) {
    throw std::runtime_error(other_profiler);
  }
  const char* words = "an unknown error";
  state->cupti.cuptiGetResultString(result, &words);
  throw std::runtime_error(action + " failed: " + words + ".");
}

void CUPTIAPI give_buffer(std::uint8_t** buffer, std::size_t* size, std::size_t* most_records) {
  *size = detail::tuning::trace_buffer_bytes;
  *buffer = static_cast<std::uint8_t*>(std::malloc(*size));
  *most_records = 0;
}

void CUPTIAPI take_buffer(CUcontext context, std::uint32_t stream, std::uint8_t* buffer,
                          std::size_t /*size*/, std::size_t used) {
  std::size_t dropped = 0;
  state->cupti.cuptiActivityGetNumDroppedRecords(context, stream, &dropped);
  try {
    const std::lock_guard lock(state->out.mutex);
    for (CUpti_Activity* record = nullptr;
         state->cupti.cuptiActivityGetNextRecord(buffer, used, &record) == CUPTI_SUCCESS;) {
      state->out.add(*record);
    }
    if (dropped > 0) state->out.line("dropped", dropped);
    state->out.send();
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the program matters more.
  }
  std::free(buffer);
}

/// Empty for a function that never blocks for long.
std::optional<call_kind> kind_of_call(std::string_view name) {
  const auto has = [&](auto... words) {
    return ((name.find(words) != std::string_view::npos) || ...);
  };
  if (has("Graph", "Async") && !has("cuMemcpy", "cudaMemcpy")) return std::nullopt;
  if (has("Memcpy")) return call_kind::copy;
  if (has("Synchronize")) return call_kind::wait;
  if (has("MallocHost", "AllocHost", "HostAlloc", "HostRegister")) return call_kind::pin;
  if (has("FreeHost", "HostUnregister")) return call_kind::unpin;
  if (has("cudaMalloc", "cuMemAlloc")) return call_kind::allocate;
  if (has("cudaFree", "cuMemFree")) return call_kind::free;
  return std::nullopt;
}

// One by one, so that launches, which are the most of a program's calls, cost nothing more.
void watch_calls(CUpti_CallbackDomain domain, CUpti_ActivityKind api, call_switch enable) {
  constexpr CUpti_CallbackId beyond_any_version = 2000;
  for (CUpti_CallbackId function = 1; function < beyond_any_version; ++function) {
    const char* name = nullptr;
    if (state->cupti.cuptiGetCallbackName(domain, function, &name) != CUPTI_SUCCESS ||
        name == nullptr)
      continue;
    if (const auto kind = kind_of_call(name)) {
      state->out.watch(api, function, *kind);
      check(enable(function, 1), "Watching CUDA's calls");
      state->watched_calls.emplace_back(enable, function);
    }
  }
}

void watch_managed_memory() {
  constexpr std::array kinds{CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_KIND_BYTES_TRANSFER_HTOD,
                             CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_KIND_BYTES_TRANSFER_DTOH,
                             CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_KIND_GPU_PAGE_FAULT};
  std::vector<CUpti_ActivityUnifiedMemoryCounterConfig> counters;
  counters.reserve(kinds.size());
  for (const auto kind : kinds) {
    counters.push_back(
        {CUPTI_ACTIVITY_UNIFIED_MEMORY_COUNTER_SCOPE_PROCESS_ALL_DEVICES, kind, 0, 1});
  }
  const std::string action = "Page faults of managed memory are not traced. Watching them";
  try {
    check(state->cupti.cuptiActivityConfigureUnifiedMemoryCounter(counters.data(), counters.size()),
          action);
    check(state->cupti.cuptiActivityEnable(CUPTI_ACTIVITY_KIND_UNIFIED_MEMORY_COUNTER), action);
  } catch (const std::runtime_error& failure) {
    say("problem", failure.what());
  }
}

void CUPTIAPI on_new_context(void* /*own*/, CUpti_CallbackDomain /*domain*/,
                             CUpti_CallbackId /*id*/, const void* data) {
  // The driver has not finished starting before this.
  static std::once_flag watching;
  std::call_once(watching, watch_managed_memory);
  std::uint32_t stream = 0;
  CUcontext context = static_cast<const CUpti_ResourceData*>(data)->context;
  if (state->cupti.cuptiGetStreamIdEx(context, nullptr, 0, &stream) == CUPTI_SUCCESS) {
    say("stream", stream, "default");
  }
}

void finish() {
  if (getpid() != state->process) return;
  const std::lock_guard lock(state->flushing);
  if (state->ended.load()) return;
  state->cupti.cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
  say("end");
  state->ended = true;
}

/// Flushes now and then, so that a crash loses little, and for the last time when it is asked.
void keep_flushing() {
  pthread_setname_np(pthread_self(), "hostlink-trace");
  while (!state->exiting.wait_for(detail::tuning::trace_flush_period)) {
    const std::lock_guard lock(state->flushing);
    if (!state->ended.load()) state->cupti.cuptiActivityFlushAll(0);
  }
  finish();
  state->flushed.ring();
}

// The calling thread may have been interrupted while it held a lock that flushing needs.
void finish_in_time() {
  if (getpid() != state->process || state->ended.load()) return;
  state->exiting.ring();
  state->flushed.wait_for(detail::tuning::trace_exit_patience);
}

/// Gives CUPTI up, so that the program's own profile is what it would be without `trace`.
void leave_to_profiler() {
  if (getpid() != state->process) return;
  say("problem",
      "The program started a profiler of its own, such as torch.profiler. CUPTI serves only one, "
      "so the trace of that process ends there.");
  finish();
  const cupti_library& cupti = state->cupti;
  for (const auto& [enable, function] : state->watched_calls) enable(function, 0);
  for (const auto kind : device_activities) cupti.cuptiActivityDisable(kind);
  cupti.cuptiActivityDisable(CUPTI_ACTIVITY_KIND_UNIFIED_MEMORY_COUNTER);
  // What was recorded meanwhile would reach the other profiler in a buffer that is not its own.
  cupti.cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
  cupti.cuptiUnsubscribe(state->subscriber);
}

std::string command_line() {
  std::string line;
  std::getline(std::ifstream("/proc/self/cmdline"), line);
  if (line.ends_with('\0')) line.pop_back();
  return line;
}

void start() {
  // Null in a program that dropped LD_PRELOAD.
  auto* hooks = static_cast<trace_hooks*>(dlsym(RTLD_DEFAULT, trace_hooks_symbol));
  if (hooks != nullptr && hooks->has_profiler.load()) throw std::runtime_error(other_profiler);
  state->cupti = load_cupti();
  const cupti_library& cupti = state->cupti;
  check(cupti.cuptiSubscribe(&state->subscriber, on_new_context, nullptr), "Starting CUPTI");
  std::uint32_t version = 0;
  check(cupti.cuptiGetVersion(&version), "Starting CUPTI");
  state->out.expect_version(version);
  std::uint64_t now = 0;
  check(cupti.cuptiGetTimestamp(&now), "Starting CUPTI");
  say("process", now, command_line());
  check(cupti.cuptiEnableCallback(1, state->subscriber, CUPTI_CB_DOMAIN_RESOURCE,
                                  CUPTI_CBID_RESOURCE_CONTEXT_CREATED),
        "Starting CUPTI");
  check(cupti.cuptiActivityRegisterCallbacks(give_buffer, take_buffer), "Starting CUPTI");
  watch_calls(CUPTI_CB_DOMAIN_RUNTIME_API, CUPTI_ACTIVITY_KIND_RUNTIME,
              cupti.cuptiActivityEnableRuntimeApi);
  watch_calls(CUPTI_CB_DOMAIN_DRIVER_API, CUPTI_ACTIVITY_KIND_DRIVER,
              cupti.cuptiActivityEnableDriverApi);
  for (const auto kind : device_activities) {
    check(cupti.cuptiActivityEnable(kind), "Watching the device");
  }
  std::atexit(finish);

  // The thread inherits this mask, and so leaves signals to the program's own threads.
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  std::thread(keep_flushing).detach();
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  if (hooks == nullptr) return;
  hooks->before_exit = finish_in_time;
  hooks->before_profiler = leave_to_profiler;
}

}  // namespace
}  // namespace hostlink::inject

// Whatever goes wrong, the program runs.
// NOLINTNEXTLINE(readability-identifier-naming): the name that the driver calls.
extern "C" [[gnu::visibility("default")]] int InitializeInjection() {
  using namespace hostlink::inject;
  if (state != nullptr) return 1;
  state = new tracing;
  try {
    if (state->out.connected()) start();
  } catch (const std::exception& failure) {
    say("problem", failure.what());
  }
  return 1;
}
