#pragma once

#include <hostlink/memory_kind.hpp>

#include <cstddef>
#include <memory>
#include <span>

#include "memory/classify.hpp"
#include "memory/page_reserve.hpp"

namespace hostlink::detail {

/// The host memory of stored values, in one block that goes back to the system with it. It may
/// be destroyed during a copy.
class held_memory {
 public:
  enum class purpose { stash, snapshot };

  /// New memory near `device`, which is faulted in as it is written unless `reserve` has it. If
  /// it `will_be_pinned`, this refuses early what `pin` would.
  held_memory(std::size_t bytes, int device, bool will_be_pinned, purpose use = purpose::stash,
              page_reserve* reserve = nullptr);
  held_memory(const held_memory&) = delete;
  held_memory& operator=(const held_memory&) = delete;
  ~held_memory();

  /// Pins it where it is, which is quickest once it has been written.
  void pin();
  /// Leaves the memory pageable if the limit, the system or the device refuses.
  void pin_if_allowed();
  /// In place of those: pins the next `bytes`, apart from the earlier ones, so that the device may
  /// fill one piece while the next is pinned. After a refusal it pins no more.
  void pin_next_piece(std::size_t bytes);
  /// Where `pin_next_piece` would begin. It is `size()` after a refusal.
  [[nodiscard]] std::size_t unpinned_from() const { return unpinned_from_; }

  [[nodiscard]] std::byte* data() const { return bytes_.data(); }
  [[nodiscard]] std::size_t size() const { return bytes_.size(); }
  [[nodiscard]] memory_kind kind() const { return end_.kind; }
  [[nodiscard]] endpoint end() const { return end_; }

 private:
  struct owner;

  int device_;
  purpose use_;
  std::unique_ptr<owner> owner_;
  std::span<std::byte> bytes_;
  endpoint end_;
  std::size_t unpinned_from_ = 0;
};

}  // namespace hostlink::detail
