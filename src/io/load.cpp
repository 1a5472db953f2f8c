#include "io/load.hpp"

#include <algorithm>
#include <bit>
#include <numeric>
#include <optional>

#include "array/geometry.hpp"
#include "base/profiler_range.hpp"
#include "base/refuse.hpp"
#include "base/text.hpp"
#include "driver/status.hpp"
#include "io/head_start.hpp"
#include "io/matching.hpp"
#include "io/shared_views.hpp"
#include "memory/array_memory.hpp"

namespace hostlink::detail {
namespace {

std::size_t bytes_in(std::span<const array_ref> arrays) {
  return std::transform_reduce(arrays.begin(), arrays.end(), std::size_t{0}, std::plus(),
                               std::mem_fn(&array_ref::size_bytes));
}

/// Entries on their way into new arrays, in the order in which those are allocated.
struct new_load {
  std::vector<array_ref> entries;
  std::vector<array_ref> forms;
  name_list names;                     ///< Empty for an array that has none.
  std::vector<std::size_t> places{0};  ///< Of each entry, in the file's order.
  std::vector<device_array> arrays{};

  [[nodiscard]] named_pairs in_file_order() const {
    std::vector<std::size_t> order(places.size());
    for (std::size_t index = 0; index < order.size(); ++index) order[places[index]] = index;
    named_pairs pairs;
    for (const std::size_t index : order) {
      pairs.add(arrays[index], entries[index], names.empty() ? "" : names[index]);
    }
    return pairs;
  }

  /// The batch for the arrays that have been made, from `first` on.
  [[nodiscard]] batch batch_from(std::size_t first) const {
    const std::vector<array_ref> dst(arrays.begin() + static_cast<std::ptrdiff_t>(first),
                                     arrays.end());
    batch work = make_batch(dst, std::span(entries).subspan(first, dst.size()),
                            {true, std::span(names).subspan(std::min(first, names.size()))});
    for (const device_array& each : std::span(arrays).subspan(first)) {
      work.held.owners.push_back(each.memory());
    }
    return work;
  }

  /// Makes the next arrays, until they have `bytes`, and returns how many they do have.
  std::size_t allocate(std::size_t bytes, int device, const device_allocator& allocator) {
    std::size_t end = arrays.size();
    std::size_t filled = 0;
    while (end < forms.size() && filled < bytes) filled += forms[end++].size_bytes();
    const std::span next = std::span(forms).first(end).subspan(arrays.size());
    std::ranges::move(new_device_arrays(next, device, allocator), std::back_inserter(arrays));
    return filled;
  }

