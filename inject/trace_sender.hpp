#pragma once

#include <cupti.h>

#include <concepts>
#include <map>
#include <mutex>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>

#include "trace_protocol.hpp"

namespace hostlink::inject {

/// Turns CUPTI's records into the protocol's lines, and sends them. Hold `mutex` around each use.
class trace_sender {
 public:
  /// Connects to the socket that the environment names.
  trace_sender();

  [[nodiscard]] bool connected() const { return socket_ >= 0; }

  /// Says what a function of the runtime or the driver is. Records of others are left out.
  void watch(CUpti_ActivityKind api, CUpti_CallbackId function, call_kind kind) {
    calls_[{api, function}] = kind;
  }
  void expect_version(std::uint32_t of_cupti) { counts_batches_ = of_cupti >= 26; }  // CUDA 12.8
  void add(const CUpti_Activity& record);

  template <class... Fields>
  void line(std::string_view word, const Fields&... fields) {
    pending_ += word;
    (append(fields), ...);
    pending_ += '\n';
  }
  /// If nobody listens any more, the lines are dropped, and the program goes on.
  void send();

  std::mutex mutex;

 private:
  void append(std::string_view text);
  void append(std::integral auto number) { append(std::to_string(number)); }
  template <class Copy>
  void add_copy(const Copy& copy, std::uint64_t count);
  void add_kernel(const CUpti_ActivityKernel9& kernel);
  void add_fault(const CUpti_ActivityUnifiedMemoryCounter2& counter);

  bool counts_batches_ = false;
  int socket_ = -1;
  unsigned long inode_ = 0;
  std::string pending_;
  std::unordered_map<std::string, std::size_t> names_;
  std::map<std::pair<CUpti_ActivityKind, CUpti_CallbackId>, call_kind> calls_;
};

}  // namespace hostlink::inject
