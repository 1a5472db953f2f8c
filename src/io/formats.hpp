// The formats that hostlink reads, as one table.
#pragma once

#include <string_view>

#include "io/parsing.hpp"

namespace hostlink::detail {

struct file_format {
  /// Whether a file with these first bytes is of this format.
  bool (*recognises)(std::string_view start);
  /// Checks a file's header, and lists its arrays or its shards. Throws `malformed`.
  file_contents (*parse)(const file_bytes& file);
  /// False for a format that holds one array.
  bool has_names = true;
  bool may_be_shard = false;
};

/// Tells a file's format from its first bytes. Throws `malformed` for what people are known to have
/// in place of one. Anything else is for the safetensors parser to refuse, since it has no magic.
const file_format& format_of(const file_bytes& file);

}  // namespace hostlink::detail
