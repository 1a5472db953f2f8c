// Saves of many files, saves in the background, and checkpoints.
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/set.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "api/front_end.hpp"
#include "bindings.hpp"
#include "io/load.hpp"

namespace hostlink::python {
namespace {

using shard_size = std::optional<std::size_t>;
using held_update = dropped_without_gil<std::unique_ptr<detail::folder_update>>;
using held_snapshot = dropped_without_gil<std::shared_ptr<detail::snapshot>>;

/// Each save runs in the background if it has a `budget`.
std::optional<saving> save_tensors(const nb::bytes& encoded, const nb::dict& views,
                                   file_metadata metadata, shard_size size,
                                   std::optional<std::size_t> budget, int device,
                                   std::uintptr_t handle, bool every_stream, nb::handle progress) {
  const std::filesystem::path path = path_of(encoded);
  const named_arrays tensors = named_arrays_in(views);
  const save_options options{std::move(metadata),    stream_of(device, handle),
                             reporting_to(progress), size,
                             budget.value_or(0),     every_stream};
  if (budget) return without_gil([&] { return save_async(path, tensors, options); }, views);
  without_gil([&] { save(path, tensors, options); }, views);
  return std::nullopt;
}

/// `place` is a folder, or a run with a step's number and whether that is kept for good.
std::optional<saving> save_state(nb::handle place, const nb::dict& views, std::string state,
                                 shard_size size, std::optional<std::size_t> budget, int device,
                                 std::uintptr_t handle, bool every_stream, nb::handle progress) {
  const checkpoint saved{named_arrays_in(views), std::move(state)};
  const checkpoint_options options{size, budget.value_or(0), stream_of(device, handle),
                                   reporting_to(progress), every_stream};
  if (nb::isinstance<nb::bytes>(place)) {
    const std::filesystem::path folder = path_of(nb::borrow<nb::bytes>(place));
    if (budget) {
      return without_gil([&] { return save_checkpoint_async(folder, saved, options); }, views);
    }
    without_gil([&] { save_checkpoint(folder, saved, options); }, views);
    return std::nullopt;
  }
  const auto& run = nb::cast<const checkpoint_manager&>(place[0]);
  const auto step = nb::cast<std::uint64_t>(place[1]);
  const retention kept = nb::cast<bool>(place[2]) ? retention::for_good : retention::until_replaced;
  if (budget) return without_gil([&] { return run.save_async(step, saved, options, kept); }, views);
  without_gil([&] { run.save(step, saved, options, kept); }, views);
  return std::nullopt;
}

void bind_manager(nb::module_& module) {
  using run = checkpoint_manager;
  nb::class_<run>(module, "CheckpointManager")
      .def(
          "__init__",
          [](run* self, const nb::bytes& encoded, std::optional<std::size_t> keep) {
            new (self) run(path_of(encoded), keep);
          },
          nb::arg(), nb::arg().none())
      .def("steps", [](const run& self) { return without_gil([&] { return self.steps(); }); })
      .def("latest", [](const run& self) { return without_gil([&] { return self.latest(); }); })
      .def("folder_of",
           [](const run& self, std::uint64_t step) { return decoded_path(self.folder_of(step)); })
      .def("keep_for_good",
           [](const run& self, std::uint64_t at) { without_gil([&] { self.keep_for_good(at); }); })
      .def("require_whole",
           [](const run& self, std::uint64_t at) { without_gil([&] { self.require_whole(at); }); });
}

/// Returns the entries, the state, and what tells this save from the folder's others.
nb::tuple open_state(const nb::bytes& encoded) {
  const std::filesystem::path folder = path_of(encoded);
  const auto opened = without_gil([&] { return detail::open_checkpoint_files(folder, {}); });
  std::map<std::string, view> entries;
  for (const auto& [name, array] : opened.tensors.entries()) {
    entries.emplace(name, view{array, nb::none()});
  }
  return nb::make_tuple(std::move(entries), opened.state, opened.identity);
}

/// Arrays that follow one another in a file from an offset on, and have one checksum and one name.
using file_item = std::tuple<std::string, std::uint64_t, std::vector<view>>;
using placed_views = std::vector<file_item>;

detail::file_plan plan_of(const placed_views& items) {
  detail::file_plan plan;
  for (const auto& [name, start, parts] : items) {
    std::uint64_t offset = start;
    for (const view& each : parts) {
      plan.add(offset, each.array, name);
      offset += each.array.size_bytes();
    }
    plan.sum(start, offset - start, name);
  }
  return plan;
}

void write_files(const nb::bytes& encoded, const std::map<std::string, placed_views>& files,
                 bool in_background, int device, std::uintptr_t handle) {
  const std::filesystem::path folder = path_of(encoded);
  without_gil([&] {
    std::map<std::string, detail::file_plan> plans;
    for (const auto& [name, parts] : files) plans.emplace(name, plan_of(parts));
    detail::write_new_files(folder, std::move(plans), in_background, stream_of(device, handle));
  });
}

/// Returns the snapshot, its memory, and each view's place in that.
nb::tuple take_snapshot(const nb::list& views, int device, std::uintptr_t handle) {
  const std::vector<array_ref> arrays = arrays_in(views);
  std::vector<std::size_t> places;
  std::shared_ptr<detail::snapshot> taken = without_gil(
      [&] { return detail::snapshot_on_host(arrays, stream_of(device, handle), places); }, views);
  const std::shared_ptr<detail::held_memory> memory = taken->host_memory();
  auto both = std::pair(taken, memory);
  const byte_array bytes = adopt(std::make_shared<dropped_without_gil<decltype(both)>>(both),
                                 memory->data(), memory->size());
  return nb::make_tuple(
      nb::cast(new held_snapshot(std::move(taken)), nb::rv_policy::take_ownership), bytes, places);
}

void bind_folder_update(nb::module_& module) {
  using names = std::vector<std::string>;
  nb::class_<held_update>(module, "FolderUpdate")
      .def("__init__",
           [](held_update* self, const nb::bytes& encoded, const std::string& commit_name,
              const std::string& own_prefix, bool in_background) {
             const std::filesystem::path folder = path_of(encoded);
             new (self) held_update(without_gil([&] {
               return std::make_unique<detail::folder_update>(
                   folder, commit_name, detail::writers_for(in_background), own_prefix);
             }));
           })
      .def("commit", [](const held_update& self, const nb::bytes& contents, const names& created,
                        const std::string& ending) {
        const std::string_view bytes(contents.c_str(), contents.size());
        without_gil([&] {
          (*self)->announce(created, (*self)->files_ending_in(ending));
          detail::commit_with_checksum(**self, std::string(bytes), created);
        });
      });
  module.def("check_with_footer", [](const nb::bytes& encoded, const nb::bytes& contents) {
    const std::filesystem::path path = path_of(encoded);
    const std::string_view bytes(contents.c_str(), contents.size());
    return without_gil([&] { return detail::check_with_footer(path, bytes); });
  });
}

}  // namespace

void bind_saving(nb::module_& module) {
  const auto any = nb::arg();
  const auto optional = nb::arg().none();
  nb::class_<saving>(module, "Saving")
      .def_prop_ro("snapshot", &saving::snapshot)
      .def("wait_for", [](const saving& self, double seconds) {
        return without_gil([&] { return self.wait_for(duration_of(seconds)); });
      });
  module.def("save", save_tensors, any, any, any, optional, optional, any, any, any, optional);
  module.def("save_checkpoint", save_state, any, any, any, optional, optional, any, any, any,
             optional);
  module.def("open_checkpoint", open_state);
  module.def("finish_saving", [] { return without_gil(detail::finish_saving_at_exit); });

  module.def("overlap_groups",
             [](const nb::list& views) { return detail::overlaps_among(arrays_in(views)); });

  bind_manager(module);
  bind_folder_update(module);
  module.def("usual_shard_size", detail::usual_shard_size);
  module.def("write_files", write_files);
  nb::class_<held_snapshot>(module, "Snapshot")
      .def_prop_ro("taking", [](const held_snapshot& self) { return (*self)->taking(); })
      .def("release", [](const held_snapshot& self) { without_gil([&] { (*self)->release(); }); });
  module.def("take_snapshot", take_snapshot);
  module.def("fence_devices", [](const std::set<int>& devices) {
    without_gil([&] { const detail::device_fence all(devices); });
  });
}

}  // namespace hostlink::python
