#include "io/inflated_member.hpp"

#include <algorithm>
#include <set>

#include "base/machine.hpp"
#include "base/parallel.hpp"
#include "base/waiting.hpp"
#include "io/load.hpp"

namespace hostlink::detail {

void inflated_member::inflate() const {
  if (inflated_.load()) return;
  const std::lock_guard lock(inflating_);
  if (inflated_.load()) return;
  std::vector<std::string> pieces;
  try {
    inflate_whole(archive_->bytes(), member_, [&](std::string piece) {
      pieces.push_back(std::move(piece));
      check_scope::run_if_due();
    });
  } catch (const malformed& cause) {
    archive_->check_unchanged();
    throw file_error(path(), cause.what());
  }
  pieces_ = std::move(pieces);
  inflated_ = true;
}

void inflated_member::read(std::uint64_t offset, std::span<std::byte> dst) const {
  inflate();
  for (std::size_t done = 0; done < dst.size() && offset + done < member_.size;) {
    const std::string& piece = pieces_[(offset + done) / tuning::inflated_piece_bytes];
    done += piece.copy(reinterpret_cast<char*>(dst.data() + done), dst.size() - done,
                       (offset + done) % tuning::inflated_piece_bytes);
  }
}

void inflate_entries(std::span<const array_ref> arrays) {
  std::vector<const inflated_member*> members;
  for (const array_ref& each : arrays) {
    const auto* member = dynamic_cast<const inflated_member*>(array_file::of(each).get());
    if (member != nullptr) members.push_back(member);
  }
  if (members.empty()) return;
  static const std::size_t budget = memory_budget();
  std::uint64_t total = 0;
  for (const inflated_member* each : std::set(members.begin(), members.end())) {
    total += each->size();
    if (total > budget) {
      throw file_error(each->path(),
                       text("What is to be read of it inflates to more than this host's {} of "
                            "memory. Load fewer arrays at a time, or unzip it",
                            size_text(budget)),
                       ENOMEM);
    }
  }
  try_each_in_parallel(
      members.size(), [&](std::size_t index) { members[index]->inflate(); },
      1 + (total / tuning::inflated_piece_bytes));
}

}  // namespace hostlink::detail
