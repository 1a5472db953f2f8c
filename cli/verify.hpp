#pragma once

#include <string>

namespace hostlink::cli {

struct verify_options {
  std::string path;
  bool json = false;
};

/// Prints the result, and returns false if anything is damaged.
bool run_verify(const verify_options& options);

}  // namespace hostlink::cli
