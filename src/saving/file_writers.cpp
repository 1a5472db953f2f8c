#include "saving/file_writers.hpp"

#include <hostlink/error.hpp>

#include <algorithm>
#include <atomic>
#include <functional>
#include <list>
#include <mutex>
#include <numeric>
#include <optional>
#include <system_error>
#include <tuple>
#include <utility>
#include <vector>

#include "base/crc32.hpp"
#include "base/numa.hpp"
#include "base/settings.hpp"
#include "base/waiting.hpp"
#include "driver/driver.hpp"
#include "io/checksum_footer.hpp"
#include "saving/window_reader.hpp"
#include "transfer/progress_meter.hpp"

namespace hostlink::detail {
namespace {

/// A file whose windows are being written.
struct open_file {
  std::size_t index = 0;
  /// The size of the windows that no thread has taken yet.
  std::uint64_t left = 0;
  bool begun = false;
  std::size_t writers = 0;
  std::mutex opening{};
  std::unique_ptr<output_file> file = nullptr;
};

/// Hands out files for a window at a time, the one with the most left first, so that all end
/// together however many there are for each thread.
class file_turns {
 public:
  struct turn {
    open_file* of;
    std::uint64_t begin;
    std::uint64_t end;
  };

  file_turns(std::span<const file_plan> files, std::size_t threads)
      : files_(files), unopened_(files.size()), most_writers_(ceil_div(threads, files.size())) {
    std::iota(unopened_.begin(), unopened_.end(), 0);
    std::ranges::sort(unopened_, {}, [&](std::size_t index) { return files[index].size(); });
    while (open_.size() < threads * tuning::open_files_per_writer && !unopened_.empty()) {
      admit_next();
    }
  }

  std::optional<turn> take() {
    const std::lock_guard lock(mutex_);
    const auto need = [&](const open_file& each) {
      const bool takes_writer = each.writers < most_writers_ && (each.left > 0 || !each.begun);
      return std::tuple(takes_writer, most_writers_ - each.writers, each.left);
    };
    const auto best = std::ranges::max_element(open_, {}, need);
    if (stopped_ || best == open_.end() || !std::get<0>(need(*best))) return std::nullopt;
    const std::uint64_t begin = files_[best->index].size() - best->left;
    const std::uint64_t bytes = std::min<std::uint64_t>(best->left, tuning::write_window_bytes);
    best->left -= bytes;
    best->begun = true;
    ++best->writers;
    return turn{&*best, begin, begin + bytes};
  }

  /// Takes back a turn whose window is written. Returns the file if all of its windows now are.
  std::unique_ptr<output_file> give_back(const turn& done) {
    const std::lock_guard lock(mutex_);
    if (--done.of->writers > 0 || done.of->left > 0) return nullptr;
    std::unique_ptr<output_file> whole = std::move(done.of->file);
    open_.remove_if([&](const open_file& each) { return &each == done.of; });
    if (!unopened_.empty()) admit_next();
    return whole;
  }

  void stop() {
    const std::lock_guard lock(mutex_);
    stopped_ = true;
  }

 private:
  void admit_next() {
    open_file& added = open_.emplace_back();
    added.index = unopened_.back();
    added.left = files_[added.index].size();
    unopened_.pop_back();
  }

