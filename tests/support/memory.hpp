#pragma once

#include <hostlink/memory_kind.hpp>

#include <array>
#include <cstddef>
#include <cstdint>

#include "support/values.hpp"

namespace hostlink::test {

inline constexpr std::array all_kinds{memory_kind::pageable, memory_kind::pinned,
                                      memory_kind::device, memory_kind::managed};

/// Reads memory of any kind with the plain driver. Only the legacy stream is waited for.
bytes read(const void* pointer, std::size_t size);

/// Memory of any kind, made, filled and read without the engine under test.
class memory {
 public:
  memory(memory_kind kind, const bytes& contents, int device = 0);
  memory(const memory&) = delete;
  memory& operator=(const memory&) = delete;
  ~memory();

  [[nodiscard]] std::uint8_t* data() const { return data_; }
  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] memory_kind kind() const { return kind_; }
  [[nodiscard]] bytes read() const { return test::read(data_, size_); }
  void write(const bytes& contents);

 private:
  memory_kind kind_;
  int device_;
  std::size_t size_;
  std::uint8_t* data_;
};

}  // namespace hostlink::test
