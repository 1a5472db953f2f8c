#include "transfer/store_trials.hpp"

#include <algorithm>
#include <bit>
#include <chrono>

namespace hostlink::detail {

store_trials& store_trials::get() {
  static auto* const instance = new store_trials;
  return *instance;
}

size_set store_trials::for_trial(std::size_t bytes) {
  const std::lock_guard lock(mutex_);
  const std::size_t number = sizes_.at(std::bit_width(bytes) - 1).begun++;
  const bool other = number / tuning::first_trials == 1 || (number + 1) % tuning::trial_period == 0;
  return demoted_.load() ^ (other ? std::bit_floor(bytes) : 0);
}

// A busy stream or machine only ever slows an upload, so the fastest of each kind are compared.
void store_trials::record(std::size_t bytes, size_set tried, clock::duration taken) {
  const size_set own = std::bit_floor(bytes);
  const std::lock_guard lock(mutex_);
  one_size& size = sizes_.at(std::bit_width(bytes) - 1);
  latest_speeds& kind = (tried & own) != 0 ? size.demoted : size.plain;
  kind.speeds.at(kind.count++ % kind.speeds.size()) =
      static_cast<double>(bytes) / std::chrono::duration<double>(taken).count();
  if (std::min(size.plain.count, size.demoted.count) < tuning::first_trials) return;
  const bool pays = std::ranges::max(size.demoted.speeds) > std::ranges::max(size.plain.speeds);
  demoted_ = (demoted_.load() & ~own) | (pays ? own : 0);
}

}  // namespace hostlink::detail