  std::span<const file_plan> files_;
  std::mutex mutex_;
  std::vector<std::size_t> unopened_;
  std::list<open_file> open_;
  std::size_t most_writers_;  // Of one file at a time.
  bool stopped_ = false;
};

/// Adds to each range's share of its checksum what the bytes at `begin` have of that range.
void add_shares(std::span<std::uint32_t> shares, std::span<const summed_range> ranges,
                std::uint64_t begin, std::span<const std::byte> bytes) {
  const std::uint64_t end = begin + bytes.size();
  for (const summed_range& each : overlapping(ranges, begin, end)) {
    const std::uint64_t from = std::max(begin, each.offset);
    const std::uint64_t to = std::min(end, each.end());
    shares[&each - ranges.data()] ^=
        crc32_share(bytes.subspan(from - begin, to - from), each.end() - to);
  }
}

/// Returns what the window adds to the checksums of the ranges.
std::vector<std::uint32_t> write_and_sum(output_file& file, std::span<const summed_range> ranges,
                                         std::uint64_t begin, std::span<const std::byte> window) {
  std::vector<std::uint32_t> shares(ranges.size());
  const output_file::piece_function sum = std::bind_front(add_shares, std::span(shares), ranges);
  file.write(begin, window, ranges.empty() ? nullptr : sum);
  return shares;
}

void write_window(const file_turns::turn& own, const file_plan& plan, window_reader& reader,
                  bool of_snapshot, std::span<summed_range> sums) {
  if (own.end == own.begin) return;
  output_file& file = *own.of->file;
  const std::span ranges = overlapping(plan.summed(), own.begin, own.end);
  const std::span window = reader.read(plan, own.begin, own.end, file.writes_directly());
  // Memory that another thread changes meanwhile must not make the file fail its checksum.
  const bool may_change = !of_snapshot && !reader.owns(window);
  std::vector<std::uint32_t> before(ranges.size());
  if (may_change) add_shares(before, ranges, own.begin, window);
  std::vector<std::uint32_t> shares = write_and_sum(file, ranges, own.begin, window);
  if (may_change && shares != before) {
    shares = write_and_sum(file, ranges, own.begin, reader.own_copy_of(window));
  }
  for (std::size_t at = 0; at < shares.size(); ++at) {
    std::atomic_ref(sums[&ranges[at] - plan.summed().data()].crc) ^= shares[at];
  }
}

}  // namespace

std::size_t writers_for(bool in_background) {
  const auto threads = static_cast<std::size_t>(settings::get().threads());
  return in_background ? ceil_div(threads, tuning::background_thread_share) : threads;
}

file_sums write_files(std::span<const file_plan> files, const file_opener& open, int device,
                      bool in_background, const progress_function& progress) {
  if (files.empty()) return {};
  std::size_t total = 0;
  file_sums sums;
  for (const file_plan& each : files) {
    total += each.size();
    sums.emplace_back(each.summed().begin(), each.summed().end());
  }
  const std::size_t windows = std::max(files.size(), ceil_div(total, tuning::write_window_bytes));
  const std::size_t threads = std::min(
      {writers_for(in_background), windows, std::max(files.size(), tuning::writers_of_one_file)});
  progress_meter meter(progress, total);
  std::atomic<std::size_t>& written = meter.begin_leg(total, total);
  file_turns turns(files, threads);
  // Finishing a lone file replaces the old one, so it waits until nothing can stop the call.
  std::unique_ptr<output_file> lone_file;
  const auto write = [&] {
    const check_scope none;  // An interrupted copy would go on reading the caller's arrays.
    try {
      window_reader reader(device);
      while (const std::optional<file_turns::turn> own = turns.take()) {
        const std::size_t index = own->of->index;
        if (const std::lock_guard lock(own->of->opening); !own->of->file)
          own->of->file = open(index);
        write_window(*own, files[index], reader, in_background, sums[index]);
        std::unique_ptr<output_file> whole = turns.give_back(*own);
        if (whole && files[index].has_footer()) {
          whole->append(files[index].size(), footer_bytes({whole->path().filename(), sums[index]}));
        }
        if (whole && files.size() == 1) {
          lone_file = std::move(whole);
        } else if (whole) {
          whole->finish();
        }
        written += own->end - own->begin;
      }
    } catch (...) {
      turns.stop();
      throw;
    }
  };
  std::list<background_task> writers;
  try {
    try {
      while (writers.size() < threads) {
        writers.emplace_back("hostlink-write", [&] {
          run_near(no_node, settings::get().threads());
          write();
        });
      }
    } catch (const std::system_error&) {
      if (writers.empty()) write();  // Under a limit on threads, fewer will do.
    }
    for (const background_task& each : writers) each.wait();
  } catch (...) {
    turns.stop();
    throw;
  }
  meter.finish();
  if (lone_file) lone_file->finish();
  return sums;
}

}  // namespace hostlink::detail
