#include "io/head_start.hpp"

#include <system_error>
#include <utility>

namespace hostlink::detail {
namespace {

transfer_plan plan_for_waiter(batch work, bound_stream stream) {
  const plan_context context = survey(work.segments, stream, caller::waits);
  return plan_transfer(std::move(work), context);
}

}  // namespace

head_start::part::part(batch work, bound_stream callers)
    : stream(callers),
      plan(plan_for_waiter(std::move(work), stream.get())),
      reading("hostlink-load", [this] {
        submit(plan, stream.get(),
               {caller::waits, [this](std::size_t now, std::size_t) { done = now; }});
      }) {}

bool head_start::add(batch work) {
  try {
    if (!work.segments.empty()) parts_.emplace_back(std::move(work), driver::get().bind(stream_));
    return true;
  } catch (const std::system_error&) {
    return false;
  }
}

void head_start::finish_with(batch rest, const progress_function& progress) {
  if (parts_.empty()) {
    run(std::move(rest), stream_, progress);
    return;
  }
  const auto report = [&](std::size_t done, std::size_t total) {
    const bool last = done == total;
    for (const part& each : parts_) {
      last ? each.reading.wait() : static_cast<void>(each.reading.done());
      done += each.done.load();
      total += each.plan.file_bytes();
    }
    if (progress) progress(done, total);
  };
  if (rest.segments.empty()) {
    report(0, 0);
    return;
  }
  const shareable_stream shared(driver::get().bind(stream_));
  run(std::move(rest), shared.get().ref(), report);
  for (const part& each : parts_) each.reading.wait();
}

}  // namespace hostlink::detail
