#pragma once

#include <hostlink/array_ref.hpp>

#include <cstddef>
#include <memory>
#include <utility>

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

 private:
  std::shared_ptr<std::byte> memory_;
};

}  // namespace detail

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
