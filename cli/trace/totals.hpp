#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "base/tuning.hpp"
#include "trace/event.hpp"

namespace hostlink::cli {

struct tally {
  std::uint64_t count = 0;
  std::uint64_t bytes = 0;
  double seconds = 0;

  void add(std::uint64_t more_bytes, double more_seconds, std::uint64_t more = 1) {
    count += more;
    bytes += more_bytes;
    seconds += more_seconds;
  }
};

/// The time that went one way, and how much of it the model says could be saved.
struct waste : tally {
  double saving = 0;
};

/// The least sizes of the classes of copies.
inline constexpr std::array<std::uint64_t, 4> size_classes{
    0, detail::tuning::tiny_copy_bytes, detail::tuning::rerouted_bytes, 64 * detail::MiB};

/// What the savings are worked out for, in bytes a second.
struct trace_model {
  std::string link_name;
  bool assumed = false;
  double link = 0;
  double staged = 0;  ///< From pageable memory, with this host's CPUs.
};

struct traced_process {
  int pid = 0;
  std::string command;
  bool complete = false;  ///< Whether it sent its last records.
};

/// Of all the processes together. Its size does not grow with a run's length.
struct trace_totals {
  trace_model model;
  std::vector<traced_process> processes;  ///< The first thousand, in the order that they began.
  std::uint64_t process_count = 0;
  std::uint64_t incomplete_count = 0;
  std::vector<std::string> problems;
  std::uint64_t dropped = 0;

  /// By way, memory and least size.
  std::map<std::tuple<copy_way, copy_memory, std::uint64_t>, tally> copies;
  std::map<std::string, tally> kernels;
  std::array<tally, inject::call_names.size()> calls;
  /// The most threads that were in those calls at once in each process, summed over the processes.
  std::uint64_t threads_at_once = 0;

  // Summed over processes and devices.
  double active_seconds = 0;  ///< From a process's first work on a GPU to its last.
  double compute_seconds = 0;
  double link_seconds = 0;
  double overlapped_seconds = 0;

  /// The pageable uploads that look like a model being loaded.
  tally model_loads;
  waste pageable;
  waste tiny;
  waste default_stream;
  waste pinning;
  waste allocating;
  waste faults;
};

}  // namespace hostlink::cli
