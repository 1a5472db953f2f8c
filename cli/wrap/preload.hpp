#pragma once

#include <map>
#include <string>

#include "base/descriptor.hpp"

namespace hostlink::cli {

/// Other processes reach the file by this path for as long as this one keeps it open.
std::string path_for_others(const detail::descriptor& file);

/// One of the libraries that are installed with the command, for a child to load before its own.
/// It must outlive that child.
class preloaded_library {
 public:
  explicit preloaded_library(const std::string& name);

  /// A child's variables, with those added that make it load the library.
  [[nodiscard]] std::map<std::string, std::string> added_to(
      std::map<std::string, std::string> variables) const;

 private:
  std::string path_;
  detail::descriptor file_;
};

}  // namespace hostlink::cli
