// What the reports of `run` and `trace` share.
#pragma once

#include <cstdio>
#include <exception>
#include <functional>

#include "output.hpp"
#include "wrap/child.hpp"

namespace hostlink::cli {

inline json json_of(const std::vector<std::string>& command, const ending& end) {
  return {{"arguments", command},
          {"exit_status", end.signal == 0 ? json(end.status) : json()},
          {"signal", end.signal != 0 ? json(end.signal) : json()},
          {"seconds", end.seconds}};
}

/// Runs `report`. If that fails, it says so, and a command that succeeded counts as failed.
inline ending reported(ending end, const std::function<void()>& report) {
  try {
    report();
  } catch (const std::exception& failure) {
    std::fprintf(stderr, "hostlink: %s\n", failure.what());
    if (end.status == 0) end.status = 1;
  }
  return end;
}

}  // namespace hostlink::cli
