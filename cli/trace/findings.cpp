#include "trace/findings.hpp"

#include <algorithm>

namespace hostlink::cli {

using detail::size_text;
using detail::text;
using detail::time_text;

std::vector<costed_finding> findings_in(const trace_totals& totals) {
  namespace tuning = detail::tuning;
  std::vector<costed_finding> found;
  const double least =
      std::max(tuning::least_finding_seconds, tuning::least_finding_share * totals.active_seconds);
  const auto consider = [&](std::string_view id, const waste& cost, std::uint64_t least_count,
                            std::string_view subject, std::string evidence, std::string remedy) {
    if (cost.saving < least || cost.count < least_count) return;
    found.push_back({{id, text("{} about {}.", subject, time_text(cost.saving)),
                      std::move(evidence), std::move(remedy)},
                     cost});
  };
  const auto speed = [](const waste& of) {
    return static_cast<double>(of.bytes) / of.seconds / 1e9;
  };

  const waste& pageable = totals.pageable;
  const std::string for_models = totals.model_loads.count == 0
                                     ? ""
                                     : text(
                                           "For the {} that look like a model being loaded, use "
                                           "hostlink.torch.from_pretrained, load_model or load. ",
                                           size_text(totals.model_loads.bytes));
  consider(
      "pageable_copies", pageable, 1, "Copies with pageable memory cost",
      text("{} of them moved {} in {}, at {:.1f} GB/s. Staged, they would reach about {:.0f} GB/s.",
           pageable.count, size_text(pageable.bytes), time_text(pageable.seconds), speed(pageable),
           totals.model.staged / 1e9),
      for_models +
          "Call hostlink::copy, or hostlink.to_device and to_host. With no change to the program: "
          "hostlink run.");
  const waste& tiny = totals.tiny;
  consider(
      "tiny_copies", tiny, tuning::least_tiny_copies, "Many tiny copies cost",
      text("{} copies under {} moved {} in all, and took {} each.", tiny.count,
           size_text(tuning::tiny_copy_bytes), size_text(tiny.bytes),
           time_text(tiny.seconds / static_cast<double>(std::max<std::uint64_t>(tiny.count, 1)))),
      "Move them as one transfer: hostlink::copy with a list of segments, hostlink.to_device with "
      "a dict or a list, or copy_rows.");
  const waste& serial = totals.default_stream;
  consider("default_stream", serial, 1, "Taking turns in the default stream costs",
           text("{} copies of {} in all need {} with no kernel beside them. The default stream "
                "keeps copies and "
                "kernels from running at once.",
                serial.count, size_text(serial.bytes), time_text(serial.seconds)),
           "Overlap them: hostlink::pipeline, hostlink.prefetch for batches, or copy_async in a "
           "hostlink::stream.");
  consider("pinning_in_loop", totals.pinning, tuning::least_repeats, "Pinning in a loop costs",
           text("Host memory was released and then pinned again {} times, while the GPU waited.",
                totals.pinning.count),
           "Take it from the pool: hostlink::pinned_buffer or hostlink.pinned_empty. Or do not "
           "pin, and call hostlink::copy.");
  consider("allocating_in_loop", totals.allocating, tuning::least_repeats,
           "Allocating in a loop costs",
           text("Device memory was freed and then allocated again {} times, while the GPU waited.",
                totals.allocating.count),
           "Keep one hostlink::device_buffer outside the loop, or let a hostlink::pipeline hold "
           "the memory.");
  const waste& faults = totals.faults;
  consider(
      "managed_faults", faults, 1, "Page faults of managed memory cost",
      text("Faults moved {} in {}, at {:.1f} GB/s, over a link of about {:.0f}.",
           size_text(faults.bytes), time_text(faults.seconds), speed(faults),
           totals.model.link / 1e9),
      "Call hostlink::prefetch_to_async before the kernel, or hostlink::advise with a recipe.");
  std::ranges::sort(found, std::greater(),
                    [](const costed_finding& each) { return each.cost.saving; });
  return found;
}

std::string trace_verdict(const trace_totals& totals) {
  if (totals.process_count == 0) {
    return totals.problems.empty() ? "No process started CUDA, so there is nothing to report."
                                   : "Nothing could be traced.";
  }
  const std::vector found = findings_in(totals);
  if (found.empty()) {
    return totals.active_seconds > 0 ? "Nothing about this program's copies is worth changing."
                                     : "CUDA was started, but no copy or kernel was seen.";
  }
  const std::string others = found.size() > 2 ? text("are {} smaller findings", found.size() - 1)
                                              : "is one smaller finding";
  return found.front().what.summary + (found.size() > 1 ? text(" There {}.", others) : "");
}

}  // namespace hostlink::cli
