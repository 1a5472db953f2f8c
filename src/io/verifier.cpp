#include "io/verifier.hpp"

#include <algorithm>
#include <array>
#include <system_error>

#include "io/archives.hpp"
#include "io/manifest.hpp"
#include "io/source.hpp"
#include "transfer/progress_meter.hpp"

namespace hostlink::detail {
namespace {

constexpr std::string_view metadata_name = ".metadata";

bool names_an_index(std::string_view name) {
  return name.ends_with(".json") && name.find(".index.") != std::string_view::npos &&
         (name.find(".safetensors.") != std::string_view::npos ||
          name.find(".bin.") != std::string_view::npos);
}

/// Other programs have files that end in .bin too.
bool names_weights(std::string_view name) {
  constexpr auto endings =
      std::to_array<std::string_view>({".safetensors", ".npy", ".npz", ".pt", ".pth", ".distcp"});
  return std::ranges::any_of(endings, [&](auto each) { return name.ends_with(each); }) ||
         (name.ends_with(".bin") &&
          (name.find("pytorch_model") != std::string_view::npos || name.starts_with("adapter_")));
}

bool names_part_of_checkpoint(std::string_view name) {
  return (name.starts_with("state-") && name.ends_with(".safetensors") &&
          name.find("-of-") != std::string_view::npos) ||
         (name.starts_with("hostlink") && name.ends_with(".distcp"));
}

std::vector<std::filesystem::directory_entry> sorted_entries(const std::filesystem::path& folder) {
  std::vector<std::filesystem::directory_entry> listed;
  std::error_code failure;
  for (std::filesystem::directory_iterator each(folder, failure), end; !failure && each != end;
       each.increment(failure)) {
    listed.push_back(*each);
  }
  if (failure) throw io_error(folder, "Listing it", failure.value());
  std::ranges::sort(listed, {}, &std::filesystem::directory_entry::path);
  return listed;
}

std::shared_ptr<input_file> opened_file(const std::filesystem::path& path) {
  return std::make_shared<input_file>(path, std::nullopt);
}

}  // namespace

bool verifier::passes(const std::filesystem::path& path, const std::function<void()>& check) {
  try {
    check();
    return true;
  } catch (const later_version& cause) {
    throw file_error(path, cause.what());
  } catch (const malformed& cause) {
    result_.damaged.push_back({path, "", cause.what()});
  } catch (const file_error& failure) {
    if (failure.os_error() != 0 && failure.os_error() != ENOENT) throw;
    result_.damaged.push_back({failure.path(), "", failure.cause()});
  }
  return false;
}

void verifier::once(const std::filesystem::path& path, const std::function<void()>& check) {
  if (met_.insert(path.lexically_normal()).second) passes(path, check);
}

void verifier::add(const std::filesystem::path& path) {
  std::error_code failure;
  const bool is_folder = std::filesystem::is_directory(path, failure);
  if (failure) throw io_error(path, "Opening it", failure.value());
  is_folder ? add_folder(path) : add_file(path);
  if (met_.empty()) throw file_error(path, "It holds no checkpoint and no file of weights", ENOENT);
}

// NOLINTNEXTLINE(misc-no-recursion): once for each level of folders, and never through a link.
void verifier::add_folder(const std::filesystem::path& folder) {
  const std::vector<std::filesystem::directory_entry> listed = sorted_entries(folder);
  bool has_commit = false;
  for (const std::filesystem::path& path : listed) {
    const std::string name = path.filename();
    const bool commits = name == metadata_name ||
                         (name == manifest_name && is_manifest(opened_file(path)->contents()));
    if (commits || (names_an_index(name) && !name.starts_with('.'))) add_file(path);
    has_commit = has_commit || commits;
  }
  for (const std::filesystem::directory_entry& each : listed) {
    const std::string name = each.path().filename();
    std::error_code ignored;
    if (name.starts_with('.') || met_.contains(each.path().lexically_normal())) continue;
    const bool is_of_a_checkpoint = names_part_of_checkpoint(name);
    if (each.is_directory(ignored)) {
      if (!each.is_symlink(ignored)) add_folder(each.path());
    } else if (is_of_a_checkpoint && !has_commit) {
      const auto commit = folder / (name.ends_with(".distcp") ? metadata_name : manifest_name);
      once(commit,
           [] { throw malformed("It is missing, though files of a checkpoint are there."); });
    } else if (names_weights(name) && !is_of_a_checkpoint) {
      // Any others are those of a save that is running, or was killed.
      add_file(each.path());
    }
  }
}

// NOLINTNEXTLINE(misc-no-recursion): `once` ends any circle of indexes.
void verifier::add_file(const std::filesystem::path& path) {
  once(path, [&] {
    path.filename() == metadata_name ? add_distributed(path) : add_by_format(opened_file(path));
  });
}

// NOLINTNEXTLINE(misc-no-recursion): as `add_file`.
void verifier::add_by_format(const std::shared_ptr<input_file>& file) {
  if (file->path().extension() == ".distcp") {
    if (file->path().filename().native().starts_with("hostlink2-")) expect_footer(*file);
    sound_.push_back({file, file->has_checksums()});
    return;
  }
  const auto parse = format_of(file->bytes()).parse;
  if (parse == parse_npz) {
    add_archive(file);
  } else if (parse == parse_index_or_manifest) {
    add_index(file);
  } else {
    if (parse != refuse_pickle) parse(file->bytes());
    sound_.push_back({file, false});
  }
}

void verifier::add_archive(const std::shared_ptr<input_file>& file) {
  std::vector<zip_member> members = list_zip(file->bytes());
  const bool holds_pickle = std::ranges::any_of(
      members, [](const zip_member& each) { return each.name.ends_with("/data.pkl"); });
  file->expect((holds_pickle ? parse_torch_records : parse_npz)(file->bytes()).checked);
  std::erase_if(members, [](const zip_member& each) { return !each.deflated; });
  sound_.push_back({file, file->has_checksums() || !members.empty(), members});
}

// NOLINTNEXTLINE(misc-no-recursion): as `add_file`.
void verifier::add_index(const std::shared_ptr<input_file>& file) {
  const file_contents index = parse_index_or_manifest(file->bytes());
  const std::filesystem::path folder = file->path().parent_path();
  const bool has_checksums = index.checksums.has_value();
  sound_.push_back({file, has_checksums});
  if (!index.state_file.empty()) {
    once(folder / index.state_file, [&] {
      read_state(folder, index);
      sound_.push_back({opened_file(folder / index.state_file), has_checksums});
    });
  }
  for (const auto& each : index.shards) {
    const std::string& name = each.first;
    if (!name.ends_with(".safetensors")) {
      add_file(folder / name);
      continue;
    }
    once(folder / name, [&] {
      sound_.push_back({open_shard(file->path(), index, name, {}).first.file(), has_checksums});
    });
  }
}

// NOLINTNEXTLINE(misc-no-recursion): as `add_file`.
void verifier::add_distributed(const std::filesystem::path& metadata) {
  const std::shared_ptr<input_file> file = opened_file(metadata);
  const std::optional<checksum_footer> footer = use_footer(*file);
  // A pickle ends with a full stop.
  if (!footer && (file->size() == 0 || file->bytes().read(file->size() - 1, 1) != ".")) {
    throw malformed("It is cut off, or damaged at its end.");
  }
  sound_.push_back({file, footer.has_value()});
  if (footer) {
    for (const std::string& name : footer->companions) add_file(metadata.parent_path() / name);
    return;
  }
  for (const std::filesystem::path& each : sorted_entries(metadata.parent_path() / ".")) {
    if (each.extension() == ".distcp") add_file(metadata.parent_path() / each.filename());
  }
}

verification verifier::finish(const progress_function& progress) {
  std::uint64_t total = 0;
  for (const sound_file& each : sound_) {
    if (const read_checks* checks = each.file->checks()) {
      for (const summed_range& range : checks->ranges()) total += range.size;
    }
    for (const zip_member& member : each.deflated) total += member.stored_bytes;
  }
  progress_meter meter(progress, total);
  std::atomic<std::size_t>& done = meter.begin_leg(total, total);
  for (const sound_file& each : sound_) {
    const input_file& file = *each.file;
    const std::size_t damaged_before = result_.damaged.size();
    passes(file.path(), [&] {
      if (read_checks* checks = file.checks()) {
        for (const summed_range& range : checks->damaged_within(file, 0, file.size(), &done)) {
          result_.damaged.push_back({file.path(), range.name, damage_text(range)});
        }
      }
    });
    for (const zip_member& member : each.deflated) {
      passes(file.path(), [&] {
        inflate_whole(file.bytes(), member, [](const std::string&) { check_scope::run_if_due(); });
      });
      done += member.stored_bytes;
    }
    if (result_.damaged.size() == damaged_before) {
      (each.has_checksums ? result_.intact : result_.unchecked).push_back(file.path());
    }
  }
  meter.finish();
  result_.checked_bytes = done;
  return std::move(result_);
}

}  // namespace hostlink::detail
