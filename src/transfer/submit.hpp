#pragma once

#include <hostlink/file.hpp>
#include <hostlink/transfer.hpp>

#include <utility>

#include "driver/driver.hpp"
#include "plan/plan.hpp"
#include "transfer/survey.hpp"

namespace hostlink::detail {

struct submit_options {
  caller who = caller::goes_on;
  /// Hears, on this thread, how much of the plan's files has been read or written.
  progress_function progress = nullptr;
};

/// Enqueues a plan in a stream like the one that it was made for. It blocks until the bytes have
/// arrived if the caller waits, and otherwise until whatever can fail on its data has succeeded.
/// The transfer keeps what it needs of the plan. If this throws, nothing touches either end any
/// more, unless the exception is `interrupted`.
transfer submit(const transfer_plan& plan, bound_stream stream, const submit_options& options = {});

/// Plans a batch and submits it.
transfer start(batch work, stream_ref stream, const submit_options& options = {});

/// Starts a public asynchronous call, which refuses what can fail on its data.
transfer start_async(batch work, stream_ref stream);

/// Plans a batch, submits it and waits for it.
void run(batch work, stream_ref stream, const progress_function& progress = nullptr);

/// Runs one contiguous segment. A small one on a machine with one device takes no heap memory.
void run(const segment& only, stream_ref stream);

}  // namespace hostlink::detail
