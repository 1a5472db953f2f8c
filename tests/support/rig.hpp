// What an application does with CUDA itself, on a GPU, on the emulated device, or on the stand-in
// for the driver.
#pragma once

#include <hostlink/hostlink.hpp>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <vector>

namespace hostlink::test {

/// Pinned flags through which the host ends a spinning kernel.
struct spin_flags {
  std::uint32_t release;
  std::uint32_t timed_out;
};

/// The host asks and a kernel answers, each raising its count once its value is written.
struct mailbox {
  std::uint32_t question;
  std::uint32_t asked;
  std::uint32_t answer;
  std::uint32_t answered;
};

/// A context that is not a primary one, and a stream in it. Both live as long as the process.
struct other_context {
  void* context;
  CUstream_st* stream;
};

class rig {
 public:
  static rig& get();

  rig() = default;
  rig(const rig&) = delete;
  rig& operator=(const rig&) = delete;
  virtual ~rig() = default;

  /// A kernel that sets each byte to `byte * factor + addend`.
  virtual void scale_add(stream_ref stream, void* data, std::size_t bytes, std::uint8_t factor,
                         std::uint8_t addend) = 0;
  /// A kernel that spins until `flags`, which may be null, release it, or for `limit` at most.
  virtual void spin(stream_ref stream, spin_flags* flags, std::chrono::microseconds limit) = 0;
  /// A kernel that answers each question with twice its value, and gives up after `limit`.
  virtual void answer(stream_ref stream, mailbox* box, std::uint32_t rounds,
                      std::chrono::microseconds limit) = 0;
  /// A kernel that kills the context.
  virtual void fault(stream_ref stream) = 0;

  /// A stream that synchronises with the legacy stream. It lives as long as the process.
  virtual CUstream_st* blocking_stream() = 0;
  virtual void set_device(int device) = 0;
  /// A green one, or one from `cuCtxCreate`. The emulated device has neither.
  virtual other_context make_context(bool green) = 0;
  /// Where a whole allocation has that advice: the host first, then devices in order.
  virtual std::vector<location> advice_on(memory_range memory, advice what) = 0;
  /// `cudaGetLastError`.
  virtual int last_error() = 0;

  virtual void begin_capture(stream_ref stream) = 0;
  /// Returns what launches the graph in that stream.
  virtual std::function<void()> end_capture(stream_ref stream) = 0;
};

/// What libcuda.so.1 exports under that name, or null.
void* driver_symbol(const char* name);
/// False on the emulated device, and on the stand-in for the driver.
bool on_gpu();

rig* make_cuda_rig();
/// Launches a kernel with `threads` in a block, and returns the status. For a GPU only.
int launch_on_gpu(unsigned threads);
/// For a GPU only, as is the next, which creates a context.
bool has_context(int device);
device_traits traits_by_runtime(int device);

}  // namespace hostlink::test
