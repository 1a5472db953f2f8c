#include "pipeline/runner.hpp"

#include <hostlink/device.hpp>
#include <hostlink/error.hpp>

#include <algorithm>
#include <utility>

#include "base/backoff.hpp"
#include "base/process.hpp"
#include "base/profiler_range.hpp"
#include "base/refuse.hpp"
#include "base/text.hpp"
#include "driver/device_wait.hpp"
#include "memory/device_frees.hpp"
#include "memory/in_flight.hpp"
#include "transfer/submit.hpp"
#include "transfer/transfer_state.hpp"

namespace hostlink::detail {
namespace {

constexpr std::array all_stages{stage::upload, stage::compute, stage::download};
constexpr std::size_t most_intervals = 100'000;

int checked_device(const pipeline_options& options) {
  const auto check = [](std::string_view name, std::size_t value, std::int64_t least) {
    const auto given = static_cast<std::int64_t>(value);  // A negative argument arrives huge.
    if (given >= least) return;
    refuse(text("{} is {}, but must be at least {}.", name, given, least));
  };
  check("device_budget", options.device_budget, 0);
  check("chunk_rows", options.chunk_rows.value_or(1), 1);
  check("halo", options.halo, 0);
  return driver::get().choose_device(options.device, options.stream);
}

tuner::problem problem_of(const workload& work, const pipeline_options& options) {
  const std::size_t most = work.rows_within(options.device_budget / tuning::chunks_in_ring);
  // Halos would swamp a chunk of one row, so a tight budget goes to fewer, larger chunks.
  const std::size_t most_rows =
      most > options.halo ? most : work.rows_within(options.device_budget);
  return {work.rows(), work.uploaded_row_bytes(), work.downloaded_row_bytes(), work.staged(),
          most_rows,   options.chunk_rows};
}

bool any_overlap(const std::vector<address_range>& a, const std::vector<address_range>& b) {
  return std::ranges::any_of(a, [&](address_range one) {
    return std::ranges::any_of(b, [&](address_range other) { return one.overlaps(other); });
  });
}

}  // namespace

pipeline_runner::stage_marks::stage_marks(int device)
    : start({.timing = true, .device = device}), end({.timing = true, .device = device}) {}

pipeline_runner::started_chunk::started_chunk(int device)
    : marks{stage_marks(device), stage_marks(device), stage_marks(device)} {}

pipeline_runner::pipeline_runner(pipeline_options options)
    : options_(std::move(options)),
      device_(checked_device(options_)),
      streams_(device_),
      origin_({.timing = true, .device = device_}) {}

void pipeline_runner::guarded(const std::function<void()>& call) {
  if (busy_) {
    refuse("The pipeline is already running. A body that needs one must use another.");
  }
  busy_ = true;
  try {
    driver::get().with_device(device_, call);
  } catch (...) {
    listener_.reset();
    drain();
    busy_ = false;
    throw;
  }
  listener_.reset();
  busy_ = false;
}

pipeline_report pipeline_runner::run(const pipeline::any_body& body,
                                     std::span<const operand> operands) {
  const workload work(operands, options_, device_);
  pipeline_report report;
  report.rows = work.rows();
  report.emulated = emulated();
  if (work.rows() == 0) return report;
  tuner sizes(problem_of(work, options_));
  guarded([&] {
    while (!in_flight_.empty()) retire_oldest();
    begin(work, sizes.most_rows(),
          std::min(tuning::chunks_in_ring, ceil_div(work.rows(), sizes.most_rows())));
    listener_.emplace(listener{sizes, report});
    enqueue_all(work, body, sizes);
    while (!in_flight_.empty()) retire_oldest();
  });
  report.device_bytes = ring_.bytes;
  return report;
}

transfer pipeline_runner::submit(const pipeline::any_body& body,
                                 std::span<const operand> operands) {
  if (std::ranges::any_of(operands, [](const operand& each) { return each.array.in_file(); })) {
    refuse("Reading a file can fail, so submit takes none. Use run.");
  }
  const workload work(operands, options_, device_);
  if (work.rows() == 0) return {};
  // Items overlap one another, so each is cut only as far as the budget demands.
  tuner::problem item = problem_of(work, options_);
  item.fixed_rows = item.fixed_rows.value_or(item.most_rows);
  tuner sizes(item);
  std::shared_ptr<transfer_state> end;
  guarded([&] {
    begin(work, sizes.most_rows(), tuning::chunks_in_ring);
    enqueue_all(work, body, sizes);
    in_flight_.back()->written = work.written_ranges();
    driver::get().wait_stream(streams_[stage::download], streams_[stage::compute]);
    end = mark_end(streams_[stage::download]);
  });
  track(end, streams_[stage::download], work.all_ranges());
  return transfer(end);
}

void pipeline_runner::begin(const workload& work, std::size_t most_rows, std::size_t chunks) {
  driver& gpu = driver::get();
  const bound_stream callers = gpu.bind(options_.stream, device_);
  if (gpu.capturing(callers)) {
    throw error(errc::capturing, "A pipeline cannot be captured into a CUDA graph.");
  }
  // Chunks that have begun are always drained, so Ctrl-C must get in before the first.
  if (check_scope::active()) wait_for_stream(callers);
  call_scope::note_begun();
  const std::size_t wanted = std::min(options_.device_budget, chunks * work.ring_bytes(most_rows));
  if (ring_.bytes < wanted) {
    while (!in_flight_.empty()) retire_oldest();
    ring_ = {};
    ring_ = {new_device_scratch(device_, wanted), wanted};
  }

  // An item may use what an earlier one is still writing.
  const std::vector<address_range> needed = work.early_ranges();
  const bool dependent = std::ranges::any_of(
      in_flight_, [&](const auto& earlier) { return any_overlap(earlier->written, needed); });
  const bound_stream upload = streams_[stage::upload];
  if (dependent) gpu.wait_stream(upload, streams_[stage::download]);
  gpu.wait_stream(upload, callers);
  origin_.record(upload.handle);
  gpu.wait_event(streams_[stage::compute], origin_.get());
}

void pipeline_runner::enqueue_all(const workload& work, const pipeline::any_body& body,
                                  tuner& sizes) {
  for (std::size_t offset = 0; offset < work.rows();) {
    // Waiting comes first, so that the size is chosen from the newest times.
    while (in_flight_.size() >= sizes.depth()) retire_oldest();
    const chunk rows = work.chunk_at(offset, sizes.next(work.rows() - offset));
    const address_range memory = make_room(work, rows.size);
    if (spare_.empty()) spare_.push_back(std::make_unique<started_chunk>(device_));
    started_chunk& next = *in_flight_.emplace_back(std::move(spare_.back()));
    spare_.pop_back();
    next.memory = memory;
    next.footprint = work.chunk_bytes(rows.size);
    next.rows = rows.size;
    enqueue(work, body, rows, next);
    offset += rows.size;
  }
}

address_range pipeline_runner::make_room(const workload& work, std::size_t rows) {
  // The ring bounds its own share, but not that of managed memory.
  std::size_t footprint = work.chunk_bytes(rows);
  for (const auto& each : in_flight_) footprint += each->footprint;
  for (; footprint > options_.device_budget && !in_flight_.empty(); retire_oldest()) {
    footprint -= in_flight_.front()->footprint;
  }
  const std::size_t bytes = work.ring_bytes(rows);
  const std::size_t after = in_flight_.empty() ? 0 : in_flight_.back()->memory.end;
  const std::size_t start = after + bytes <= ring_.bytes ? after : 0;
  const address_range wanted{start, start + bytes};
  const auto in_the_way = [&](const auto& each) { return each->memory.overlaps(wanted); };
  while (std::ranges::any_of(in_flight_, in_the_way)) retire_oldest();
  return wanted;
}

const event* pipeline_runner::enqueue_stage(stage which, started_chunk& into, const event* previous,
                                            const std::function<void(CUstream_st*)>& action) {
  constexpr std::array names{"hostlink upload", "hostlink compute", "hostlink download"};
  const profiler_range range(names.at(static_cast<std::size_t>(which)));
  const stream_ref stream = streams_[which].handle;
  if (previous != nullptr) stream.wait(*previous);
  into[which].start.record(stream);
  action(stream);
  into[which].end.record(stream);
  into[which].used = true;
  return &into[which].end;
}

void pipeline_runner::enqueue(const workload& work, const pipeline::any_body& body, chunk rows,
                              started_chunk& into) {
  const auto started = clock::now();
  const workload::chunk_parts parts = work.lay_out(rows, ring_.memory.get() + into.memory.begin);
  const auto copy_stage = [&](stage which, const workload::copies& list, const event* previous) {
    if (list.bytes == 0) return previous;
    return enqueue_stage(which, into, previous, [&](CUstream_st* stream) {
      for (const memory_range& each : list.migrated) {
        driver::get().prefetch(
            streams_[which], each,
            which == stage::upload ? location::device(device_) : location::host());
      }
      into.copies.push_back(start(make_batch(list.dst, list.src), stream));
    });
  };
  const event* uploaded = copy_stage(stage::upload, parts.uploads, nullptr);
  const event* computed = enqueue_stage(stage::compute, into, uploaded, [&](CUstream_st* stream) {
    // With no kernels there, the body does its work itself, and needs its inputs first.
    if (emulated()) stream_ref(stream).sync();
    rows.stream = stream;
    body(rows, parts.arguments);
  });
  copy_stage(stage::download, parts.downloads, computed);
  into.host_seconds = std::chrono::duration<double>(clock::now() - started).count();

  if (!listener_) return;
  pipeline_report& report = listener_->report;
  report.uploaded_bytes += parts.uploads.bytes;
  report.downloaded_bytes += parts.downloads.bytes;
  report.depth = std::max(report.depth, in_flight_.size());
}

void pipeline_runner::retire_oldest() {
  started_chunk& oldest = *in_flight_.front();
  for (const transfer& each : oldest.copies) each.wait();
  oldest[oldest[stage::download].used ? stage::download : stage::compute].end.sync();
  if (listener_) tell(*listener_, oldest);
  for (stage_marks& each : oldest.marks) each.used = false;
  oldest.copies.clear();
  oldest.written.clear();
  spare_.push_back(std::move(in_flight_.front()));
  in_flight_.pop_front();
}

void pipeline_runner::tell(listener& to, started_chunk& finished) {
  const auto seconds = [&](const event& from, const event& until) {
    return driver::get().elapsed_ms(device_, from.get(), until.get()) / 1e3;
  };
  pipeline_report& report = to.report;
  const std::array totals{&report.upload_seconds, &report.compute_seconds,
                          &report.download_seconds};
  tuner::chunk_times times{.host = finished.host_seconds};
  for (const stage which : all_stages) {
    const stage_marks& marks = finished[which];
    if (!marks.used) continue;
    const pipeline_report::interval interval{which, report.chunks, finished.rows,
                                             seconds(origin_, marks.start),
                                             seconds(marks.start, marks.end)};
    times.stages.at(static_cast<std::size_t>(which)) = interval.seconds;
    *totals.at(static_cast<std::size_t>(which)) += interval.seconds;
    report.seconds = interval.start + interval.seconds;
    if (report.timeline.size() < most_intervals) report.timeline.push_back(interval);
  }
  ++report.chunks;
  report.chunk_rows = std::max(report.chunk_rows, finished.rows);
  to.sizes.observe(finished.rows, times);
  to.finished_rows += finished.rows;
  if (options_.progress) options_.progress(to.finished_rows, report.rows);
}

void pipeline_runner::drain() noexcept {
  const check_scope none;
  for (const auto& each : in_flight_) {
    for (const transfer& copy : each->copies) process::clean_up([&] { copy.wait(); });
  }
  for (const bound_stream each : streams_) {
    process::clean_up([&] { driver::get().sync_stream(each); });
  }
  in_flight_.clear();
}

}  // namespace hostlink::detail
