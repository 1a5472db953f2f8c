#include "transfer/storage_leg.hpp"

#include <algorithm>
#include <atomic>
#include <future>
#include <map>
#include <memory>
#include <vector>

#include "base/settings.hpp"
#include "driver/device_wait.hpp"

namespace hostlink::detail {
namespace {

/// The files of one transfer, each opened once.
class storage_readers {
 public:
  explicit storage_readers(bool natively) : natively_(natively) {}

  /// Null if the lanes should read it.
  storage_reader* of(const segment& each) {
    const array_file& file = *each.from.file;
    const auto [known, is_new] = readers_.try_emplace({&file, each.to.device});
    try {
      if (is_new) {
        known->second =
            driver::get().open_storage(each.to.device, file.opened(), file.path(), natively_);
      }
    } catch (const error& failure) {
      if (!natively_ || failure.sticky()) throw;
    }
    return known->second.get();
  }

 private:
  bool natively_;
  std::map<std::pair<const array_file*, int>, std::unique_ptr<storage_reader>> readers_;
};

struct storage_piece {
  storage_reader* reader;
  const array_file* file;
  block_move block;
};

void read_piece(const storage_piece& piece) {
  const auto& [dst, src, bytes] = piece.block;
  for (std::size_t done = 0; done < bytes;) {
    const std::size_t count =
        piece.reader->read(dst + done, array_file::offset_of(src) + done, bytes - done);
    if (count == 0) throw file_error(piece.file->path(), "It shrank while it was being read.");
    done += count;
  }
}

/// These reads call CUDA, which no worker may, so they have threads of their own.
void read_pieces(const std::vector<storage_piece>& pieces, std::atomic<std::size_t>& done) {
  std::atomic<std::size_t> next{0};
  const auto take_pieces = [&] {
    try {
      for (std::size_t index = 0; (index = next++) < pieces.size();) {
        read_piece(pieces[index]);
        done += pieces[index].block.bytes;
        check_scope::run_if_due();
      }
    } catch (...) {
      next = pieces.size();
      throw;
    }
  };
  const std::size_t threads = std::min({pieces.size(), tuning::storage_threads,
                                        static_cast<std::size_t>(settings::get().threads())});
  std::vector<std::future<void>> helpers;  // Each waits when it is destroyed.
  while (helpers.size() + 1 < threads) {
    helpers.push_back(std::async(std::launch::async | std::launch::deferred, take_pieces));
  }
  take_pieces();
  for (auto& each : helpers) each.get();
}

}  // namespace

segment_list read_from_storage(const segment_list& segments, bound_stream stream, bool natively,
                               std::atomic<std::size_t>& done) {
  storage_readers readers(natively);
  std::vector<storage_piece> pieces;
  segment_list refused;
  for (const segment& each : segments) {
    storage_reader* reader = readers.of(each);
    if (reader == nullptr) refused.push_back(each);
    for (std::size_t at = 0; reader != nullptr && at < each.bytes;
         at += tuning::storage_piece_bytes) {
      const std::size_t bytes = std::min(tuning::storage_piece_bytes, each.bytes - at);
      pieces.push_back({reader, each.from.file, {each.dst + at, each.src + at, bytes}});
    }
  }
  if (!pieces.empty()) wait_for_stream(stream);
  read_pieces(pieces, done);
  return refused;
}

}  // namespace hostlink::detail
