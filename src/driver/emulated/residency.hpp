#pragma once

#include <cstddef>
#include <cstdint>
#include <list>
#include <mutex>

#include "base/bytes.hpp"

namespace hostlink::detail {

/// Which pages the emulated devices hold of the memory that migrates. Thread-safe.
class residency {
 public:
  static constexpr std::size_t page = std::size_t{64} << 10;

  /// A device that is full pushes out the page that it has had longest, as the driver does.
  void move_to(int device, address_range range, std::size_t capacity);
  void move_to_host(address_range range);

  bool holds(int device, address_range range);
  std::size_t resident_bytes();
  /// How many pages were pushed out.
  std::size_t forced_evictions();

 private:
  struct held_page {
    std::uintptr_t number;
    int device;
  };
  static bool within(const held_page& each, address_range range);

  std::mutex mutex_;
  std::list<held_page> oldest_first_;
  std::size_t forced_evictions_ = 0;
};

}  // namespace hostlink::detail
