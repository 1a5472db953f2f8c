#include "wrap/preload.hpp"

#include <fcntl.h>
#include <unistd.h>

#include "base/text.hpp"
#include "wrap/child.hpp"

namespace hostlink::cli {

std::string path_for_others(const detail::descriptor& file) {
  return detail::text("/proc/{}/fd/{}", getpid(), file.get());
}

preloaded_library::preloaded_library(const std::string& name)
    : path_(companion_library(name)), file_(path_, O_RDONLY) {
  // The loader splits its list at these, and has no way to quote them.
  if (path_.find_first_of(" :$") != std::string::npos) path_ = path_for_others(file_);
}

std::map<std::string, std::string> preloaded_library::added_to(
    std::map<std::string, std::string> variables) const {
  const std::string others = environment_variable("LD_PRELOAD");
  variables["LD_PRELOAD"] = others.empty() ? path_ : others + ":" + path_;
  // AddressSanitizer would abort, since its runtime is no longer the first.
  variables["ASAN_OPTIONS"] = "verify_asan_link_order=0:" + environment_variable("ASAN_OPTIONS");
  return variables;
}

}  // namespace hostlink::cli
