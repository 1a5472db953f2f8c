#pragma once

#include <hostlink/detail/buffer.hpp>

#include <cstddef>

namespace hostlink::detail {

/// A buffer whose elements the host may touch.
template <class T, void (*Release)(void*, std::size_t) noexcept>
class host_buffer : public buffer<T, Release> {
 public:
  [[nodiscard]] T* begin() noexcept { return this->data(); }
  [[nodiscard]] T* end() noexcept { return this->data() + this->size(); }
  [[nodiscard]] const T* begin() const noexcept { return this->data(); }
  [[nodiscard]] const T* end() const noexcept { return this->data() + this->size(); }
  T& operator[](std::size_t index) noexcept { return this->data()[index]; }
  const T& operator[](std::size_t index) const noexcept { return this->data()[index]; }

 protected:
  host_buffer() noexcept = default;
  host_buffer(void* data, std::size_t size) noexcept : buffer<T, Release>(data, size) {}
};

}  // namespace hostlink::detail
