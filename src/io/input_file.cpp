#include "io/input_file.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "base/text.hpp"
#include "base/tuning.hpp"
#include "memory/host_pages.hpp"

namespace hostlink::detail {
namespace {

std::atomic<std::size_t> kept_open{0};

/// Counts one more file among those that stay open, if there is room for it.
bool may_keep_open(bool regardless) {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  if (++kept_open <= limit.rlim_cur / tuning::kept_descriptor_share || regardless) return true;
  --kept_open;
  return false;
}

ssize_t read_some(const descriptor& file, std::uint64_t offset, std::span<std::byte> dst) {
  return uninterrupted(
      [&] { return pread(file.get(), dst.data(), dst.size(), static_cast<off_t>(offset)); });
}

}  // namespace

input_file::input_file(std::filesystem::path path, std::optional<bool> direct, bool may_grow)
    : path_(std::move(path)),
      buffered_(descriptor::of_regular_file(path_, O_RDONLY)),
      opened_(buffered_.status(path_)),
      always_direct_(direct.value_or(false)),
      may_grow_(may_grow),
      direct_works_(direct ? *direct : on_local_disk(buffered_)) {
  if (size() >= max_bytes) throw file_error(path_, "It is too large to read", EFBIG);
  if (may_keep_open(may_grow)) return;
  whole_path_ = absolute(path_);
  buffered_ = {};
  direct_works_ = false;
}

descriptor input_file::reopened() const {
  descriptor again(whole_path_, O_RDONLY | O_NONBLOCK | O_NOCTTY);
  if (!again && errno != ENOENT) throw io_error(path_, "Opening it again");
  if (again) {
    const struct stat now = again.status(path_);
    if (now.st_dev == opened_.st_dev && now.st_ino == opened_.st_ino) return again;
  }
  throw file_error(path_,
                   "It was replaced or removed after it was opened, and too many files were open "
                   "for it to stay so. Open it again, or raise ulimit -n.");
}

input_file::~input_file() {
  if (buffered_) --kept_open;
  if (map_ != nullptr) munmap(map_, size());
}

void input_file::prepare_direct() const {
  direct_ = descriptor(buffered_.alias(), O_RDONLY | O_DIRECT);
  if (direct_ && !always_direct_) {
    void* map = mmap(nullptr, size(), PROT_NONE, MAP_SHARED, buffered_.get(), 0);
    if (map != MAP_FAILED) map_ = static_cast<std::byte*>(map);
  }
  if (!direct_ || (!always_direct_ && map_ == nullptr)) direct_works_ = false;
}

bool input_file::reads_directly(std::uint64_t offset) const {
  if (!direct_works_.load() || size() < tuning::min_direct_bytes || offset >= size()) return false;
  std::call_once(prepared_, [this] { prepare_direct(); });
  if (!direct_works_.load()) return false;
  unsigned char cached = 0;
  return always_direct_ ||
         (mincore(map_ + (offset - (offset % page_bytes())), 1, &cached) == 0 && (cached & 1) == 0);
}

std::size_t input_file::read_directly(std::uint64_t offset, std::span<std::byte> dst) const {
  const bool aligned = (offset | address_of(dst.data())) % block_bytes == 0;
  if (!aligned || dst.size() < tuning::min_direct_bytes) return 0;
  // The last page, since the read-ahead of whatever came before may have cached the first ones.
  if (!reads_directly(std::min(offset + dst.size(), size()) - 1)) return 0;
  const ssize_t count =
      read_some(direct_, offset, dst.first(dst.size() / block_bytes * block_bytes));
  // Whatever the refusal, the buffered read that follows either works or says why not.
  if (count < 0) direct_works_ = false;
  return std::max<ssize_t>(count, 0);
}

void input_file::read(std::uint64_t offset, std::span<std::byte> dst) const {
  const std::size_t needed = std::min(dst.size(), size() - std::min(offset, size()));
  const descriptor passing = buffered_ ? descriptor() : reopened();
  const descriptor& file = buffered_ ? buffered_ : passing;
  for (std::size_t done = needed > 0 ? read_directly(offset, dst) : 0; done < needed;) {
    const ssize_t count = read_some(file, offset + done, dst.subspan(done, needed - done));
    if (count < 0) throw io_error(path_, "Reading it");
    if (count == 0) {
      throw file_error(path_, text("It shrank from {} bytes to {} while it was being read.", size(),
                                   file.status(path_).st_size));
    }
    done += count;
  }
  if (checks_) checks_->note(offset, dst.first(needed));
}

void input_file::expect(std::vector<summed_range> ranges) {
  if (!ranges.empty()) checks_ = std::make_unique<read_checks>(std::move(ranges));
}

void input_file::check_intact(std::uint64_t offset, std::uint64_t size) const {
  if (!checks_) return;
  const std::vector<summed_range> damaged = checks_->damaged_within(*this, offset, size);
  if (damaged.empty()) return;
  check_unchanged();
  throw file_error(path_, damage_text(damaged.front()));
}

file_bytes input_file::bytes() const {
  return {size(), [this](std::uint64_t offset, std::size_t count) {
            std::string bytes(count, '\0');
            read(offset, std::as_writable_bytes(std::span(bytes)));
            return bytes;
          }};
}

std::string input_file::contents(std::uint64_t limit) const {
  if (size() > limit)
    throw file_error(path_, text("It is over the limit of {} MB.", limit / 1'000'000));
  return bytes().read(0, size());
}

void input_file::check_unchanged() const {
  if (may_grow_) return;
  const struct stat now = buffered_ ? buffered_.status(path_) : reopened().status(path_);
  if (now.st_size < opened_.st_size) {
    throw file_error(
        path_, text("It shrank from {} bytes to {} after it was opened.", size(), now.st_size));
  }
  if (now.st_size != opened_.st_size || now.st_mtim.tv_sec != opened_.st_mtim.tv_sec ||
      now.st_mtim.tv_nsec != opened_.st_mtim.tv_nsec) {
    throw file_error(path_, "It was modified after it was opened. Open it again.");
  }
}

}  // namespace hostlink::detail
