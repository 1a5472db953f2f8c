// The host's share of a fetch whose rows no kernel can read.
#pragma once

#include <hostlink/array_ref.hpp>

#include <span>
#include <vector>

#include "codec/row_work.hpp"
#include "driver/driver.hpp"

namespace hostlink::detail {

/// Reads the batch's indices after the work now in the stream, and gives a task that passes each
/// row. Throws for an index that is out of range, unless the work skips those.
std::vector<codec::row_task> tasks_by_host(const codec::row_work& work, bound_stream stream);

/// Writes the rows that the tasks pass or admit to their places, and blocks until it has.
void read_missing_rows(const array_ref& values, const codec::row_work& work,
                       std::span<const codec::row_task> tasks, bound_stream stream);

}  // namespace hostlink::detail
