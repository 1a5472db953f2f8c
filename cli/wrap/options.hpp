#pragma once

#include <optional>
#include <string>
#include <vector>

namespace hostlink::cli {

/// Of `run` and `trace`.
struct wrap_options {
  std::vector<std::string> command;
  bool json = false;
  /// Where the report goes, in place of stderr.
  std::optional<std::string> output;
  // Of `trace` alone.
  std::optional<std::string> html;
  std::optional<std::string> timeline;
};

}  // namespace hostlink::cli
