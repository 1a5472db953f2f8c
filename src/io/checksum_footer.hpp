// Checksums at the end of a file whose own format ignores what follows its contents: the files of a
// distributed checkpoint. The footer is JSON, then its length and its CRC-32, then a mark.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "io/parsing.hpp"

namespace hostlink::detail {

struct checksum_footer {
  /// What the file is called, so that another with right checksums of its own cannot pass for it.
  std::string name;
  /// In the order of their offsets, before the footer and clear of one another.
  std::vector<summed_range> ranges{};
  /// The files beside this one that belong with it.
  std::vector<std::string> companions{};
};

std::string footer_bytes(const checksum_footer& footer);

/// Nothing for a file that does not end with the mark. Throws `malformed`.
std::optional<checksum_footer> parse_footer(const file_bytes& file);

}  // namespace hostlink::detail
