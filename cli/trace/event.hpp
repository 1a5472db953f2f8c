#pragma once

#include <cstdint>

#include "trace_protocol.hpp"

namespace hostlink::cli {

using inject::call_kind;
using inject::copy_memory;
using inject::copy_way;

/// A time in nanoseconds, up to but without its end.
struct interval {
  std::int64_t start = 0;
  std::int64_t end = 0;

  [[nodiscard]] double seconds() const { return static_cast<double>(end - start) / 1e9; }
};

/// One thing that a traced process, or its GPU, did. Each field holds for the kinds that have it in
/// the protocol.
struct trace_event : interval {
  enum class kind { kernel, copy, call, fault };

  kind what = kind::kernel;
  std::uint32_t device = 0;
  std::uint32_t track = 0;  ///< The stream, or a call's thread.
  std::uint32_t correlation = 0;
  std::uint64_t bytes = 0;
  std::uint64_t copies = 1;  ///< How many copies of a batch have those bytes between them.
  copy_way way = copy_way::upload;
  copy_memory memory = copy_memory::device;
  call_kind call = call_kind::copy;

  [[nodiscard]] bool crosses_link() const {
    return what == kind::copy && (way == copy_way::upload || way == copy_way::download);
  }
};

}  // namespace hostlink::cli