  void drop_arrays() {
    // A head start that was stopped may still hold some.
    for (const device_array& each : arrays) {
      wait_for_copies(address_range::of(each.data(), each.size_bytes()));
    }
    arrays.clear();
    release_ended();
  }
};

void allocate_and_read(new_load& load, int device, const load_options& options,
                       const load_hooks& hooks) {
  const std::size_t total = bytes_in(load.forms);
  head_start head(options.stream.on(device));
  std::size_t in_head = 0;
  const auto hand_over = [&] {
    if (head.add(load.batch_from(in_head))) in_head = load.arrays.size();
  };
  const clock::time_point begun = clock::now();
  for (std::size_t made = 0; load.arrays.size() < load.forms.size();) {
    made += load.allocate(std::max(tuning::min_slab_bytes, total / tuning::max_slabs), device,
                          options.allocator);
    const bool enough = made > total / tuning::head_start_share && made <= total / 2;
    // hostlink's own allocator takes no time while it has dropped arrays to recycle.
    const bool slow = options.allocator || clock::now() - begun > tuning::head_start_allocating;
    if (enough && slow && in_head == 0 && !hooks.read) hand_over();
  }
  if (hooks.read) {
    const named_pairs pairs = load.in_file_order();
    hooks.read(pairs.dst, pairs.src, pairs.names);
    return;
  }
  if (hooks.meanwhile) {
    hand_over();
    if (in_head == load.arrays.size()) hooks.meanwhile(load.names);
  }
  head.finish_with(load.batch_from(in_head), options.progress);
}

void load_on_host(new_load& load, const load_options& options, const load_hooks& hooks) {
  if (!load.forms.empty()) load.allocate(SIZE_MAX, 0, options.allocator);
  const named_pairs pairs = load.in_file_order();
  const auto names = std::span(pairs.names).first(load.names.size());
  hooks.read ? hooks.read(pairs.dst, pairs.src, names)
             : read_on_host(pairs.dst, pairs.src, names, options.progress);
}

void load_or_explain(new_load& load, const std::filesystem::path& path, const load_options& options,
                     const load_hooks& hooks) {
  const profiler_range range("hostlink load");
  inflate_entries(load.entries);
  if (hooks.on_host) {
    load_on_host(load, options, hooks);
    return;
  }
  const int device = driver::get().choose_device(options.device, options.stream);
  try {
    allocate_and_read(load, device, options, hooks);
    return;
  } catch (const std::exception& failure) {
    const bool allocating = load.arrays.size() < load.forms.size();
    load.drop_arrays();
    const auto* own = dynamic_cast<const error*>(&failure);
    if (own == nullptr || own->code() != errc::out_of_device_memory || !allocating) throw;
  }
  const auto limit = hooks.release_cache ? hooks.release_cache() : std::nullopt;
  trim_recycled_device();
  const std::size_t free = driver::get().free_bytes(device);
  const std::string cause =
      limit && limit->room < free
          ? text("where {} leaves {}. Raise that", limit->setting, size_text(limit->room))
          : text("which has {} free. Free some", size_text(free));
  throw error(errc::out_of_device_memory,
              text("Loading {} needs {} on device {}, {}{}.", path.native(),
                   size_text(bytes_in(load.forms)), device, cause,
                   load.forms.size() > 1 ? ", or load fewer tensors with names" : ""),
              status::out_of_memory);
}

/// What `load` makes of a tensor that is `stored` as one type, when it is asked for another.
dtype loaded_type(dtype stored, std::optional<dtype> wanted) {
  if (!wanted) return stored;
  if (family_of(*wanted) == family::other) {
    refuse(text("hostlink offers no conversion to {}.", to_string(*wanted)));
  }
  return converts(stored, *wanted) && converts(*wanted, stored) ? *wanted : stored;
}

/// The order in which to allocate arrays. Those of a similar size come together and share slabs, so
/// that a caller who keeps only the small ones does not hold the room of the large.
std::vector<std::size_t> allocation_order(std::span<const array_ref> forms) {
  std::vector<std::size_t> order(forms.size());
  std::iota(order.begin(), order.end(), std::size_t{0});
  if (bytes_in(forms) > tuning::min_slab_bytes) {
    std::ranges::sort(order, {}, [&](std::size_t index) {
      return std::pair(std::countl_zero(forms[index].size_bytes()), index);
    });
  }
  return order;
}

}  // namespace

std::vector<std::pair<std::string, device_array>> load_new(const tensor_file& file,
                                                           const load_options& options,
                                                           const load_hooks& hooks) {
  name_list names = select_names(file, options.names);
  std::vector<array_ref> forms;
  for (const std::string& name : names) {
    const array_ref& entry = file[name];
    forms.push_back(converted_form(entry, loaded_type(entry.type(), options.type)));
  }
  new_load load{{}, {}, {}, allocation_order(forms)};
  for (const std::size_t place : load.places) {
    load.entries.push_back(file[names[place]]);
    load.forms.push_back(std::move(forms[place]));
    load.names.push_back(std::move(names[place]));
  }
  load_or_explain(load, file.path(), options, hooks);
  std::vector<std::pair<std::string, device_array>> tensors;
  tensors.reserve(load.arrays.size());
  for (device_array& each : load.arrays) {
    tensors.emplace_back(std::move(load.names[tensors.size()]), std::move(each));
  }
  return tensors;
}

device_array load_new(const array_ref& entry, const load_options& options,
                      const load_hooks& hooks) {
  new_load load{{entry}, {converted_form(entry, options.type)}, {}};
  load_or_explain(load, array_file::of(entry)->path(), options, hooks);
  return load.arrays.front();
}

void load_into(const named_arrays& into, const tensor_file& file, const load_options& options,
               const load_hooks& hooks) {
  const profiler_range range("hostlink load");
  if (options.type) refuse("Existing arrays have their types. Set convert.");
  named_pairs all;
  for (const std::string& name : match_names(file, into, options.names)) {
    all.add(into.at(name), file[name], name);
  }
  inflate_entries(all.src);
  const std::vector rounds = apart_from_one_another(std::move(all), file.path(), options);
  std::vector<batch> work;
  work.reserve(rounds.size());
  for (const named_pairs& each : rounds) {
    work.push_back(make_batch(each.dst, each.src, {options.convert, each.names}));
  }
  if (hooks.read) {
    call_scope::note_begun();
    hooks.read(rounds[0].dst, rounds[0].src, rounds[0].names);
  } else {
    run(std::move(work[0]), options.stream, options.progress);
  }
  for (batch& each : std::span(work).subspan(1)) run(std::move(each), options.stream);
}

}  // namespace hostlink::detail
