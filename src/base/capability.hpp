#pragma once

#include <array>
#include <cstddef>
#include <string_view>

namespace hostlink::detail {

/// What hostlink uses of a driver where it is offered, and otherwise goes without.
enum class capability { kernels, stream_memory_operations, batch_copy, virtual_memory };

inline constexpr std::array all_capabilities{capability::kernels,
                                             capability::stream_memory_operations,
                                             capability::batch_copy, capability::virtual_memory};

inline std::string_view name_of(capability which) {
  constexpr std::array<std::string_view, all_capabilities.size()> names{
      "kernels", "stream_memory_operations", "batch_copy", "virtual_memory"};
  return names.at(static_cast<std::size_t>(which));
}

}  // namespace hostlink::detail
