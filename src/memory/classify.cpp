#include "memory/classify.hpp"

#include <hostlink/error.hpp>

#include <limits>

#include "array/overlap.hpp"
#include "base/refuse.hpp"
#include "base/text.hpp"
#include "driver/driver.hpp"
#include "memory/stable_range.hpp"

namespace hostlink {
namespace detail {

address_range checked_range(const void* pointer, std::size_t bytes, std::string_view name) {
  if (pointer == nullptr) {
    refuse(text("The {} is a null pointer, but the size is {}.", name, size_text(bytes)));
  }
  constexpr std::size_t largest = std::numeric_limits<std::ptrdiff_t>::max();
  if (bytes > largest || address_of(pointer) + bytes < bytes) {
    refuse(
        text("{} bytes of the {} run past the end of the address space. Was the size "
             "negative?",
             bytes, name));
  }
  if (array_file::holds(pointer)) {
    refuse(text("The {} is in a file, not in memory. Give its array_ref to copy.", name));
  }
  return address_range::of(pointer, bytes);
}

endpoint classify(const void* pointer, std::size_t bytes, std::string_view name) {
  driver& gpu = driver::get();
  const auto range = address_range::of(pointer, bytes);
  if (is_unmapped(range)) {
    refuse(text("The {} is in stable memory that is unmapped. Map or resume it first.", name));
  }
  const pointer_info first = gpu.inspect(pointer);
  if (first.kind == memory_kind::pageable) return {};
  if (first.allocation.contains(range)) return {first.kind, first.device, first.allocation.begin};
  if (first.kind == memory_kind::pinned) return {};

  if (first.extensible) {
    const pointer_info last = gpu.inspect(static_cast<const std::byte*>(pointer) + (bytes - 1));
    if (last.extensible) return {first.kind, first.device, first.allocation.begin};
  }
  refuse(text("The copy is {} bytes, but the {}'s {} allocation ends after {}.", bytes, name,
              to_string(first.kind), first.allocation.end - range.begin));
}

endpoint classify(const array_ref& array, std::string_view name) {
  if (array.in_file()) return {.file = array_file::of(array).get()};
  checked_range(array.data(), array.size_bytes(), name);
  const std::span hull = hull_of(array);
  checked_range(hull.data(), hull.size(), name);
  return classify(hull.data(), hull.size(), name);
}

}  // namespace detail

memory_kind kind_of(const void* pointer) { return detail::driver::get().inspect(pointer).kind; }

memory_kind kind_of(const array_ref& array) {
  return array.size() > 0 ? detail::classify(array, "array").kind : memory_kind::pageable;
}

std::string_view to_string(memory_kind kind) noexcept {
  switch (kind) {
    case memory_kind::pageable:
      return "pageable";
    case memory_kind::pinned:
      return "pinned";
    case memory_kind::device:
      return "device";
    case memory_kind::managed:
      return "managed";
  }
  return "unknown";
}

}  // namespace hostlink
