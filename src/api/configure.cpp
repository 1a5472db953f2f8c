#include <hostlink/config.hpp>

#include "base/process.hpp"
#include "base/settings.hpp"
#include "transfer/stager.hpp"

namespace hostlink {

void configure(const config& changes) {
  detail::process::require_usable();
  detail::settings::get().apply(changes);
  detail::stager::reconfigure();
}

}  // namespace hostlink
