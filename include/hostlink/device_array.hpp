#pragma once

#include <hostlink/array_ref.hpp>

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <utility>
#include <vector>

namespace hostlink {

namespace detail {

/// A row-major array. Copies of it share its memory, which lasts as long as any of them; a plain
/// `array_ref` made from it does not keep it alive.
class owning_array : public array_ref {
 public:
  owning_array(std::shared_ptr<std::byte> memory, dtype type, extents shape)
      : array_ref(static_cast<void*>(memory.get()), type, std::move(shape)),
        memory_(std::move(memory)) {}

  // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method): the same address, writable.
  [[nodiscard]] void* data() const noexcept { return memory_.get(); }
  /// What keeps the array's memory alive.
  [[nodiscard]] const std::shared_ptr<std::byte>& memory() const noexcept { return memory_; }

 private:
  std::shared_ptr<std::byte> memory_;
};

}  // namespace detail

/// Makes the memory of new arrays on a device, in place of hostlink. It is given their types and
/// shapes, a few at a time and on the calling thread, and returns room for each in row-major order,
/// which the call's stream may write at once. For an empty array that may be null. If it throws,
/// the call keeps nothing.
using device_allocator = std::function<std::vector<std::shared_ptr<std::byte>>(
    std::span<const array_ref> forms, int device)>;

/// An array that shares its device memory, which is aligned to 256 bytes. It may be dropped during
/// a copy: the memory is reused or freed only once hostlink's copies on it have ended.
class device_array : public detail::owning_array {
 public:
  using owning_array::owning_array;
};

/// An array that shares its pageable memory. It may be dropped during a copy: the memory is reused
/// or freed only once hostlink's copies on it have ended.
class host_array : public detail::owning_array {
 public:
  using owning_array::owning_array;
};

}  // namespace hostlink
