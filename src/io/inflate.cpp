#include <zlib.h>

#include <algorithm>
#include <new>

#include "base/tuning.hpp"
#include "io/zip.hpp"

namespace hostlink::detail {
namespace {

/// Reads a deflated member from its start.
class inflater {
 public:
  inflater(const file_bytes& archive, const zip_member& member)
      : archive_(archive), member_(member) {
    if (inflateInit2(&stream_, -MAX_WBITS) != Z_OK) throw std::bad_alloc();
  }
  inflater(const inflater&) = delete;
  inflater& operator=(const inflater&) = delete;
  ~inflater() { inflateEnd(&stream_); }

  /// The next `count` bytes, or one piece if that is less. Throws if the member ends first.
  std::string piece(std::uint64_t count) {
    count = std::min<std::uint64_t>(count, tuning::inflated_piece_bytes);
    std::string bytes = up_to(count);
    if (bytes.size() == count) return bytes;
    throw malformed("Its member {} inflates to {} bytes, and not to the {} that it states.",
                    excerpt(member_.name), stream_.total_out, member_.size);
  }

  void expect_end() {
    if (!up_to(1).empty()) {
      throw malformed("Its member {} inflates past the {} bytes that it states.",
                      excerpt(member_.name), member_.size);
    }
  }

 private:
  std::string up_to(std::size_t count) {
    std::string bytes(count, '\0');
    stream_.next_out = reinterpret_cast<Bytef*>(bytes.data());
    stream_.avail_out = static_cast<uInt>(count);
    while (stream_.avail_out > 0 && !ended_) {
      if (stream_.avail_in == 0) refill();
      const int status = inflate(&stream_, Z_NO_FLUSH);
      if (status == Z_MEM_ERROR) throw std::bad_alloc();
      ended_ = status == Z_STREAM_END;
      if (!ended_ && status != Z_OK) {
        throw malformed("Its member {} is damaged: {}.", excerpt(member_.name),
                        stream_.msg != nullptr ? stream_.msg : "it is cut short");
      }
    }
    bytes.resize(count - stream_.avail_out);
    return bytes;
  }

  /// Reads more each time, since a header needs little.
  void refill() {
    const std::uint64_t wanted =
        std::clamp<std::uint64_t>(stream_.total_in, 4096, tuning::file_scratch_bytes);
    input_ =
        archive_.read(member_.offset + stream_.total_in,
                      std::min<std::uint64_t>(wanted, member_.stored_bytes - stream_.total_in));
    stream_.next_in = reinterpret_cast<Bytef*>(input_.data());
    stream_.avail_in = static_cast<uInt>(input_.size());
  }

  const file_bytes& archive_;
  const zip_member& member_;
  z_stream stream_{};
  std::string input_;
  bool ended_ = false;
};

}  // namespace

void inflate_whole(const file_bytes& archive, const zip_member& member,
                   const std::function<void(std::string)>& take) {
  inflater stream(archive, member);
  uLong crc = 0;
  for (std::uint64_t done = 0; done < member.size;) {
    std::string piece = stream.piece(member.size - done);
    crc = crc32_z(crc, reinterpret_cast<const Bytef*>(piece.data()), piece.size());
    done += piece.size();
    take(std::move(piece));
  }
  stream.expect_end();
  if (crc != member.crc) {
    throw malformed("Its member {} is damaged: the checksum is wrong.", excerpt(member.name));
  }
}

file_bytes start_of(const file_bytes& archive, const zip_member& member) {
  const auto read = [&archive, &member](std::uint64_t offset, std::size_t count) {
    if (!member.deflated) return archive.read(member.offset + offset, count);
    inflater stream(archive, member);
    std::string bytes;
    while (bytes.size() < offset + count) bytes += stream.piece(offset + count - bytes.size());
    return bytes.substr(offset);
  };
  return {member.size, read, archive.void_type};
}

}  // namespace hostlink::detail
