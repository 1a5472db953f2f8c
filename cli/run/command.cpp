#include "run/command.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <new>

#include "base/settings.hpp"
#include "base/text.hpp"
#include "base/tuning.hpp"
#include "run_protocol.hpp"
#include "wrap/preload.hpp"
#include "wrap/report.hpp"

namespace hostlink::cli {
namespace {

using inject::run_counters;

constexpr std::array<std::string_view, inject::outcome_count> outcome_keys{
    "handled", "small", "not_pageable", "capturing", "other"};

const run_counters& new_counters(const detail::descriptor& file) {
  void* map =
      file && ftruncate(file.get(), sizeof(run_counters)) == 0
          ? mmap(nullptr, sizeof(run_counters), PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0)
          : MAP_FAILED;
  if (map == MAP_FAILED) throw detail::io_error("memfd", "Making the counters");
  return *new (map) run_counters;
}

std::string cause_in(const run_counters& counters) {
  return {counters.cause.data(), strnlen(counters.cause.data(), counters.cause.size())};
}

std::string run_summary(const run_counters& counters) {
  const auto amount = [](const run_counters::tally& of) {
    return detail::text("{} in {} cop{}", detail::size_text(of.bytes), of.copies.load(),
                        of.copies == 1 ? "y" : "ies");
  };
  const std::array reasons{
      std::string(), "each under " + detail::size_text(detail::tuning::rerouted_bytes),
      std::string("not between pageable memory and a device"), std::string("captured into a graph"),
      "declined: " + printable(cause_in(counters))};
  std::string passed;
  for (std::size_t index = 1; index < reasons.size(); ++index) {
    const run_counters::tally& each = counters.by_outcome.at(index);
    if (each.copies > 0)
      passed += detail::text("  Left to CUDA: {}, {}\n", amount(each), reasons.at(index));
  }
  const run_counters::tally& handled = counters.by_outcome.front();
  if (handled.copies == 0 && passed.empty()) {
    passed =
        "  It saw no contiguous CUDA copy. It cannot reach a program that clears its "
        "environment.\n";
  }
  return detail::text("hostlink run: handled {}.\n{}", amount(handled), passed);
}

json run_document(const run_counters& counters, const wrap_options& options, const ending& end) {
  json document = new_document("run");
  document["child"] = json_of(options.command, end);
  for (std::size_t index = 0; index < outcome_keys.size(); ++index) {
    const run_counters::tally& each = counters.by_outcome.at(index);
    const std::string key(outcome_keys.at(index));
    json& entry = index == 0 ? document[key] : document["passed"][key];
    entry = {{"copies", each.copies.load()}, {"bytes", each.bytes.load()}};
  }
  document["passed"]["other"]["cause"] = counters.has_cause ? json(cause_in(counters)) : json();
  return document;
}

}  // namespace

ending run_rerouted(const wrap_options& options) {
  detail::settings::get();  // A malformed variable would otherwise only turn the engine off.
  result_file output(options.output);
  const auto file = detail::descriptor::adopt(memfd_create("hostlink-run", MFD_CLOEXEC));
  const run_counters& counters = new_counters(file);

  const preloaded_library library("libhostlink_preload.so");
  const ending end = run_child(
      options.command,
      library.added_to({{inject::engine_variable, companion_library("libhostlink_engine.so")},
                        {inject::counters_variable, path_for_others(file)}}));
  return reported(end, [&] {
    output.write(options.json ? json_text(run_document(counters, options, end))
                              : run_summary(counters));
  });
}

}  // namespace hostlink::cli
