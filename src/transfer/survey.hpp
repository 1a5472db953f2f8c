// Asks the driver and the settings for what the planner needs to know.
#pragma once

#include <hostlink/stream.hpp>

#include <optional>
#include <span>

#include "driver/driver.hpp"
#include "plan/context.hpp"
#include "plan/segment.hpp"

namespace hostlink::detail {

/// For benchmarks and tests. Change the process's overrides only while no copy is being started.
struct route_overrides {
  std::optional<method> forced_method = std::nullopt;
  std::optional<route> forced_route = std::nullopt;
};
route_overrides& policy_overrides();

enum class caller { waits, goes_on };

/// On a thread that has no current device, stream 0 is that of the device that the segments name.
/// There is at least one segment.
bound_stream stream_for(std::span<const segment> segments, stream_ref stream);

/// Also turns on P2P between the segments' devices. For one segment on a machine with one device,
/// it allocates nothing.
plan_context survey(std::span<const segment> segments, bound_stream stream, caller who);

}  // namespace hostlink::detail
