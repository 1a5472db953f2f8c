#pragma once

#include <algorithm>
#include <atomic>
#include <deque>
#include <filesystem>
#include <set>
#include <string>

#include "support/support.hpp"
#include "support/weights.hpp"

namespace hostlink::test {

/// Tensors to save, of which every third is on the host.
class saved_model {
 public:
  saved_model(std::size_t count, std::size_t bytes_each, std::uint64_t seed) {
    for (std::size_t index = 0; index < count; ++index) {
      const std::string name = "t" + std::to_string(index);
      const bytes& values = values_[name] = pattern(bytes_each, (seed * 1000) + index);
      const memory& where = memories_.emplace_back(
          index % 3 == 2 ? memory_kind::pageable : memory_kind::device, values);
      tensors.emplace(name, array_ref(where.data(), {std::ssize(values)}));
    }
  }

  /// Overwrites the host's tensors now, and the device's in the stream.
  void change(stream_ref stream) {
    for (memory& each : memories_) {
      if (each.kind() == memory_kind::pageable) {
        std::fill_n(each.data(), each.size(), 0);
      } else {
        gpu().copy(gpu().bind(stream), each.data(), other_.data(), each.size());
      }
    }
  }

  [[nodiscard]] testing::AssertionResult is_in(const named_arrays& entries) const {
    if (entries.size() != values_.size()) return testing::AssertionFailure() << "Names differ.";
    for (const auto& [name, values] : values_) {
      bytes found(entries.at(name).size_bytes());
      copy(array_ref(found.data(), {std::ssize(found)}), entries.at(name));
      if (auto result = same(found, values); !result) return result << " in " << name;
    }
    return testing::AssertionSuccess();
  }

  [[nodiscard]] testing::AssertionResult is_in(const std::filesystem::path& path) const {
    named_arrays entries;
    const tensor_file file = open(path);
    for (const tensor_file::entry& each : file.entries()) entries.emplace(each.name, each.array);
    return is_in(entries);
  }

  named_arrays tensors;

 private:
  std::map<std::string, bytes> values_;
  std::deque<memory> memories_;
  memory other_{memory_kind::device, bytes(2 * MiB)};
};

using file_names = std::set<std::string>;

inline file_names names_under(const std::filesystem::path& folder) {
  file_names names;
  for (const auto& each : std::filesystem::directory_iterator(folder)) {
    names.insert(each.path().filename());
  }
  return names;
}

}  // namespace hostlink::test
