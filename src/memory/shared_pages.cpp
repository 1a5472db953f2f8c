#include "memory/shared_pages.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <filesystem>
#include <random>
#include <vector>

#include "base/bytes.hpp"
#include "base/machine.hpp"
#include "base/parse.hpp"
#include "base/refuse.hpp"
#include "base/text.hpp"
#include "base/tuning.hpp"
#include "memory/host_pages.hpp"

namespace hostlink::detail {
namespace {

constexpr std::string_view handle_tag = "hostlink-shared";
// From Linux 4.16, which the C library's headers may predate.
constexpr unsigned two_mib_pages = 21U << 26;

/// A handle is tag:bytes:token:process:descriptor. The first three are the memfd's name.
struct parsed_handle {
  std::string name;
  std::size_t bytes;
  long long process;
  long long number;
};

parsed_handle parse_handle(std::string_view given) {
  const std::vector fields = split(trimmed(given), ':');
  if (fields.size() == 5 && fields[0] == handle_tag) {
    const auto bytes = parse_integer(fields[1]).value_or(0);
    const auto process = parse_integer(fields[3]).value_or(0);
    const auto number = parse_integer(fields[4]).value_or(-1);
    if (bytes > 0 && process > 0 && number >= 0) {
      return {text("{}:{}:{}", handle_tag, bytes, fields[2]), static_cast<std::size_t>(bytes),
              process, number};
    }
  }
  refuse(text("{} is not a handle that hostlink's share made.", excerpt(given)));
}

std::string new_name(std::size_t bytes) {
  std::random_device random;
  return text("{}:{}:{:08x}{:08x}", handle_tag, bytes, random(), random());
}

}  // namespace

shared_pages::shared_pages(std::size_t bytes, int node) : name_(new_name(bytes)), size_(bytes) {
  // Shared memory that does not fit ends the process when it is touched.
  if (bytes > memory_budget()) {
    throw error(errc::out_of_pinned_memory, text("{} of shared memory is more than the host's {}.",
                                                 size_text(bytes), size_text(memory_budget())));
  }
  // Huge pages from the system's reserve, if it has one, and otherwise transparent ones.
  const bool huge = bytes >= huge_page_bytes;
  if (!(huge && create(MFD_HUGETLB | two_mib_pages, huge_page_bytes)) && !create(0, page_bytes())) {
    throw io_error("memfd", text("Making {} of shared memory", size_text(bytes)));
  }
  populate_shared(map_, node);
}

shared_pages::shared_pages(std::string_view handle) {
  const parsed_handle parsed = parse_handle(handle);
  name_ = parsed.name;
  size_ = parsed.bytes;
  // The number may be another file's by now, so nothing is opened for use before it is recognised.
  const std::string path = text("/proc/{}/fd/{}", parsed.process, parsed.number);
  const descriptor found(path, O_PATH);
  if (!found && errno != ENOENT) {
    throw io_error(path, "Opening the shared buffer, which must be the same user's,");
  }
  std::error_code unreadable;
  if (!found || std::filesystem::read_symlink(found.alias(), unreadable) !=
                    text("/memfd:{} (deleted)", name_)) {
    throw file_error(path,
                     text("Process {} no longer has this shared buffer, or is in another "
                          "container. Keep the buffer until the others have opened it",
                          parsed.process),
                     ENOENT);
  }
  file_ = descriptor(found.alias(), O_RDWR);
  if (!file_ || !map(file_.status(path).st_size)) throw io_error(path, "Mapping the shared buffer");
}

shared_pages::~shared_pages() { munmap(map_.data(), map_.size()); }

bool shared_pages::create(unsigned flags, std::size_t granule) {
  file_ = descriptor::adopt(memfd_create(name_.c_str(), MFD_CLOEXEC | MFD_ALLOW_SEALING | flags));
  const std::size_t length = round_up(size_, granule);
  // Sealed, so that no process can take pages from under another.
  return file_ && ftruncate(file_.get(), static_cast<off_t>(length)) == 0 &&
         fcntl(file_.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0 &&
         map(length);
}

bool shared_pages::map(std::size_t length) {
  std::byte* start = length >= size_ ? map_aligned(length, file_.get()) : nullptr;
  if (start == nullptr) return false;
  madvise(start, length, MADV_HUGEPAGE);
  map_ = {start, length};
  return true;
}

std::string shared_pages::handle() const { return text("{}:{}:{}", name_, getpid(), file_.get()); }

}  // namespace hostlink::detail
