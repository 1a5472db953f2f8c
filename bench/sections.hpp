// The parts of the benchmark. Each prints its rows with `report`.
#pragma once

#include <string>
#include <string_view>

namespace bench {

// speed.cpp
void large_copies();
/// `cpus` says how the process is limited, and is empty if it is not.
void large_copies_on(std::string_view cpus);
void medium_copies();
void small_copies();
void enqueueing();
void pinning();

// pipelines.cpp
void pipelines();
/// Where `pipelines` writes the balanced run's timeline, if anywhere.
inline std::string trace_path;

// managed.cpp
void managed_memory();

// resources.cpp
/// Must come before any other use of hostlink in the process.
void start_up();
void footprint();
/// Each must have a process to itself, since workers are counted on first use.
void eight_cores();
void two_cores();

// scaling.cpp
void by_threads();
void by_size();

// sharing.cpp
void sharing();
/// The other process of `sharing`.
void neighbour();

}  // namespace bench
