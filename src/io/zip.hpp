// Zip archives, which .npz files and those of torch.save are.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "io/parsing.hpp"

namespace hostlink::detail {

struct zip_member {
  std::string name;          ///< In whatever encoding the archive has.
  std::uint64_t offset = 0;  ///< Of its bytes in the archive.
  std::uint64_t stored_bytes = 0;
  std::uint64_t size = 0;  ///< What the archive says that it inflates to.
  std::uint32_t crc = 0;
  bool deflated = false;
};

/// The files of an archive in the order of their offsets, without folders and the files that macOS
/// adds. Each lies within the archive, clear of the others. Throws `malformed`.
std::vector<zip_member> list_zip(const file_bytes& archive);

/// Gives `take` a deflated member's bytes, in pieces of `tuning::inflated_piece_bytes` but for the
/// last. Throws `malformed` unless they have the size and checksum that the archive states.
void inflate_whole(const file_bytes& archive, const zip_member& member,
                   const std::function<void(std::string)>& take);

/// A member as a file of its own, for reading its header. Both arguments must outlive the result.
file_bytes start_of(const file_bytes& archive, const zip_member& member);

/// An array that lies `inner.offset` bytes into a member, as one of the archive.
listed_array placed_in(const zip_member& member, listed_array inner);

}  // namespace hostlink::detail
