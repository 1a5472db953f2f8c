#include "row_cache/row_caching.hpp"

#include <hostlink/error.hpp>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <utility>

#include "base/process.hpp"
#include "base/refuse.hpp"
#include "base/text.hpp"
#include "driver/device_wait.hpp"
#include "memory/array_memory.hpp"
#include "memory/device_frees.hpp"
#include "memory/untracked.hpp"
#include "row_cache/host_fetch.hpp"
#include "store/streams.hpp"
#include "transfer/transfer_state.hpp"

namespace hostlink::detail {
namespace {

std::vector<row_source> row_sources_of(const std::vector<cached_array>& arrays) {
  std::vector<row_source> sources;
  sources.reserve(arrays.size());
  for (const cached_array& each : arrays) sources.emplace_back(each, sources.size());
  return sources;
}

void check_on_device(const array_ref& array, std::string_view name, bound_stream stream) {
  if (array.size() == 0) return;
  if (array.in_file() || !kernels_reach(classify(array, name), stream) || !array.is_row_major() ||
      array.byte_order() != std::endian::native ||
      address_of(array.data()) % size_of(array.type()) != 0) {
    refuse(text("The {} must be on device {}, row-major with no gaps, and aligned.", name,
                stream.device));
  }
}

void take_indices(codec::row_work& work, const array_ref& indices, bound_stream stream) {
  if (indices.type() != dtype::int32 && indices.type() != dtype::int64) {
    refuse(text("The indices must be int32 or int64, not {}.", to_string(indices.type())));
  }
  check_on_device(indices, "indices", stream);
  work.indices = indices.data();
  work.index_bytes = static_cast<std::uint32_t>(size_of(indices.type()));
}

/// Empty for a stream that is not capturing.
std::optional<std::uint64_t> capture_of(bound_stream stream) {
  driver& gpu = driver::get();
  return gpu.capturing(stream) ? std::optional(gpu.capture_id(stream)) : std::nullopt;
}

/// Returns how many rows `into` has room for.
std::size_t check_destination(const array_ref& into, const row_source& source,
                              bound_stream stream) {
  check_on_device(into, "destination", stream);
  const dtype type = source.stored().form().type();
  if (into.read_only() && into.size() > 0) refuse("The destination is read-only.");
  if (into.type() != type || into.size_bytes() % source.row_bytes() != 0) {
    refuse(text("The destination must hold whole rows of {} {} elements, and has {} of {}.",
                source.row_bytes() / size_of(type), to_string(type), into.size(),
                to_string(into.type())));
  }
  return into.size_bytes() / source.row_bytes();
}

/// Gives `action` each batch of the work's requests.
void for_each_batch(codec::row_work work, std::size_t requests, const auto& action) {
  for (; requests > 0; requests -= work.requests) {
    work.requests = static_cast<std::uint32_t>(std::min(requests, tuning::row_batch_requests));
    action(work);
    if (!work.keeps_places) work.into += work.requests * work.row_bytes;
    work.first_row += work.requests;
    if (work.indices == nullptr) continue;
    work.indices = static_cast<const std::byte*>(work.indices) +
                   (std::size_t{work.requests} * work.index_bytes);
  }
}

std::size_t blocks_for(const codec::row_work& work) {
  if (work.most_prefetched > 0) return tuning::row_prefetch_blocks;
  const std::size_t parts =
      std::max(codec::parts_of_row(work, true), codec::parts_of_row(work, false));
  return std::min(parts * work.requests,
                  work.is_counted ? tuning::row_blocks : tuning::row_blocks_ahead);
}

void by_kernels(const codec::row_work& work, std::size_t requests, bound_stream stream) {
  for_each_batch(work, requests, [&](const codec::row_work& batch) {
    driver::get().plan_rows(stream, batch);
    driver::get().fetch_rows(stream, batch, blocks_for(batch));
  });
}

}  // namespace

/// One launch of a graph, which has the cache to itself.
class row_caching::launch {
 public:
  launch(std::shared_ptr<row_caching> of, bound_stream stream)
      : of_(std::move(of)), stream_(stream) {}
  launch(const launch&) = delete;
  launch& operator=(const launch&) = delete;
  ~launch() {
    process::clean_up([&] {
      const uninterrupted_lock lock(of_->mutex_);
      of_->launcher_ = {};
      of_->note_last_use(stream_);
    });
  }

