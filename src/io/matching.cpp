#include "io/matching.hpp"

#include <hostlink/error.hpp>

#include <algorithm>
#include <cstring>
#include <map>
#include <unordered_set>

#include "array/array_file.hpp"
#include "array/geometry.hpp"
#include "array/overlap.hpp"
#include "base/refuse.hpp"
#include "base/tuning.hpp"
#include "io/parsing.hpp"

namespace hostlink::detail {
namespace {

[[noreturn]] void refuse_load(const tensor_file& file, const std::string& cause) {
  refuse(text("{}: {}", file.path().native(), cause));
}

name_list present_among(const tensor_file& file, const std::optional<name_list>& names) {
  std::unordered_set<std::string_view> wanted;
  if (names) wanted.insert(names->begin(), names->end());
  for (const tensor_file::omission& each : file.passed_over()) {
    if (each.cause.empty() || (names && !wanted.contains(each.tensor))) continue;
    throw file_error(each.file, text("For {}: {}{}", excerpt(each.tensor), each.cause,
                                     names ? "" : " To load only the others, list them in names."));
  }
  name_list present;
  for (const tensor_file::entry& each : file.entries()) {
    if (!names || wanted.contains(each.name)) present.push_back(each.name);
  }
  return present;
}

bool same_layout(const array_ref& a, const array_ref& b) {
  return same_form(a, b) && a.byte_order() == b.byte_order() &&
         std::ranges::equal(a.strides(), b.strides());
}

/// Of two entries of one size, each without gaps.
bool same_bytes(const array_ref& a, const array_ref& b) {
  for (const array_ref& each : {a, b}) {
    array_file::of(each)->check_intact(array_file::offset_of(each.data()), each.size_bytes());
  }
  std::vector<std::byte> first(std::min(a.size_bytes(), tuning::file_scratch_bytes));
  std::vector<std::byte> second(first.size());
  for (std::size_t done = 0; done < a.size_bytes(); done += first.size()) {
    const std::size_t count = std::min(first.size(), a.size_bytes() - done);
    array_file::of(a)->read(array_file::offset_of(a.data()) + done, {first.data(), count});
    array_file::of(b)->read(array_file::offset_of(b.data()) + done, {second.data(), count});
    if (std::memcmp(first.data(), second.data(), count) != 0) return false;
  }
  return true;
}

/// The arrays that a load will write, by their lowest address.
class written_arrays {
 public:
  using item = named_arrays::value_type;

  void add(const item& next) {
    if (next.second.size() > 0) by_address_.emplace(addresses_of(next.second).begin, &next);
  }

  /// One whose writing fills all of `array` too, or null.
  [[nodiscard]] const item* covering(const array_ref& array) const {
    if (array.size() == 0) return nullptr;
    const address_range wanted = addresses_of(array);
    const auto after = by_address_.upper_bound(wanted.begin);
    if (after == by_address_.begin()) return nullptr;
    const item* nearest = std::prev(after)->second;
    const address_range hull = addresses_of(nearest->second);
    const bool dense = hull.size() == nearest->second.size_bytes();
    return same_view(nearest->second, array) || (dense && hull.contains(wanted)) ? nearest
                                                                                 : nullptr;
  }

 private:
  std::map<std::uintptr_t, const item*> by_address_;
};

/// The file's only matrix of an array's shape, as an embedding is for the head that is tied to it.
const std::string* likely_twin(const tensor_file& file, const array_ref& array) {
  const auto alike = [&](const tensor_file::entry& each) {
    return array.shape().size() == 2 && std::ranges::equal(each.array.shape(), array.shape());
  };
  if (std::ranges::count_if(file.entries(), alike) != 1) return nullptr;
  return &std::ranges::find_if(file.entries(), alike)->name;
}

std::string mismatch_text(const tensor_file& file, const named_arrays& into,
                          const name_list& missing, const name_list& unexpected, bool listed) {
  std::string cause;
  if (!missing.empty()) cause += text("It has no tensor {}. ", some_of(missing));
  if (!unexpected.empty()) {
    cause += text("The destination has no array for its {}. ", some_of(unexpected));
  }
  const auto lone = missing.size() == 1 && unexpected.empty() ? into.find(missing[0]) : into.end();
  if (const std::string* twin = lone != into.end() ? likely_twin(file, lone->second) : nullptr) {
    return text(
        "{}A file holds one of two tied weights: if that one is tied to {}, tie them before "
        "loading, as a model's tie_weights() does.",
        cause, excerpt(*twin));
  }
  return cause + (listed ? "Both must have each name that is listed."
                         : "To load only some tensors, list them in names.");
}

}  // namespace

bool same_in_files(const array_ref& a, const array_ref& b) {
  return same_layout(a, b) && same_bytes(a, b);
}

name_list select_names(const tensor_file& file, const std::optional<name_list>& names) {
  name_list present = present_among(file, names);
  name_list missing = names.value_or(name_list());
  std::erase_if(missing, [&](const std::string& name) { return file.find(name) != nullptr; });
  if (!missing.empty()) refuse_load(file, text("It has no tensor {}.", some_of(missing)));
  return present;
}

name_list match_names(const tensor_file& file, const named_arrays& into,
                      const std::optional<name_list>& names) {
  name_list to_read;
  name_list unexpected;
  written_arrays written;
  for (const std::string& name : present_among(file, names)) {
    const auto found = into.find(name);
    if (found == into.end()) {
      unexpected.push_back(name);
      continue;
    }
    const auto* twin = written.covering(found->second);
    const bool tied = twin != nullptr && same_view(twin->second, found->second) &&
                      same_layout(file[name], file[twin->first]);
    if (!tied) {
      written.add(*found);
      to_read.push_back(name);
    } else if (!same_bytes(file[name], file[twin->first])) {
      refuse_load(file,
                  text("Its tensors {} and {} differ, but are tied to one array. Untie them, or "
                       "choose one with names.",
                       excerpt(twin->first), excerpt(name)));
    }
  }

  name_list missing;
  const auto check_filled = [&](const std::string& name) {
    const auto found = into.find(name);
    const bool tied = found != into.end() && written.covering(found->second) != nullptr;
    if (file.find(name) == nullptr && !tied) missing.push_back(name);
  };
  if (names) {
    std::ranges::for_each(*names, check_filled);
  } else {
    for (const auto& each : into) check_filled(each.first);
  }
  if (missing.empty() && unexpected.empty()) return to_read;
  refuse_load(file, mismatch_text(file, into, missing, unexpected, names.has_value()));
}

}  // namespace hostlink::detail
