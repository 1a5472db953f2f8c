#include "machine.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <stdexcept>

namespace stand_in {
namespace {

constexpr std::array profiles{
    profile{"current"},
    profile{.name = "cuda_11", .version = 11080},
    profile{.name = "old_driver", .version = 12000, .loading_library = CUDA_ERROR_INVALID_IMAGE},
    profile{.name = "old_gpu", .loading_function = CUDA_ERROR_NO_BINARY_FOR_GPU},
    profile{.name = "no_memory_operations", .memory_operations = false},
    profile{.name = "wsl", .wsl = true},
    profile{.name = "integrated", .integrated = true}};

std::array<int, 3> contexts_by_address;

struct registrations {
  std::mutex mutex;
  std::map<std::uintptr_t, std::uintptr_t> end_by_start;
};
registrations& registered = *new registrations;

}  // namespace

CUctx_st* const primary_context = reinterpret_cast<CUcontext>(contexts_by_address.data());
CUctx_st* const green_context = reinterpret_cast<CUcontext>(&contexts_by_address[1]);
CUctx_st* const created_context = reinterpret_cast<CUcontext>(&contexts_by_address[2]);

const profile& chosen() {
  static const profile* const found = [] {
    const char* name = std::getenv("STAND_IN_DRIVER");
    return std::ranges::find(profiles, name != nullptr ? name : "current", &profile::name);
  }();
  if (found == profiles.end()) throw std::invalid_argument("STAND_IN_DRIVER names no profile");
  return *found;
}

emulated_driver& device() {
  static auto* const only = new emulated_driver(
      std::array{chosen().wsl ? emulated_profile::wsl : emulated_profile::pcie});
  return *only;
}

std::vector<CUcontext>& context_stack() {
  // Leaked, since a thread's other objects make calls as they are destroyed.
  thread_local auto* const stack = new std::vector<CUcontext>;
  return *stack;
}

void note_registration(address_range memory) {
  const std::lock_guard lock(registered.mutex);
  registered.end_by_start[memory.begin] = memory.end;
}

void forget_registration(const void* start) {
  const std::lock_guard lock(registered.mutex);
  registered.end_by_start.erase(address_of(start));
}

std::int64_t shift_of(const void* on_host) {
  if (!chosen().wsl) return 0;
  const std::lock_guard lock(registered.mutex);
  const auto after = registered.end_by_start.upper_bound(address_of(on_host));
  const bool inside =
      after != registered.end_by_start.begin() && address_of(on_host) < std::prev(after)->second;
  return inside ? remapping : 0;
}

std::byte* on_host(std::uintptr_t either) {
  return strided_layout::moved(nullptr, static_cast<std::int64_t>(either) & ~remapping);
}

std::byte* reach(const void* on_device) {
  if (on_device == nullptr) return nullptr;
  std::byte* plain = on_host(address_of(on_device));
  if (device().inspect(plain).kind == memory_kind::pageable ||
      strided_layout::moved(plain, shift_of(plain)) != on_device) {
    device().kill(status::illegal_address);
    throw status_error(status::illegal_address, "Reaching memory");
  }
  return plain;
}

}  // namespace stand_in
