#pragma once

#include "base/bytes.hpp"

namespace hostlink::detail {

/// What the process's memory map says of a range.
struct mapping_facts {
  bool readable = true;  ///< All of it, as is the next.
  bool writable = true;
  bool file_backed = false;  ///< Any of it.
};

/// Reads /proc, which takes up to a millisecond. Where there is none, it assumes the best of the
/// permissions and the worst of the backing.
mapping_facts describe_mapping(address_range range);

}  // namespace hostlink::detail
