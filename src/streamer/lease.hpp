#pragma once

#include <hostlink/array_ref.hpp>

#include <memory>
#include <utility>
#include <vector>

#include "base/process.hpp"
#include "driver/driver.hpp"
#include "streamer/placement.hpp"

namespace hostlink::detail {

/// What hears of the end of a lease.
class lessor {
 public:
  lessor() = default;
  lessor(const lessor&) = delete;
  lessor& operator=(const lessor&) = delete;
  virtual ~lessor() = default;

  virtual void release(placement& held, bound_stream stream) = 0;
};

inline array_ref lent_array(void* room, std::size_t bytes) {
  return {room, dtype::uint8, {static_cast<std::int64_t>(bytes)}};
}

/// What a `group_lease` points to.
struct group_use {
  group_use(std::shared_ptr<lessor> from, bound_stream order)
      : owner(std::move(from)), stream(order) {}
  group_use(const group_use&) = delete;
  group_use& operator=(const group_use&) = delete;
  ~group_use() {
    if (held) process::clean_up([&] { owner->release(*held, stream); });
  }

  std::shared_ptr<lessor> owner;
  bound_stream stream;
  std::shared_ptr<placement> held;
  std::vector<array_ref> arrays;
};

}  // namespace hostlink::detail
