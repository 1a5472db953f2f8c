// Running a planned save, for any of the options that saves take.
#pragma once

#include <hostlink/saving.hpp>

#include <utility>

#include "base/refuse.hpp"
#include "saving/background.hpp"

namespace hostlink::detail {

template <class Options>
void run_now(const save_plan& plan, const Options& options) {
  const save_order order(plan.files, options.stream, options.every_stream);
  finish_background_save();
  order.wait_for_earlier_work();
  plan.run(order.stream().device, options.progress);
}

template <class Options>
saving run_later(save_plan plan, const Options& options) {
  if (options.progress)
    refuse("A background save reports no progress. Ask its handle whether it is done.");
  const save_order order(plan.files, options.stream, options.every_stream);
  return saving(save_in_background(std::move(plan), order, options.device_budget));
}

}  // namespace hostlink::detail
