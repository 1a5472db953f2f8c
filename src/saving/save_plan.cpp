#include "saving/save_plan.hpp"

#include <algorithm>
#include <string>
#include <utility>

#include "base/refuse.hpp"
#include "base/tuning.hpp"
#include "io/json.hpp"
#include "io/manifest.hpp"
#include "io/model_folder.hpp"
#include "io/npy.hpp"
#include "io/safetensors.hpp"
#include "io/shard_index.hpp"
#include "saving/folder_update.hpp"

namespace hostlink::detail {
namespace {

namespace fs = std::filesystem;
using names = std::vector<std::string>;

file_plan plan_file(file_layout layout, const named_arrays& arrays, bool summed = false) {
  file_plan file;
  if (summed) file.sum(0, layout.header.size());
  file.add(std::move(layout.header));
  for (const listed_array& each : layout.arrays) {
    file.add(each.offset, arrays.at(each.name), each.name);
    if (summed) file.sum(each.offset, each.form.size_bytes(), each.name);
  }
  return file;
}

/// A save that replaces the one file at `path`.
save_plan plan_replacement(const fs::path& path, file_plan file) {
  save_plan plan{real_path(path)};
  plan.files.push_back(std::move(file));
  plan.publish = [](const save_plan& self, const save_plan::writer& write) {
    write([&](std::size_t) {
      return std::make_unique<output_file>(self.path, self.files.front().size(),
                                           !self.in_background);
    });
  };
  return plan;
}

/// Adds files to the plan, and returns the tensors in each.
shard_contents add_shards(const named_arrays& tensors, std::size_t shard_size,
                          const file_metadata& metadata, bool summed, save_plan& plan) {
  if (shard_size == 0) refuse("shard_size is 0, but must be at least one byte.");
  shard_contents shards;
  for (auto each = tensors.begin(); each != tensors.end();) {
    named_arrays shard;
    names& held = shards.tensors.emplace_back();
    for (std::size_t bytes = 0; each != tensors.end(); ++each) {
      const std::size_t more = each->second.size_bytes();
      if (bytes > 0 && more > shard_size - std::min(bytes, shard_size)) break;
      bytes += more;
      shards.total_bytes += more;
      held.push_back(shard.insert(shard.end(), *each)->first);
    }
    plan.files.push_back(plan_file(lay_out_safetensors(shard, metadata), shard, summed));
  }
  return shards;
}

names shard_names(std::string_view stem, std::size_t count) {
  names all;
  while (all.size() < count) {
    all.push_back(text("{}-{:05}-of-{:05}.safetensors", stem, all.size() + 1, count));
  }
  return all;
}

/// The files that an old index or manifest names. One that is malformed names none.
names named_by(const std::optional<std::string>& old, names (*parse)(const std::string&)) {
  try {
    return old ? parse(*old) : names();
  } catch (const malformed&) {
    return {};
  }
}

file_sums write_into(folder_update& folder, const names& created, const names& retired,
                     const save_plan& plan, const save_plan::writer& write) {
  folder.announce(created, retired);
  file_sums sums;
  folder.unless_stopped([&] {
    sums = write([&](std::size_t at) { return folder.create(created[at], plan.files[at].size()); });
  });
  return sums;
}

void publish_shards(const shard_contents& shards, const save_plan& plan,
                    const save_plan::writer& write) {
  folder_update folder(plan.path, usual_index_name, writers_for(plan.in_background));
  folder.take_mode_from(usual_weights_name);
  names created = shard_names("model", plan.files.size());
  // A reader that has the old index must never find new files under its names.
  const auto taken = [&](const std::string& name) { return folder.has(name); };
  if (folder.old_commit() || folder.met_another() || std::ranges::any_of(created, taken)) {
    created = shard_names("model-" + new_token(), plan.files.size());
  }
  const std::string index = index_text(shards, created);
  write_into(folder, created, named_by(folder.old_commit(), files_of_index), plan, write);
  folder.commit(index, usual_weights_name);
}

void publish_checkpoint(const shard_contents& shards, std::uint32_t state_crc,
                        const save_plan& plan, const save_plan::writer& write) {
  folder_update folder(plan.path, manifest_name, writers_for(plan.in_background));
  if (folder.old_commit() && !is_manifest(*folder.old_commit())) {
    throw file_error(plan.path / manifest_name,
                     "It is not hostlink's, and a checkpoint would replace it. Use another folder",
                     EEXIST);
  }
  const std::string stem = "state-" + new_token();
  names created = shard_names(stem, shards.tensors.size());
  created.insert(created.begin(), stem + ".json");
  const file_sums sums =
      write_into(folder, created, named_by(folder.old_commit(), files_of_manifest), plan, write);
  manifest_checksums checksums{{{created.front(), state_crc}}, {}};
  for (std::size_t index = 1; index < created.size(); ++index) {
    checksums.files[created[index]] = sums[index].front().crc;
    for (const summed_range& each : std::span(sums[index]).subspan(1)) {
      checksums.tensors[each.name] = each.crc;
    }
  }
  folder.commit(manifest_text(shards, std::span(created).subspan(1), created.front(), checksums));
}

}  // namespace

void save_plan::run(int device, const progress_function& progress) const {
  publish(*this, [&](const file_opener& open) {
    return write_files(files, open, device, in_background, progress);
  });
}

std::size_t usual_shard_size(std::size_t total_bytes) {
  return std::clamp(total_bytes / tuning::usual_shards, tuning::min_shard_bytes,
                    tuning::max_shard_bytes);
}

save_plan plan_save(const fs::path& path, const named_arrays& tensors,
                    const save_options& options) {
  if (!options.shard_size) {
    return plan_replacement(path,
                            plan_file(lay_out_safetensors(tensors, options.metadata), tensors));
  }
  save_plan plan{real_path(path)};
  if (tensors.empty()) refuse("There are no tensors, and an index must name at least one.");
  file_metadata metadata = options.metadata;
  metadata.try_emplace("format", "pt");  // Transformers 4 refuses a shard without it.
  plan.publish = std::bind_front(publish_shards,
                                 add_shards(tensors, *options.shard_size, metadata, false, plan));
  return plan;
}

save_plan plan_array(const fs::path& path, const array_ref& array) {
  return plan_replacement(path, plan_file(lay_out_npy(array), {{std::string(npy_entry), array}}));
}

save_plan plan_checkpoint(const fs::path& folder, const checkpoint& saved,
                          const checkpoint_options& options) {
  std::uint32_t state_crc = 0;
  try {
    state_crc = check_state(saved.state);
  } catch (const malformed& cause) {
    refuse(cause.what());
  }
  std::size_t total = 0;
  for (const auto& each : saved.tensors) total += each.second.size_bytes();
  const std::size_t shard_size = options.shard_size.value_or(usual_shard_size(total));
  save_plan plan{real_path(folder)};
  plan.files.emplace_back().add(saved.state);
  plan.publish = std::bind_front(publish_checkpoint,
                                 add_shards(saved.tensors, shard_size, {}, true, plan), state_crc);
  return plan;
}

}  // namespace hostlink::detail
