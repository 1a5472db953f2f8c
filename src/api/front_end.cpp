#include "api/front_end.hpp"

#include <utility>

#include "array/array_file.hpp"
#include "base/crc32.hpp"
#include "io/checksum_footer.hpp"
#include "io/read_checks.hpp"
#include "saving/file_writers.hpp"
#include "transfer/transfer_state.hpp"

namespace hostlink::detail {

transfer track_stream(stream_ref stream) {
  const bound_stream bound = driver::get().bind(stream);
  // Work that is being captured runs at times that nothing here can know.
  if (driver::get().capturing(bound)) return {};
  const auto end = mark_end(bound);
  track(end, bound, {});
  return transfer(end);
}

index_groups overlaps_among(std::span<const array_ref> arrays) {
  // Each file, and memory, has addresses of its own.
  std::map<const array_file*, std::vector<const array_ref*>> by_file;
  for (const array_ref& each : arrays) {
    if (each.size() > 0) by_file[array_file::of(each).get()].push_back(&each);
  }
  index_groups groups;
  for (const auto& [file, members] : by_file) {
    for (std::vector<std::size_t>& group : overlap_groups(members)) {
      for (std::size_t& index : group) index = members[index] - arrays.data();
      groups.push_back(std::move(group));
    }
  }
  return groups;
}

void write_new_files(const std::filesystem::path& folder, std::map<std::string, file_plan> files,
                     bool in_background, stream_ref stream) {
  std::vector<std::filesystem::path> paths;
  std::vector<file_plan> plans;
  for (auto& [name, plan] : files) {
    paths.push_back(folder / name);
    plan.end_with_checksums();
    plans.push_back(std::move(plan));
  }
  // In the background the arrays are a snapshot's, which has arrived.
  const save_order order(plans, stream, !in_background);
  order.wait_for_earlier_work();
  const auto open = [&](std::size_t index) {
    return std::make_unique<output_file>(paths[index],
                                         output_file::new_file{plans[index].size(), std::nullopt});
  };
  write_files(plans, open, order.stream().device, in_background, nullptr);
}

void commit_with_checksum(folder_update& update, std::string contents,
                          const std::vector<std::string>& companions) {
  const summed_range whole{0, contents.size(), crc32_of(contents)};
  update.commit(contents += footer_bytes({update.commit_name(), {whole}, companions}));
}

bool check_with_footer(const std::filesystem::path& path, std::string_view contents) {
  const auto read = [&](std::uint64_t offset, std::size_t count) {
    return std::string(contents.substr(offset, count));
  };
  try {
    const std::optional<checksum_footer> footer = parse_footer({contents.size(), read});
    if (!footer) return false;
    for (const summed_range& each : footer->ranges) {
      if (crc32_of(contents.substr(each.offset, each.size)) != each.crc) {
        throw file_error(path, damage_text(each));
      }
    }
    return true;
  } catch (const malformed& cause) {
    throw file_error(path, cause.what());
  }
}

std::unique_ptr<snapshot> snapshot_on_host(std::span<const array_ref> arrays, stream_ref stream,
                                           std::vector<std::size_t>& places) {
  file_plan all;
  for (const array_ref& each : arrays) {
    all.add(round_up(all.size(), cache_line_bytes), each, "to save");
  }
  const save_order order({&all, 1}, stream, true);
  finish_background_save();
  auto taken = std::make_unique<snapshot>(std::span(&all, 1), order, 0, snapshot::of_stored::copy);
  for (const file_part& each : all.parts()) {
    places.push_back(array_file::offset_of(each.array.data()));
  }
  return taken;
}

}  // namespace hostlink::detail
