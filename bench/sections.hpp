// The parts of the benchmark. Each prints its rows with `report`.
#pragma once

#include <string>

namespace bench {

// speed.cpp
void large_copies();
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
void ten_gibibytes();
/// Must have a process to itself, since workers are counted on first use.
void two_cores();

}  // namespace bench
