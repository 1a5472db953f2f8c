// What the stand-in's calls share: one emulated GPU, and the driver that STAND_IN_DRIVER names.
#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <string_view>
#include <vector>

#include "driver/cuda/library.hpp"
#include "driver/emulated/emulated_driver.hpp"
#include "driver/status.hpp"

namespace stand_in {

using namespace hostlink;
using namespace hostlink::detail;

struct profile {
  std::string_view name;
  int version = 13000;
  CUresult loading_library = CUDA_SUCCESS;
  CUresult loading_function = CUDA_SUCCESS;
  bool memory_operations = true;
  /// Registered memory has another address on the device, and using the host's there is fatal.
  bool wsl = false;
  /// The GPU shares the host's memory, which the page cache has all but filled.
  bool integrated = false;
};

const profile& chosen();
emulated_driver& device();

/// The only contexts that there are: the device's primary one, a green one, and a created one.
extern CUctx_st* const primary_context;
extern CUctx_st* const green_context;
extern CUctx_st* const created_context;
/// The calling thread's, of which the last is current.
std::vector<CUcontext>& context_stack();

CUstream new_stream_in(CUcontext context, int priority = 0);

/// Runs a call that needs a current context, and returns the status of what it throws.
template <class Call>
CUresult in_context(const Call& call) {
  if (context_stack().empty()) return CUDA_ERROR_INVALID_CONTEXT;
  try {
    call();
    return CUDA_SUCCESS;
  } catch (const error& failure) {
    return static_cast<CUresult>(failure.cuda_status());
  }
}

/// In WSL, what the device adds to an address in registered memory. The host faults on the sum.
inline constexpr std::int64_t remapping = std::int64_t{1} << 53;
void note_registration(address_range memory);
void forget_registration(const void* start);
/// What the device adds to this address of the host's.
std::int64_t shift_of(const void* on_host);
/// For a call that takes either of a byte's addresses.
std::byte* on_host(std::uintptr_t either);
/// For what runs on the device. Kills the context, and throws, if the device has no such address.
std::byte* reach(const void* on_device);

template <class Value>
Value* reach_as(Value* on_device) {
  return reinterpret_cast<Value*>(reach(on_device));
}

// Each fills in its share of the functions.
void add_memory_calls(cuda_library& calls);
void add_virtual_memory_calls(cuda_library& calls);
void add_stream_calls(cuda_library& calls);
void add_work_calls(cuda_library& calls);

}  // namespace stand_in