 private:
  std::shared_ptr<row_caching> of_;
  bound_stream stream_;
};

row_caching::row_caching(const std::vector<cached_array>& arrays, const row_cache_options& options)
    : own_({.device = driver::get().choose_device(options.device, options.stream)}),
      aside_({.device = own_.device()}),
      has_kernels_(driver::get().may_launch(own_.device())),
      sources_(row_sources_of(arrays)),
      layout_(sources_, has_kernels_ ? options.capacity : 0),
      states_(sources_.size()),
      host_uses_(layout_.pools.size()),
      last_use_(own_.device()),
      last_captured_(own_.device()) {}

std::shared_ptr<row_caching> row_caching::make(const std::vector<cached_array>& arrays,
                                               const row_cache_options& options) {
  const auto drop = [](row_caching* state) {
    process::clean_up([&] {
      const check_scope no_checks;
      state->wind_down();
      delete state;
    });
  };
  std::shared_ptr<row_caching> made(new row_caching(arrays, options), drop);
  made->prepare(options);
  return made;
}

row_caching& row_caching::of(const row_cache& cache) {
  if (!cache.state_) refuse("The row cache was moved from.");
  return *cache.state_;
}

void row_caching::prepare(const row_cache_options& options) {
  driver& gpu = driver::get();
  gpu.record(own(), last_use_.get());
  const bound_stream first = checked_stream(options.stream);
  if (gpu.capturing(first)) {
    throw error(errc::capturing,
                "A row cache cannot be made in a stream that is capturing a graph.");
  }
  if (const auto bytes = static_cast<std::int64_t>(layout_.slot_bytes())) {
    const array_ref form(static_cast<const void*>(nullptr), dtype::uint8, {bytes});
    slots_ = new_device_arrays({&form, 1}, own_.device(), options.allocator).front().memory();
  }
  const std::vector<std::byte> zeros(layout_.table_bytes());
  tables_ = new_device_scratch(own_.device(), zeros.size());
  layout_.place(slots_.get(), tables_.get());
  stray_->as<unsigned long long>()[0] = 0;
  if (stray_->pinned() && has_kernels_) {
    stray_on_device_ = static_cast<unsigned long long*>(stray_->on_device(own()));
  }
  gpu.copy(own(), tables_.get(), zeros.data(), zeros.size());
  // Loading a kernel may wait for the device, which a fetch should not.
  if (has_kernels_ && !sources_.empty()) {
    codec::row_work idle = work_on(0);
    gpu.fetch_rows(own(), idle, 1);
    idle.most_prefetched = 1;
    gpu.fetch_rows(own(), idle, 1);
  }
  in_turn([&] {
    for (std::size_t array = 0; array < sources_.size(); ++array) refresh(array);
  });
  gpu.wait_stream(own(), first);
  note_last_use(own());
}

void row_caching::wind_down() {
  std::vector<memory_owner> owners{slots_, tables_, stray_,
                                   std::make_shared<std::vector<array_state>>(std::move(states_))};
  try {
    driver::get().wait_event(own(), last_use_.get());
    track(mark_end(own()), own(), {}, owners);
  } catch (const error& failure) {
    if (failure.sticky()) return;
    for (const memory_owner& each : owners) hold_untracked(own_.device(), each);
  }
}

const row_source& row_caching::source(std::size_t array) const {
  if (array < sources_.size()) return sources_[array];
  throw error(errc::out_of_range, text("The row cache has {} arrays, so none has the index {}.",
                                       sources_.size(), array));
}

bound_stream row_caching::checked_stream(stream_ref stream) const {
  const bound_stream order = driver::get().bind(stream.on(own_.device()));
  if (order.device != own_.device()) {
    refuse(text("The row cache is on device {}, and the stream is on device {}.", own_.device(),
                order.device));
  }
  return order;
}

codec::row_work row_caching::work_on(std::size_t array) const {
  const row_source& from = source(array);
  const cache_layout::array_place& place = layout_.arrays[array];
  return {.pool = layout_.pools[place.pool],
          .origin = place.origin,
          .array = static_cast<std::uint32_t>(array),
          .first_in_pool = place.first_in_pool,
          .rows = from.rows(),
          .type = from.number().value_or(codec::number::float8),
          .row_bytes = from.row_bytes(),
          .tasks = layout_.tasks,
          .stray = stray_on_device_};
}

void row_caching::in_turn(const std::function<void()>& action) {
  wait_until([&](const backoff&) {
    process::require_usable();
    const uninterrupted_lock lock(mutex_);
    if (launcher_ == std::this_thread::get_id()) {
      refuse("The row cache's lease for a graph's launch is still held. Drop it first.");
    }
    if (launcher_ != std::thread::id()) return poll_result::stalled;
    action();
    return poll_result::finished;
  });
}

void row_caching::note_last_use(bound_stream stream) {
  driver::get().record_or_sync(stream, last_use_.get());
}

bool row_caching::kernels_read(const row_source::version& values) const {
  return values.pinned != nullptr && stray_on_device_ != nullptr;
}

bool row_caching::is_fresh(std::size_t array) const {
  const array_state& state = states_[array];
  return state.held && !state.is_spoilt && state.held->number == sources_[array].version_number();
}

const row_source::version& row_caching::refresh(std::size_t array) {
  array_state& state = states_[array];
  if (is_fresh(array)) return *state.held;  // NOLINT(bugprone-unchecked-optional-access)
  driver& gpu = driver::get();
  row_source::version now = sources_[array].current();
  const cache_layout::array_place& place = layout_.arrays[array];
  codec::row_origin origin;
  state.is_spoilt = true;
  gpu.wait_event(own(), last_use_.get());
  if (kernels_read(now)) {
    origin.values = static_cast<std::byte*>(gpu.mapped_address(own_.device(), now.pinned));
  }
  if (kernels_read(now) && !now.blocks.empty()) {
    origin.blocks = place.blocks;
    gpu.copy(own(), place.blocks, now.blocks.data(), std::span(now.blocks).size_bytes());
  }
  gpu.copy(own(), place.origin, &origin, sizeof origin);
  codec::row_work work = work_on(array);
  work.forgets = true;
  if (has_kernels_) gpu.plan_rows(own(), work);
  note_last_use(own());
  gpu.sync_stream(own());
  state.is_spoilt = false;
  return state.held.emplace(std::move(now));
}

void row_caching::drop_replaced_values() {
  in_turn([&] {
    for (std::size_t array = 0; array < sources_.size(); ++array) {
      if (!states_[array].held || is_fresh(array)) continue;
      driver::get().wait_event(own(), last_use_.get());
      driver::get().sync_stream(own());
      states_[array].held.reset();
    }
  });
}

void row_caching::report_stray() {
  const codec::stray_report found{std::atomic_ref(stray_->as<unsigned long long>()[0]).load()};
  if (found.word == 0) return;
  std::atomic_ref(stray_->as<unsigned long long>()[0]).store(0);
  const bool is_exact = std::abs(found.index()) < codec::stray_report::farthest;
  throw error(
      errc::out_of_range,
      text("An earlier fetch had the index {}{}, which is out of range for an array of {} "
           "rows. That row's bytes are 0xFF, which is NaN in floating-point types.",
           found.index(), is_exact ? "" : " or one beyond it", sources_.at(found.array()).rows()));
}

void row_caching::in_order(std::size_t array, bound_stream stream,
                           const std::function<void()>& batches) {
  driver::get().wait_event(stream, last_use_.get());
  // A failure between a plan and its fetch leaves slots that were given out and never filled.
  states_[array].is_spoilt = true;
  try {
    batches();
  } catch (...) {
    process::clean_up([&] { note_last_use(stream); });
    throw;
  }
  note_last_use(stream);
  states_[array].is_spoilt = false;
}

void row_caching::by_host(const array_ref& values, codec::row_work work, bound_stream stream) {
  driver& gpu = driver::get();
  std::vector<codec::row_task> tasks = tasks_by_host(work, stream);
  if (!has_kernels_ || work.pool.counts == nullptr) {
    read_missing_rows(values, work, tasks, stream);
    host_uses_[layout_.arrays[work.array].pool] +=
        std::ranges::count(tasks, codec::row_action::pass, &codec::row_task::action);
    return;
  }
  work.is_fetched_by_host = work.skips_strays = true;
  // No kernel could read the parts of a row that its slot has no room for.
  if (work.pool.slot_bytes < work.row_bytes) work.pool.slot_count = 0;
  gpu.plan_rows(stream, work);
  gpu.copy(stream, tasks.data(), work.tasks, std::span(tasks).size_bytes());
  gpu.sync_stream(stream);
  read_missing_rows(values, work, tasks, stream);
  gpu.fetch_rows(stream, work, blocks_for(work));
}

void row_caching::capture(const codec::row_work& work, std::size_t requests, bound_stream stream) {
  driver& gpu = driver::get();
  if (!kernels_read(sources_[work.array].current())) {
    throw error(
        errc::capturing,
        "A graph can fetch rows only from pinned memory, on a device that runs hostlink's "
        "kernels. For these rows the host would have to read the indices. Hold the array "
        "in pinned memory, within the pinned limit, or run this work without capturing it.");
  }
  const std::uint64_t id = gpu.capture_id(stream);
  if (capture_id_ == id) gpu.wait_event(stream, last_captured_.get());
  states_[work.array].is_in_graph = true;
  by_kernels(work, requests, stream);
  gpu.record(stream, last_captured_.get());
  capture_id_ = id;
}

void row_caching::run(const codec::row_work& work, std::size_t requests, bound_stream stream) {
  const bool is_captured = driver::get().capturing(stream);
  bool waits = false;
  const auto attempt = [&] {
    report_stray();
    if (is_captured) {
      capture(work, requests, stream);
    } else if (const row_source::version& held = refresh(work.array); kernels_read(held)) {
      in_order(work.array, stream, [&] { by_kernels(work, requests, stream); });
    } else if (std::exchange(waits, true)) {
      in_order(work.array, stream, [&] {
        for_each_batch(work, requests,
                       [&](const auto& batch) { by_host(held.values, batch, stream); });
      });
    }
  };
  in_turn(attempt);
  if (!waits) return;
  wait_for_stream(stream);  // Outside the lock, where Ctrl-C can end it.
  in_turn(attempt);
}

void row_caching::fetch(std::size_t array, const array_ref& indices, const array_ref& into,
                        stream_ref stream, const fetch_options& options) {
  const bound_stream order = checked_stream(stream);
  codec::row_work work = work_on(array);
  take_indices(work, indices, order);
  const std::size_t room = check_destination(into, sources_[array], order);
  if (const std::size_t rows = options.keep_places ? work.rows : indices.size(); room != rows) {
    refuse(text("The destination has room for {} rows, and the fetch needs {}.", room, rows));
  }
  if (address_range::of(indices.data(), indices.size_bytes())
          .overlaps(address_range::of(into.data(), into.size_bytes()))) {
    refuse("The destination overlaps the indices.");
  }
  work.into = static_cast<std::byte*>(const_cast<void*>(into.data()));
  work.keeps_places = options.keep_places;
  work.counts_from_end = options.count_from_end;
  work.skips_strays = options.skip_out_of_range;
  run(work, indices.size(), order);
}

void row_caching::fetch_range(std::size_t array, std::int64_t first_row, const array_ref& into,
                              stream_ref stream) {
  const bound_stream order = checked_stream(stream);
  codec::row_work work = work_on(array);
  const std::size_t count = check_destination(into, sources_[array], order);
  if (first_row < 0 || std::cmp_greater(count, work.rows - first_row)) {
    throw error(errc::out_of_range, text("An array of {} rows does not have {} from row {} on.",
                                         work.rows, count, first_row));
  }
  work.first_row = static_cast<std::uint32_t>(first_row);
  work.into = static_cast<std::byte*>(const_cast<void*>(into.data()));
  run(work, count, order);
}

void row_caching::prefetch(std::size_t array, const array_ref& likely, std::size_t most_rows,
                           stream_ref stream) {
  const bound_stream order = checked_stream(stream);
  codec::row_work work = work_on(array);
  take_indices(work, likely, order);
  const std::size_t requests = std::min(likely.size(), tuning::row_batch_requests);
  work.most_prefetched = static_cast<std::uint32_t>(std::min(most_rows, requests));
  work.keeps_places = work.skips_strays = true;
  work.is_counted = false;
  if (work.most_prefetched == 0 || work.pool.slot_count == 0) return;
  in_turn([&] {
    const std::optional graph = capture_of(order);
    const std::optional joined = capture_of(aside());
    if (joined && joined != graph) return;
    if (!kernels_read(graph ? sources_[array].current() : refresh(array))) return;
    driver::get().wait_stream(aside(), order);
    if (graph) {
      capture(work, requests, aside());
    } else {
      in_order(array, aside(), [&] { by_kernels(work, requests, aside()); });
    }
  });
}

void row_caching::join(stream_ref stream) {
  const bound_stream order = checked_stream(stream);
  in_turn([&] {
    const std::optional graph = capture_of(order);
    if (!graph) {
      driver::get().wait_event(order, last_use_.get());
    } else if (capture_of(aside()) == graph) {
      driver::get().wait_stream(order, aside());
    }
  });
}

bool row_caching::try_to_send_whole(std::size_t array, std::byte* into, bound_stream stream) {
  codec::row_work work = work_on(array);
  if (work.pool.slot_count * tuning::least_cached_share < work.pool.rows) return false;
  const uninterrupted_lock lock(mutex_);
  if (launcher_ != std::thread::id() || !is_fresh(array) || !kernels_read(refresh(array))) {
    return false;
  }
  work.into = into;
  work.is_counted = false;
  in_order(array, stream, [&] { by_kernels(work, work.rows, stream); });
  return true;
}

launch_lease row_caching::lease_for_launch(stream_ref stream) {
  const bound_stream order = checked_stream(stream);
  refuse_capture(order);
  std::shared_ptr<launch> turn;
  in_turn([&] {
    report_stray();
    for (std::size_t array = 0; array < sources_.size(); ++array) {
      if (!states_[array].is_in_graph || kernels_read(refresh(array))) continue;
      refuse(
          "An array whose rows a graph fetches has been overwritten with values that are not in "
          "pinned memory. Run this work without the graph.");
    }
    driver::get().wait_event(order, last_use_.get());
    turn = std::make_shared<launch>(shared_from_this(), order);
    launcher_ = std::this_thread::get_id();
  });
  return launch_lease(std::move(turn));
}

void row_caching::check() {
  in_turn([&] { driver::get().wait_event(own(), last_use_.get()); });
  wait_for_stream(own());
  in_turn([&] { report_stray(); });
}

std::vector<pool_counts> row_caching::counts() {
  driver& gpu = driver::get();
  std::vector<pool_counts> all;
  in_turn([&] {
    for (const codec::row_pool& pool : layout_.pools) {
      const std::size_t at = all.size();
      auto& [shape, tally, of_rows] = all.emplace_back(pool_counts{layout_.shapes[at]});
      of_rows.resize(shape.keeps ? pool.rows : 0);
      gpu.copy(own(), &tally, pool.tally, sizeof tally);
      if (shape.keeps) {
        gpu.copy(own(), of_rows.data(), pool.counts, std::span(of_rows).size_bytes());
      }
      gpu.sync_stream(own());
      tally.uses = std::max(tally.uses, tally.hits) + host_uses_[at];  // A plan may be running.
    }
  });
  return all;
}

}  // namespace hostlink::detail
