#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "streamer/placement.hpp"

namespace hostlink::detail {

/// Which groups are where in a streamer's buffer. Room is given out round the buffer, so a new
/// group replaces those that were used longest ago.
class buffer_map {
 public:
  using placements = std::vector<std::shared_ptr<placement>>;

  explicit buffer_map(std::size_t bytes) : bytes_(bytes) {}

  /// Null if the group has no room.
  [[nodiscard]] std::shared_ptr<placement> find(std::size_t group) const;

  /// The offset of the next stretch that overlaps no placement that `stays`.
  [[nodiscard]] std::optional<std::size_t> room_for(
      std::size_t bytes, const std::function<bool(const placement&)>& stays) const;

  /// Returns the placements that it replaces.
  placements add(const std::shared_ptr<placement>& added);
  /// `find` no longer gives it, and it keeps its room until that is given to another.
  void disown(const placement& useless);

 private:
  std::size_t bytes_;
  std::size_t next_ = 0;
  std::map<std::size_t, std::shared_ptr<placement>> by_offset_;
  std::map<std::size_t, std::shared_ptr<placement>> by_group_;
};

}  // namespace hostlink::detail
