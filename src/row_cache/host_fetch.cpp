#include "row_cache/host_fetch.hpp"

#include <hostlink/error.hpp>

#include <set>

#include "base/text.hpp"
#include "plan/batch.hpp"
#include "store/restoring.hpp"
#include "store/stored_values.hpp"
#include "transfer/submit.hpp"

namespace hostlink::detail {
namespace {

bool is_missing(const codec::row_task& task) {
  return task.action == codec::row_action::pass || task.action == codec::row_action::admit;
}

}  // namespace

std::vector<codec::row_task> tasks_by_host(const codec::row_work& work, bound_stream stream) {
  std::vector<std::byte> indices(std::size_t{work.requests} * work.index_bytes);
  codec::row_work on_host = work;
  if (work.indices != nullptr) {
    driver::get().copy(stream, indices.data(), work.indices, indices.size());
    driver::get().sync_stream(stream);
    on_host.indices = indices.data();
  }
  std::vector<codec::row_task> tasks;
  std::set<std::uint32_t> placed;
  for (std::uint32_t request = 0; request < work.requests; ++request) {
    const std::uint32_t row = work.row_for(on_host.index_at(request));
    if (row == work.rows && !work.skips_strays) {
      throw error(errc::out_of_range, text("The index {} is out of range for an array of {} rows.",
                                           on_host.index_at(request), work.rows));
    }
    const bool is_wanted = row < work.rows && (!work.keeps_places || placed.insert(row).second);
    tasks.push_back({is_wanted ? codec::row_action::pass : codec::row_action::none, row, 0, 0});
  }
  return tasks;
}

void read_missing_rows(const array_ref& values, const codec::row_work& work,
                       std::span<const codec::row_task> tasks, bound_stream stream) {
  const std::int64_t extent = values.shape()[0] / work.rows;
  std::vector<array_ref> dst;
  std::vector<array_ref> src;
  for (std::uint32_t request = 0; request < tasks.size(); ++request) {
    if (!is_missing(tasks[request])) continue;
    const std::uint32_t row = tasks[request].row;
    const array_ref part = values.slice(0, row * extent, (row + 1) * extent);
    dst.emplace_back(static_cast<void*>(work.place_of(request, row)), values.type(),
                     array_ref::extents(part.shape().begin(), part.shape().end()));
    src.push_back(unwrapped(part));
  }
  if (dst.empty()) return;
  // A kernel would need the whole packed block around a small row, so the workers unpack those.
  if (dst.front().size() < codec::block_elements) {
    run(make_batch(dst, src, {.convert = true}), stream.ref());
  } else {
    restoring(dst, src, stream.ref()).run(stream.ref(), caller::waits);
  }
}

}  // namespace hostlink::detail
