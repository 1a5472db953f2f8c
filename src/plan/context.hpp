#pragma once

#include <hostlink/config.hpp>

#include <cstddef>
#include <optional>
#include <utility>
#include <vector>

#include "base/tuning.hpp"
#include "staging/method.hpp"

namespace hostlink::detail {

/// In the order in which a plan's legs are enqueued.
enum class route {
  inline_driver,  ///< The driver copies, and the caller waits for the stream with no event.
  inline_host,    ///< The caller waits for the stream, and copies.
  inline_packed,  ///< The caller packs or converts, and the driver copies.
  direct,         ///< Work in the stream alone, which keeps stream order by itself.
  relayed,        ///< From one device to another, through a lane's ring.
  through_host,   ///< The caller converts between two device ends, where no kernel may.
  storage,        ///< From a file to a device, by GPUDirect Storage.
  staged,         ///< Through a lane.
};

inline bool is_inline(route path) { return path < route::direct; }

/// Each bit stands for the sizes from its own value up to twice that.
using size_set = std::size_t;
inline constexpr size_set usually_demoted =
    tuning::cached_upload_bytes - tuning::usually_demoted_bytes;

/// All that a plan rests on beyond its batch, as plain data.
struct plan_context {
  int device = 0;         ///< The stream's.
  bool captured = false;  ///< Whether the stream is capturing a graph.
  bool waits = false;     ///< Whether the caller waits for the bytes to arrive.
  /// Whether the batch is one segment, for which the calling thread may block in the driver.
  bool may_block = false;
  /// Whether the batch is one segment, for which the calling thread waits on the only CPU.
  bool alone = false;
  bool known_idle = false;  ///< Whether the stream had no work when the context was made.
  method_policy policy{};
  /// For benchmarks and tests: this route is taken wherever it can serve at all.
  std::optional<route> forced_route = std::nullopt;
  int workers = tuning::max_default_workers;
  bool can_demote = false;  ///< Whether the CPU can push lines to its shared cache.
  size_set demoted_sizes = usually_demoted;  ///< The uploads for which that pays throughout.
  /// Large pageable destinations that have yet to be faulted in, in the order of their addresses.
  std::vector<address_range> untouched{};

  /// Other devices whose stream 0 is kept in order with the plan's.
  std::vector<int> followed_devices{};
  /// The destinations and sources that have P2P.
  std::vector<std::pair<int, int>> peers{};
  bool relays = true;  ///< False once no lane could be had for one.
  storage_mode storage = storage_mode::off;
  std::vector<int> storage_devices{};  ///< Those that have the trait gpudirect_storage.

  /// Whether the workers of an upload of `bytes` may push what they write to the shared cache.
  [[nodiscard]] bool may_demote(std::size_t bytes) const {
    return can_demote && workers >= tuning::demoting_workers &&
           bytes >= tuning::demoted_upload_bytes;
  }
};

}  // namespace hostlink::detail
