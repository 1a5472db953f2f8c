#include <hostlink/config.hpp>
#include <hostlink/pool.hpp>

#include "base/process.hpp"
#include "base/settings.hpp"
#include "memory/array_memory.hpp"
#include "memory/pinned_pool.hpp"
#include "memory/untracked.hpp"
#include "saving/snapshot.hpp"
#include "store/block_pool.hpp"
#include "transfer/stager.hpp"

namespace hostlink {

void configure(const config& changes) {
  detail::process::require_usable();
  detail::settings::get().apply(changes);
  detail::stager::reconfigure();
}

std::size_t trim() {
  detail::pinned_pool& pool = detail::pinned_pool::get();
  detail::release_untracked();
  const std::size_t kept = detail::trim_snapshot() + detail::block_pool::trim_all();
  return kept + detail::trim_recycled() + pool.trim();
}

}  // namespace hostlink
