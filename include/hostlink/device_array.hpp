#pragma once

#include <hostlink/array_ref.hpp>

#include <cstddef>
#include <memory>
#include <utility>

namespace hostlink {

/// A row-major array in device memory, aligned to 256 bytes. Copies of it share that memory, which
/// lasts as long as any of them; a plain `array_ref` made from it does not keep it alive.
class device_array : public array_ref {
 public:
  device_array(std::shared_ptr<std::byte> memory, dtype type, extents shape)
      : array_ref(static_cast<void*>(memory.get()), type, std::move(shape)),
        memory_(std::move(memory)) {}

  // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method): the same address, writable.
  [[nodiscard]] void* data() const noexcept { return memory_.get(); }

 private:
  std::shared_ptr<std::byte> memory_;
};

}  // namespace hostlink
