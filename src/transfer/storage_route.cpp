#include "transfer/storage_route.hpp"

#include <algorithm>
#include <atomic>
#include <future>
#include <map>
#include <memory>
#include <vector>

#include "base/settings.hpp"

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
void read_pieces(const std::vector<storage_piece>& pieces, progress_meter& meter) {
  std::atomic<std::size_t> next{0};
  std::atomic<std::size_t> done{0};
  const auto take_pieces = [&](bool reporting) {
    try {
      for (std::size_t index = 0; (index = next++) < pieces.size();) {
        read_piece(pieces[index]);
        done += pieces[index].block.bytes;
        if (reporting) meter.note(done);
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
    helpers.push_back(std::async(std::launch::async | std::launch::deferred, take_pieces, false));
  }
  take_pieces(true);
  for (auto& each : helpers) each.get();
}

}  // namespace

void read_from_storage(segment_list& segments, bound_stream stream, progress_meter& meter) {
  const storage_mode mode = settings::get().gpudirect_storage();
  storage_readers readers(mode == storage_mode::automatic);
  std::vector<storage_piece> pieces;
  segment_list rest;
  std::size_t total = 0;
  for (const segment& each : segments) {
    const bool wanted =
        !each.layout && each.to.kind == memory_kind::device &&
        wants_storage_route(mode, driver::get().traits(each.to.device), each.bytes) &&
        (mode == storage_mode::on ||
         each.from.file->reads_directly(array_file::offset_of(each.src) + (each.bytes / 2)));
    storage_reader* reader = wanted ? readers.of(each) : nullptr;
    if (reader == nullptr) {
      rest.push_back(each);
      continue;
    }
    total += each.bytes;
    for (std::size_t at = 0; at < each.bytes; at += tuning::storage_piece_bytes) {
      const std::size_t bytes = std::min(tuning::storage_piece_bytes, each.bytes - at);
      pieces.push_back({reader, each.from.file, {each.dst + at, each.src + at, bytes}});
    }
  }
  if (pieces.empty()) return;
  driver::get().drain(stream);
  read_pieces(pieces, meter);
  const array_file* checked = nullptr;
  for (const storage_piece& each : pieces) {
    if (std::exchange(checked, each.file) != each.file) checked->check_unchanged();
  }
  meter.finish_part(total);
  segments = std::move(rest);
}

}  // namespace hostlink::detail
