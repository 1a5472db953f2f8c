#include "io/zip.hpp"

#include <minizip/unzip.h>

#include <algorithm>
#include <array>
#include <exception>
#include <memory>
#include <unordered_set>

namespace hostlink::detail {
namespace {

constexpr std::uint64_t local_header_bytes = 30;
constexpr std::uint64_t central_header_bytes = 46;
/// Deflate needs two bits at least for each 258 bytes.
constexpr std::uint64_t most_inflation = 1032;

/// The archive as minizip reads it: a byte at a time, from the directory and a header in turn.
class minizip_input {
 public:
  explicit minizip_input(const file_bytes& file) : file_(file) {}

  zlib_filefunc64_def functions() {
    zlib_filefunc64_def table{};
    table.opaque = this;
    table.zopen64_file = [](void* self, const void*, int) { return self; };
    table.zread_file = [](void* self, void*, void* to, uLong count) -> uLong {
      return static_cast<minizip_input*>(self)->read(static_cast<char*>(to), count);
    };
    table.ztell64_file = [](void* self, void*) -> ZPOS64_T {
      return static_cast<minizip_input*>(self)->position_;
    };
    table.zseek64_file = [](void* self, void*, ZPOS64_T offset, int origin) -> long {
      static_cast<minizip_input*>(self)->seek(offset, origin);
      return 0;
    };
    table.zclose_file = [](void*, void*) { return 0; };
    table.zerror_file = [](void*, void*) { return 1; };  // Asked only after a short read.
    return table;
  }

  /// Throws what a read threw, which could not pass through minizip.
  void rethrow() const {
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  struct window {
    std::uint64_t offset = 0;
    std::string bytes;
  };

  void seek(std::uint64_t offset, int origin) {
    if (origin == ZLIB_FILEFUNC_SEEK_SET) position_ = 0;
    if (origin == ZLIB_FILEFUNC_SEEK_END) position_ = file_.size;
    position_ += offset;
  }

  std::string_view next_bytes() {
    constexpr std::uint64_t window_bytes = 4096;
    const auto holds = [&](const window& each) {
      return position_ >= each.offset && position_ - each.offset < each.bytes.size();
    };
    if (!holds(windows_[0])) std::swap(windows_[0], windows_[1]);
    if (!holds(windows_[0])) {
      windows_[0] = {position_,
                     file_.read(position_, std::min(window_bytes, file_.size - position_))};
    }
    return std::string_view(windows_[0].bytes).substr(position_ - windows_[0].offset);
  }

  std::size_t read(char* to, std::size_t count) noexcept {
    std::size_t done = 0;
    try {
      while (done < count && position_ < file_.size) {
        const std::size_t copied = next_bytes().copy(to + done, count - done);
        done += copied;
        position_ += copied;
      }
    } catch (...) {
      failure_ = std::current_exception();
    }
    return done;
  }

  const file_bytes& file_;
  std::uint64_t position_ = 0;
  std::array<window, 2> windows_;  // The one that was used last is first.
  std::exception_ptr failure_;
};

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
    require(unzGetCurrentFileInfo64(zip_.get(), &info, name.data(), name.size(), nullptr, 0,
                                    nullptr, 0));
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
    const std::uint64_t offset = unzGetCurrentFileZStreamPos64(zip_.get());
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

stored_array placed_in(const zip_member& member, stored_array inner) {
  if (member.deflated) {
    inner.inflated_from = std::make_shared<zip_member>(member);
  } else {
    inner.offset += member.offset;
  }
  return inner;
}

}  // namespace hostlink::detail
