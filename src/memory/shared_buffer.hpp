#pragma once

#include <cstddef>
#include <string>

namespace hostlink::detail {

/// The handle of the shared buffer that holds an address, and that address's place in it.
struct shared_place {
  std::string handle;
  std::size_t offset = 0;
};

/// Throws for any other memory.
shared_place find_shared(const void* pointer);

}  // namespace hostlink::detail
