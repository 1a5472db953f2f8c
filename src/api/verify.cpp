#include <hostlink/verify.hpp>

#include "base/profiler_range.hpp"
#include "io/pending_save.hpp"
#include "io/verifier.hpp"

namespace hostlink {

verification verify(const std::filesystem::path& path, const progress_function& progress) {
  const detail::profiler_range range("hostlink verify");
  detail::require_whole_path(path);
  detail::wait_for_save_to(path);
  detail::verifier checking;
  checking.add(path);
  return checking.finish(progress);
}

}  // namespace hostlink
