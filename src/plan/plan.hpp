#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "plan/batch.hpp"
#include "plan/context.hpp"
#include "staging/staged_work.hpp"

namespace hostlink::detail {

class new_pages;

/// Segments that take one route together.
struct leg {
  route path = route::direct;
  std::shared_ptr<const segment_list> segments{};
  std::size_t bytes = 0;  ///< Of the segments, on the link.
  /// Of a staged leg. A relayed one has only its `bytes`. A direct one may have a `device_work`,
  /// whose slots are then the segments' pinned ends themselves.
  staged_work work{};
  /// New memory among the destinations that no worker will fault in as it goes.
  std::vector<address_range> untouched{};
  /// The rest of that memory, which any thread may fault in ahead of the workers.
  std::shared_ptr<const new_pages> pages{};

  [[nodiscard]] bool has_file() const { return segments && segments->front().file() != nullptr; }
};

/// How a batch will be moved. It is a value that owns what it refers to, so it can be printed,
/// submitted from any thread, and submitted again.
struct transfer_plan {
  plan_context context;
  std::vector<leg> legs{};
  resources held{};
  /// A conversion that some integer may not fit.
  std::optional<conversion> may_overflow = std::nullopt;

  /// The bytes that progress counts.
  [[nodiscard]] std::size_t file_bytes() const;
};

/// Makes no driver call and reads no setting. Throws if no route serves a segment.
transfer_plan plan_transfer(batch work, const plan_context& context);

/// Groups arranged segments by their routes. Where a leg's route cannot be had after all, this
/// plans its segments again, in a context that lacks the route.
std::vector<leg> legs_for(segment_list segments, const plan_context& context);

/// A leg whose device side is not a copy, and is for the caller to set. The segments are
/// contiguous, have only their host ends' addresses, and follow one another with no gap in the
/// leg's bytes.
leg leg_for_device_work(segment_list segments, const plan_context& context);

/// A line for each leg, with its size and its number of segments: "staged upload: 4 MiB in 2".
std::string plan_text(const transfer_plan& plan);

}  // namespace hostlink::detail
