#include "support/memory.hpp"

#include <cstring>

#include "base/process.hpp"
#include "support/support.hpp"

namespace hostlink::test {
namespace {

detail::allocation_kind allocation_for(memory_kind kind) {
  if (kind == memory_kind::pinned) return detail::allocation_kind::pinned;
  return kind == memory_kind::device ? detail::allocation_kind::device
                                     : detail::allocation_kind::managed;
}

void plain_copy(void* dst, const void* src, std::size_t size) {
  const auto on_host = [](const void* pointer) {
    return kind_of(pointer) == memory_kind::pageable || kind_of(pointer) == memory_kind::pinned;
  };
  if (on_host(dst) && on_host(src)) {
    std::memcpy(dst, src, size);
    return;
  }
  const detail::bound_stream legacy = gpu().bind({});
  despite_refusals([&] { gpu().copy(legacy, dst, src, size); });
  gpu().sync_stream(legacy);
}

}  // namespace

bytes read(const void* pointer, std::size_t size) {
  bytes values(size);
  plain_copy(values.data(), pointer, size);
  return values;
}

memory::memory(memory_kind kind, const bytes& contents, int device)
    : kind_(kind),
      device_(device),
      size_(contents.size()),
      data_(kind == memory_kind::pageable
                ? new std::uint8_t[size_]
                : static_cast<std::uint8_t*>(gpu().allocate(device, allocation_for(kind), size_))) {
  write(contents);
}

memory::~memory() {
  if (kind_ == memory_kind::pageable) {
    delete[] data_;
  } else {
    detail::process::clean_up([&] { gpu().free(device_, allocation_for(kind_), data_); });
  }
}

// NOLINTNEXTLINE(readability-make-member-function-const)
void memory::write(const bytes& contents) { plain_copy(data_, contents.data(), size_); }

}  // namespace hostlink::test
