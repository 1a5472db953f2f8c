#include "plan/plan.hpp"

#include <cstdio>

#include "base/text.hpp"
#include "base/tuning.hpp"
#include "model/overlap.hpp"
#include "output.hpp"
#include "plan/machine.hpp"

namespace hostlink::cli {
namespace {

using detail::text;
using detail::time_text;

struct prediction {
  planned_machine machine;
  double bytes_in;
  double bytes_out;
  bool kernel_assumed;
  model::stage_times times;
  std::size_t best_chunks;
  std::size_t chunks;

  [[nodiscard]] double overlapped() const {
    return times.overlapped(chunks, detail::tuning::chunk_seconds);
  }
  /// How much of something that the GPU does at `per_second` fits in the time of moving one byte.
  [[nodiscard]] std::optional<double> per_byte(std::optional<double> per_second) const {
    if (!per_second) return std::nullopt;
    return *per_second * times.copy_floor() / (bytes_in + bytes_out);
  }
};

prediction predict(const plan_options& options) {
  const planned_machine machine = machine_for(options);
  const auto in = static_cast<double>(options.bytes_in);
  const auto out = static_cast<double>(options.bytes_out);
  double kernel = 0;
  if (options.kernel_seconds) {
    kernel = *options.kernel_seconds;
  } else if (machine.memory_bytes_per_second) {
    kernel = (in + out) / *machine.memory_bytes_per_second;
  }
  const auto times = model::stage_times::of(machine.link.speed, in, out, kernel);
  const std::size_t best = times.best_chunks(detail::tuning::chunk_seconds);
  return {machine, in, out, !options.kernel_seconds, times, best, options.chunks.value_or(best)};
}

std::string as_table(const prediction& plan) {
  const auto& [upload, download, both] = plan.machine.link.speed;
  const model::stage_times& times = plan.times;
  std::string table = text("{} on {}: {:.1f} GB/s up, {:.1f} down, {:.1f} both at once\n\n",
                           plan.machine.gpu.value_or("A GPU"), plan.machine.link.name, upload / 1e9,
                           download / 1e9, both / 1e9);
  const auto row = [&](std::string_view name, double seconds, const std::string& note) {
    table += text("{:<11}{:>11}  {}\n", name, time_text(seconds), note);
  };
  row("Upload", times.upload, text("{:.4g} GB", plan.bytes_in / 1e9));
  row("Kernel", times.compute,
      text("{:.1f}% of the serial time{}", 100 * times.kernel_share(),
           plan.kernel_assumed ? ", if it is bound by memory" : ""));
  row("Download", times.download, text("{:.4g} GB", plan.bytes_out / 1e9));
  table += "\n";
  row("Serial", times.serial(), "one after another");
  row("Overlapped", plan.overlapped(),
      text("in {} chunk{}; the best number is {}", plan.chunks, plan.chunks == 1 ? "" : "s",
           plan.best_chunks));
  row("Floor", times.floor(), times.compute > times.copy_floor() ? "the kernel" : "the link");

  table += text("\nA kernel of {} would hide the copies.\n", time_text(times.copy_floor()));
  if (const auto passes = plan.per_byte(plan.machine.memory_bytes_per_second)) {
    table += text("That is {:.1f} passes over the bytes in GPU memory.\n", *passes);
  }
  if (const auto operations = plan.per_byte(plan.machine.float32_per_second)) {
    table += text("It is {:.0f} float32 operations for each byte.\n", *operations);
  }
  return table;
}

std::string as_json(const prediction& plan) {
  const model::link& link = plan.machine.link;
  json document = new_document("plan");
  document.update(
      {{"gpu", or_null(plan.machine.gpu)},
       {"link",
        {{"name", link.name},
         {"upload_gb_per_s", link.speed.upload / 1e9},
         {"download_gb_per_s", link.speed.download / 1e9},
         {"both_gb_per_s", link.speed.both / 1e9}}},
       {"upload_seconds", plan.times.upload},
       {"kernel_seconds", plan.times.compute},
       {"download_seconds", plan.times.download},
       {"serial_seconds", plan.times.serial()},
       {"overlapped_seconds", plan.overlapped()},
       {"floor_seconds", plan.times.floor()},
       {"kernel_share", plan.times.kernel_share()},
       {"chunks", plan.chunks},
       {"best_chunks", plan.best_chunks},
       {"to_hide_the_copies",
        {{"kernel_seconds", plan.times.copy_floor()},
         {"memory_passes", or_null(plan.per_byte(plan.machine.memory_bytes_per_second))},
         {"float32_per_byte", or_null(plan.per_byte(plan.machine.float32_per_second))}}}});
  return json_text(document);
}

}  // namespace

void run_plan(const plan_options& options) {
  const prediction plan = predict(options);
  std::fputs((options.json ? as_json(plan) : as_table(plan)).c_str(), stdout);
}

}  // namespace hostlink::cli
