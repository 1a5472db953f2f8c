#pragma once

#include <cstddef>
#include <deque>
#include <optional>
#include <span>

#include "base/tuning.hpp"

namespace hostlink::detail {

/// Guesses which groups come next: those that followed when the latest turns last came in this
/// order. Any order that repeats is therefore learnt, even one that has a group twice.
class forecast {
 public:
  /// `expected` is one pass, which is taken to have just ended.
  explicit forecast(std::span<const std::size_t> expected);

  /// Several uses of a group in a row are one turn.
  void note(std::size_t group);
  /// The group whose turn it is, which may be used again. Empty before the first turn.
  [[nodiscard]] std::optional<std::size_t> latest() const {
    return begun_ ? std::optional(turns_.back()) : std::nullopt;
  }

  /// The group of a later turn, where 0 is the next. Empty past one pass, and soon after a wrong
  /// guess, since a group that is sent in vain holds up the right one.
  [[nodiscard]] std::optional<std::size_t> ahead(std::size_t turns) const;

 private:
  void find_period();

  std::deque<std::size_t> turns_;
  std::size_t capacity_;
  /// How many turns ago the present one was last seen, or 0.
  std::size_t period_ = 0;
  std::size_t trusted_turns_ = tuning::turns_ahead;
  bool begun_ = false;
};

}  // namespace hostlink::detail
