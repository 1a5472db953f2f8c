#pragma once

#include <algorithm>
#include <array>
#include <deque>
#include <string>
#include <utility>
#include <vector>

#include "support/support.hpp"
#include "support/weights.hpp"

namespace hostlink::test {

enum class kept_in { pageable_stash, pinned_stash, memory, file };
inline constexpr std::array all_places{kept_in::pageable_stash, kept_in::pinned_stash,
                                       kept_in::memory, kept_in::file};

/// Groups for a streamer, each a weight and a bias, and a record of what their users saw.
class layers {
 public:
  static constexpr std::size_t bias_bytes = 200;

  layers() = default;
  layers(std::size_t count, std::size_t group_bytes, kept_in where) {
    while (size() < count) add(group_bytes, where);
  }

  /// The size is a multiple of `streamed_alignment`, and more than that.
  void add(std::size_t group_bytes, kept_in where) {
    const on_device weight = trained((group_bytes - streamed_alignment) / 2, size());
    const on_device bias(dtype::int32, pattern(bias_bytes, size()));
    const std::array arrays{weight.array, bias.array};
    const auto& values = values_.emplace_back(std::array{weight.values, bias.values});
    if (where == kept_in::file) {
      save(path_of(size()), {{"weight", weight.array}, {"bias", bias.array}});
      const tensor_file file = open(path_of(size()));
      groups.push_back({file["weight"], file["bias"]});
    } else if (where == kept_in::memory) {
      const auto over = [&](std::size_t at) {
        return array_ref(static_cast<const void*>(values[at].data()), arrays[at].type(),
                         {arrays[at].shape()[0]});
      };
      groups.push_back({over(0), over(1)});
    } else {
      const bool pins = where == kept_in::pinned_stash;
      const stash kept(arrays, {.memory = pins ? stash_memory::pinned : stash_memory::pageable});
      groups.push_back({{kept, 0}, {kept, 1}});
    }
  }

  [[nodiscard]] std::size_t size() const { return groups.size(); }
  [[nodiscard]] std::filesystem::path path_of(std::size_t group) const {
    return folder_.path() / (std::to_string(group) + ".safetensors");
  }

  /// Reads the arrays in the stream as a kernel would, unknown to the library.
  void use(const group_lease& lease, std::size_t group, stream_ref stream) {
    for (std::size_t at = 0; at < 2; ++at) {
      const bytes& expected = values_[group][at];
      ASSERT_EQ(lease.arrays()[at].size_bytes(), expected.size());
      sights_.push_back({&expected, pinned_buffer<std::uint8_t>(expected.size())});
      gpu().copy(gpu().bind(stream), sights_.back().found.data(), lease.arrays()[at].data(),
                 expected.size());
    }
  }

  /// `source` is a streamer or a captured step.
  void use(const auto& source, std::initializer_list<std::size_t> order, stream_ref stream) {
    for (const std::size_t group : order) use(source.acquire(group, stream), group, stream);
  }

  /// The streams have been waited for. A graph's uses are `kept` for its next launch.
  testing::AssertionResult all_saw_their_own(bool kept = false) {
    if (sights_.empty()) return testing::AssertionFailure() << "No group was used.";
    for (std::size_t at = 0; at < sights_.size(); ++at) {
      if (auto result = same(sights_[at].found, *sights_[at].expected); !result) {
        return result << " in use " << at / 2;
      }
      std::ranges::fill(sights_[at].found, 0);
    }
    if (!kept) sights_.clear();
    return testing::AssertionSuccess();
  }

  std::vector<array_group> groups;

 private:
  struct sight {
    const bytes* expected;
    pinned_buffer<std::uint8_t> found;
  };

  scratch_folder folder_;
  std::deque<std::array<bytes, 2>> values_;
  std::deque<sight> sights_;
};

}  // namespace hostlink::test
