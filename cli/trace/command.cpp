#include "trace/command.hpp"

#include <algorithm>
#include <thread>

#include "base/machine.hpp"
#include "base/text.hpp"
#include "info/pci_link.hpp"
#include "trace/listener.hpp"
#include "trace/report.hpp"
#include "wrap/preload.hpp"
#include "wrap/report.hpp"

namespace hostlink::cli {
namespace {

constexpr const char* injection_variable = "CUDA_INJECTION64_PATH";

// From sysfs, since measuring would take a context, and the GPU from the program.
trace_model model_of_this_machine() {
  namespace tuning = detail::tuning;
  const std::optional<link_state> read = first_gpu_link("/");
  const link_state link = read.value_or(link_state{4, 16});
  const double speed = link.nominal_speed() * tuning::reached_share_of_link;
  return {link.text(), !read, speed,
          std::min(speed, detail::cpu_budget() * tuning::staged_speed_per_cpu)};
}

}  // namespace

ending run_traced(const wrap_options& options) {
  if (const std::string other = environment_variable(injection_variable); !other.empty()) {
    throw std::runtime_error(
        detail::text("Another profiler is already attached: {} is {}. CUDA takes only one, so run "
                     "without that one.",
                     injection_variable, other));
  }
  const std::string tracer = companion_library("libhostlink_tracer.so");
  const preloaded_library hooks("libhostlink_trace_hooks.so");
  result_file output(options.output);
  std::optional<result_file> page;
  recording run;
  run.totals.model = model_of_this_machine();
  if (options.timeline) run.timeline = std::make_unique<timeline_file>(*options.timeline);
  if (options.html) {
    page.emplace(options.html);
    run.picture.emplace();
  }

  trace_listener listener(run);
  std::thread serving;
  const ending end = run_child(
      options.command,
      hooks.added_to({{injection_variable, tracer}, {inject::socket_variable, listener.name()}}),
      [&] { serving = std::thread([&] { listener.serve(); }); });
  listener.stop();
  serving.join();

  const trace_result result{options.command, end, run.totals};
  // Each apart, so that one that cannot be written does not cost the others.
  ending last =
      reported(end, [&] { output.write(options.json ? as_json(result) : as_table(result)); });
  if (page && run.picture)
    last = reported(last, [&] { page->write(as_page(result, run.picture->draw())); });
  if (run.timeline) last = reported(last, [&] { run.timeline->finish(); });
  return last;
}

}  // namespace hostlink::cli
