// What `hostlink run`, the library that it preloads, and the engine that that loads agree on.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>

namespace hostlink::inject {

/// The paths of the engine, and of a file that holds `run_counters`.
inline constexpr const char* engine_variable = "HOSTLINK_RUN_ENGINE";
inline constexpr const char* counters_variable = "HOSTLINK_RUN_COUNTERS";

/// What became of a copy. All but the first went to the driver untouched.
enum class outcome { handled, small, not_pageable, capturing, other };
inline constexpr std::size_t outcome_count = 5;

/// Shared by all the processes of a run, so that it survives their crashes.
struct run_counters {
  static constexpr std::uint64_t expected_mark = 0x31'6E'75'72'6B'6E'6C'68;

  struct tally {
    std::atomic<std::uint64_t> copies{0};
    std::atomic<std::uint64_t> bytes{0};
  };

  std::uint64_t mark = expected_mark;
  std::array<tally, outcome_count> by_outcome;
  /// Why the first copy that counts as `other` did. Whoever sets the flag writes it.
  std::atomic<bool> has_cause{false};
  std::array<char, 512> cause{};
};

/// The engine's one function. `stream` is never null. For `other`, it fills `cause`.
using reroute_function = outcome(void* dst, const void* src, std::size_t bytes, void* stream,
                                 char* cause, std::size_t cause_bytes);
inline constexpr const char* reroute_symbol = "hostlink_reroute";

}  // namespace hostlink::inject
