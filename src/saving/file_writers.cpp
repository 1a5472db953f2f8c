#include "saving/file_writers.hpp"

#include <hostlink/error.hpp>

#include <algorithm>
#include <atomic>
#include <list>
#include <map>
#include <mutex>
#include <numeric>
#include <optional>
#include <set>
#include <system_error>
#include <utility>
#include <vector>

#include "base/numa.hpp"
#include "base/settings.hpp"
#include "base/waiting.hpp"
#include "driver/device_wait.hpp"
#include "saving/window_reader.hpp"
#include "transfer/progress_meter.hpp"

namespace hostlink::detail {
namespace {

/// Hands out files for a window at a time, the one with the most left first, so that all end
/// together however many there are for each thread.
class file_turns {
 public:
  struct turn {
    std::size_t index;
    std::unique_ptr<output_file> file = nullptr;
    std::uint64_t written = 0;
  };

  file_turns(std::span<const file_plan> files, std::size_t most_open)
      : files_(files), unopened_(files.size()) {
    std::iota(unopened_.begin(), unopened_.end(), 0);
    std::ranges::sort(unopened_, {}, [&](std::size_t index) { return files[index].size(); });
    while (waiting_.size() < most_open && !unopened_.empty()) admit_next();
  }

  /// Takes back a thread's turn, whose file is null if it is finished, and gives it the next.
  std::optional<turn> next(std::optional<turn> last) {
    const std::lock_guard lock(mutex_);
    if (last && last->file) {
      waiting_.emplace(files_[last->index].size() - last->written, std::move(*last));
    } else if (last && !unopened_.empty()) {
      admit_next();
    }
    if (stopped_ || waiting_.empty()) return std::nullopt;
    return std::move(waiting_.extract(std::prev(waiting_.end())).mapped());
  }

  void stop() {
    const std::lock_guard lock(mutex_);
    stopped_ = true;
  }

 private:
  void admit_next() {
    waiting_.emplace(files_[unopened_.back()].size(), turn{unopened_.back()});
    unopened_.pop_back();
  }

  std::span<const file_plan> files_;
  std::mutex mutex_;
  std::vector<std::size_t> unopened_;
  std::multimap<std::uint64_t, turn> waiting_;  // By the bytes that are left.
  bool stopped_ = false;
};

/// Returns the bytes that it wrote.
std::size_t take_turn(file_turns::turn& own, const file_plan& plan, const file_opener& open,
                      window_reader& reader) {
  if (!own.file) own.file = open(own.index);
  const std::uint64_t begin = own.written;
  own.written = std::min(plan.size(), begin + tuning::write_window_bytes);
  if (own.written > begin) {
    own.file->write_window(begin,
                           reader.read(plan, begin, own.written, own.file->writes_directly()));
  }
  if (own.written == plan.size()) std::exchange(own.file, nullptr)->finish();
  return own.written - begin;
}

}  // namespace

std::size_t writers_for(bool in_background) {
  const auto threads = static_cast<std::size_t>(settings::get().threads());
  return in_background ? ceil_div(threads, tuning::background_thread_share) : threads;
}

void write_files(std::span<const file_plan> files, const file_opener& open, int device,
                 std::size_t threads, const progress_function& progress) {
  threads = std::min(threads, files.size());
  std::size_t total = 0;
  for (const file_plan& each : files) total += each.size();
  progress_meter meter(progress, total);
  std::atomic<std::size_t>& written = meter.begin_leg(total, total);
  file_turns turns(files, threads * tuning::open_files_per_writer);
  const auto write = [&] {
    const check_scope none;  // An interrupted copy would go on reading the caller's arrays.
    try {
      window_reader reader(device);
      for (std::optional<file_turns::turn> own; (own = turns.next(std::move(own)));) {
        written += take_turn(*own, files[own->index], open, reader);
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
}

bound_stream stream_to_save_in(std::span<const file_plan> files, stream_ref stream) {
  const auto first_device = [&] {
    for (const file_plan& file : files) {
      for (const file_part& each : file.parts()) {
        if (!each.where.on_host()) return stream.on(each.where.device);
      }
    }
    return stream;
  };
  const bound_stream order = driver::get().bind(first_device());
  if (!driver::get().capturing(order)) return order;
  throw error(errc::capturing, "A save cannot be part of a graph, and its stream is capturing.");
}

void wait_for_writers_of(std::span<const file_plan> files, bound_stream stream) {
  std::set devices{stream.device};
  for (const file_plan& file : files) {
    for (const file_part& each : file.parts()) {
      // Each device has a default stream of its own.
      if (!each.where.on_host() && is_default_stream(stream.handle)) {
        devices.insert(each.where.device);
      }
    }
  }
  for (const int device : devices) wait_for_stream({device, stream.handle});
}

}  // namespace hostlink::detail
