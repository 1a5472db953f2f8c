#include <hostlink/error.hpp>
#include <hostlink/file.hpp>

#include <algorithm>
#include <utility>

#include "base/refuse.hpp"
#include "io/parsing.hpp"

namespace hostlink {

tensor_file::tensor_file(std::filesystem::path path, std::vector<entry> entries,
                         file_metadata metadata, std::vector<omission> passed_over)
    : path_(std::move(path)),
      entries_(std::move(entries)),
      metadata_(std::move(metadata)),
      passed_over_(std::move(passed_over)) {
  by_hash_.reserve(entries_.size());
  for (const entry& each : entries_) {
    by_hash_.emplace_back(std::hash<std::string_view>()(each.name), by_hash_.size());
  }
  std::ranges::sort(by_hash_);
}

const array_ref* tensor_file::find(std::string_view name) const {
  const std::size_t hash = std::hash<std::string_view>()(name);
  for (const auto& [same, index] :
       std::ranges::equal_range(by_hash_, hash, {}, [](const auto& each) { return each.first; })) {
    if (entries_[index].name == name) return &entries_[index].array;
  }
  return nullptr;
}

const array_ref& tensor_file::operator[](std::string_view name) const {
  if (const array_ref* found = find(name)) return *found;
  detail::refuse(detail::text("{} has no tensor {}.", path_.native(), detail::excerpt(name)));
}

}  // namespace hostlink
