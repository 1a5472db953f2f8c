#include "io/zip.hpp"

#include <minizip/unzip.h>

#include <algorithm>
#include <memory>
#include <unordered_set>

#include "io/minizip_input.hpp"

namespace hostlink::detail {
namespace {

constexpr std::uint64_t local_header_bytes = 30;
constexpr std::uint64_t central_header_bytes = 46;
/// Deflate needs two bits at least for each 258 bytes.
constexpr std::uint64_t most_inflation = 1032;

/// The values of a directory entry's zip64 field: those of its size, its stored size and its offset
/// that do not fit 32 bits. minizip 1.1, which Debian 12 and Ubuntu 22.04 have, leaves them unread.
std::vector<std::uint64_t> wide_values(std::string_view extra) {
  std::vector<std::uint64_t> values;
  while (extra.size() >= 4) {
    std::string_view field = extra.substr(4, from_little_endian(extra.substr(2, 2)));
    const bool is_zip64 = from_little_endian(extra.substr(0, 2)) == 1;
    extra.remove_prefix(4 + field.size());
    for (; is_zip64 && field.size() >= 8; field.remove_prefix(8)) {
      values.push_back(from_little_endian(field.substr(0, 8)));
    }
  }
  return values;
}

/// Walks an archive's directory.
class zip_directory {
 public:
  explicit zip_directory(const file_bytes& archive) : archive_(archive), input_(archive) {
    zlib_filefunc64_def functions = input_.functions();
    zip_.reset(unzOpen2_64("", &functions));
    input_.rethrow();
    if (!zip_) {
      throw malformed(
          "It is a zip archive that is truncated or damaged: it ends with no directory.");
    }
    unz_global_info64 whole{};
    require(unzGetGlobalInfo64(zip_.get(), &whole));
    count_ = whole.number_entry;
    if (count_ > 0) require(unzGoToFirstFile(zip_.get()));
    begin_ = end_ = count_ > 0 ? unzGetOffset64(zip_.get()) : 0;
  }

  /// Where the members must end.
  [[nodiscard]] std::uint64_t begin() const { return begin_; }

  std::vector<zip_member> members() {
    std::vector<zip_member> found;
    while (found.size() < count_) {
      if (!found.empty()) require(unzGoToNextFile(zip_.get()));
      found.push_back(current());
    }
    // A count that is too low would hide members.
    const std::string next =
        end_ <= archive_.size && archive_.size - end_ >= 4 ? archive_.read(end_, 4) : "";
    require(next == "PK\5\6" || next == "PK\6\6" ? UNZ_OK : UNZ_BADZIPFILE);
    return found;
  }

 private:
  void require(int status) const {
    input_.rethrow();
    if (status != UNZ_OK) throw malformed("The directory of this zip archive is damaged.");
  }

  zip_member current() {
    unz_file_info64 info{};
    require(unzGetCurrentFileInfo64(zip_.get(), &info, nullptr, 0, nullptr, 0, nullptr, 0));
    std::string name(info.size_filename, '\0');
    std::string extra(info.size_file_extra, '\0');
    require(unzGetCurrentFileInfo64(zip_.get(), &info, name.data(), name.size(), extra.data(),
                                    extra.size(), nullptr, 0));
    const std::vector<std::uint64_t> wide = wide_values(extra);
    auto next = wide.begin();
    for (ZPOS64_T* size : {&info.uncompressed_size, &info.compressed_size}) {
      if (*size == zip_overflow && next != wide.end()) *size = *next++;
    }
    input_.redirect_overflow(wide.empty() ? zip_overflow : wide.back());
    end_ = unzGetOffset64(zip_.get()) + central_header_bytes + info.size_filename +
           info.size_file_extra + info.size_file_comment;
    if ((info.flag & 1) != 0) throw malformed("Its member {} is encrypted.", excerpt(name));
    if (info.compression_method != 0 && info.compression_method != Z_DEFLATED) {
      throw malformed("Its member {} is compressed by method {}, and hostlink reads only deflate.",
                      excerpt(name), info.compression_method);
    }
    const int opened = unzOpenCurrentFile2(zip_.get(), nullptr, nullptr, 1);
    input_.rethrow();
    if (opened != UNZ_OK) {
      throw malformed("The header of its member {} is damaged, or disagrees with the directory.",
                      excerpt(name));
    }
    const std::uint64_t offset = unzGetCurrentFileZStreamPos64(zip_.get()) + input_.redirected_by();
    unzCloseCurrentFile(zip_.get());
    return {std::move(name),
            offset,
            info.compressed_size,
            info.uncompressed_size,
            static_cast<std::uint32_t>(info.crc),
            info.compression_method == Z_DEFLATED};
  }

  const file_bytes& archive_;
  minizip_input input_;
  std::unique_ptr<void, int (*)(unzFile)> zip_{nullptr, unzClose};
  std::uint64_t count_ = 0;
  std::uint64_t begin_ = 0;
  std::uint64_t end_ = 0;  // Of the entries that have been read.
};

void check_member(const zip_member& member, std::uint64_t limit) {
  if (member.offset > limit || member.stored_bytes > limit - member.offset) {
    throw malformed("Its member {} is said to take {} bytes, which run past the last member's end.",
                    excerpt(member.name), member.stored_bytes);
  }
  if (member.deflated ? member.size / most_inflation > member.stored_bytes
                      : member.size != member.stored_bytes) {
    throw malformed("Its member {} is said to hold {} bytes, which its {} cannot.",
                    excerpt(member.name), member.size, member.stored_bytes);
  }
}

}  // namespace

std::vector<zip_member> list_zip(const file_bytes& archive) {
  // minizip takes a directory's end at byte 0 for none.
  constexpr std::size_t end_bytes = 22;
  const std::string empty = "PK\5\6" + std::string(end_bytes - 4, '\0');
  if (archive.size == end_bytes && archive.read(0, end_bytes) == empty) return {};
  zip_directory directory(archive);
  std::vector<zip_member> members = directory.members();
  std::ranges::sort(members, {}, &zip_member::offset);
  std::unordered_set<std::string_view> names;
  const zip_member* last = nullptr;
  for (const zip_member& each : members) {
    check_member(each, std::min(directory.begin(), archive.size));
    if (last != nullptr &&
        last->offset + last->stored_bytes + local_header_bytes + each.name.size() > each.offset) {
      throw malformed("Its members {} and {} overlap.", excerpt(last->name), excerpt(each.name));
    }
    if (!names.insert(each.name).second) {
      throw malformed("It has the member {} twice.", excerpt(each.name));
    }
    last = &each;
  }
  std::erase_if(members, [](const zip_member& each) {
    return each.name.ends_with('/') || each.name.starts_with("__MACOSX/");
  });
  return members;
}

listed_array placed_in(const zip_member& member, listed_array inner) {
  if (member.deflated) {
    inner.inflated_from = std::make_shared<zip_member>(member);
  } else {
    inner.offset += member.offset;
  }
  return inner;
}

}  // namespace hostlink::detail
