#include <hostlink/error.hpp>

#include <CLI/CLI.hpp>

#include <cstdio>
#include <exception>
#include <functional>
#include <new>
#include <string>

#include "base/parse.hpp"
#include "base/text.hpp"
#include "bench/command.hpp"
#include "model/hardware.hpp"
#include "plan/plan.hpp"

namespace {

namespace cli = hostlink::cli;

constexpr int failure_status = 1;
constexpr int usage_status = 2;

/// Replaces an argument as people type it with what `convert` makes of it. A refusal is wrong
/// usage.
CLI::Validator converted_by(const std::function<std::string(const std::string&)>& convert) {
  const auto check = [convert](std::string& value) -> std::string {
    try {
      value = convert(value);
      return "";
    } catch (const hostlink::error& failure) {
      return failure.what();
    }
  };
  return {check, ""};
}

std::string as_bytes(const std::string& size) {
  return std::to_string(hostlink::detail::parse_size(size, "the value"));
}

std::string as_seconds(const std::string& time) {
  return hostlink::detail::text("{}", hostlink::detail::parse_seconds(time, "the value"));
}

void add_bench(CLI::App& app, cli::bench_options& options) {
  CLI::App* bench = app.add_subcommand(
      "bench", "Measure plain CUDA and hostlink side by side, checking every byte");
  bench->add_option("FILE", options.file, "Use this file's bytes in place of random data");
  bench->add_option("--device", options.device, "The one GPU to use [0, and all for peers]");
  bench->add_option("--max-size", options.max_size, "The largest copy [1GiB, or the whole FILE]")
      ->transform(converted_by(as_bytes))
      ->type_name("SIZE");
  bench->add_flag("--json", options.json, "Print JSON in place of the table");
  bench->callback([&] {
    if (options.max_size == 0U) throw CLI::ValidationError("--max-size must be at least 1 byte.");
    cli::run_bench(options);
  });
}

void add_plan(CLI::App& app, cli::plan_options& options) {
  namespace model = hostlink::model;
  CLI::App* plan = app.add_subcommand("plan", "Predict what overlapping would gain; needs no GPU");
  plan->add_option("--gpu", options.gpu, "A preset, such as H100 or \"RTX 5090\"")
      ->transform(
          converted_by([](const auto& gpu) { return std::string(model::find_gpu(gpu).name); }));
  auto* link =
      plan->add_option("--link", options.link, "Such as \"PCIe 4.0 x8\" or NVLink-C2C")
          ->transform(converted_by([](const auto& name) { return model::find_link(name).name; }));
  plan->add_option("--measured", options.measured, "The output of bench --json")
      ->type_name("FILE")
      ->excludes(link);
  const CLI::Validator size = converted_by(as_bytes);
  plan->add_option("--in", options.bytes_in, "Bytes to upload")->transform(size)->type_name("SIZE");
  plan->add_option("--out", options.bytes_out, "Bytes to download")
      ->transform(size)
      ->type_name("SIZE");
  plan->add_option("--kernel", options.kernel_seconds, "The kernel's time [as if bound by memory]")
      ->transform(converted_by(as_seconds))
      ->type_name("TIME");
  plan->add_option("--chunks", options.chunks, "The number of chunks [the best]")
      ->check(CLI::Range(1, 1'000'000'000));
  plan->add_flag("--json", options.json, "Print JSON in place of the table");
  plan->callback([&] {
    if (options.bytes_in + options.bytes_out == 0) {
      throw CLI::ValidationError("Give the bytes to move, with --in or --out.");
    }
    if (!options.gpu && !options.measured && !(options.link && options.kernel_seconds)) {
      throw CLI::ValidationError("Give --gpu, or --measured, or both --link and --kernel.");
    }
    cli::run_plan(options);
  });
}

int run(int argc, char** argv) {
  CLI::App app("Copies between host memory and NVIDIA GPUs at the speed of the link.", "hostlink");
  app.set_version_flag("--version", "hostlink " HOSTLINK_VERSION);
  cli::bench_options bench;
  cli::plan_options plan;
  add_bench(app, bench);
  add_plan(app, plan);
  app.require_subcommand(0, 1);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& failure) {
    return app.exit(failure) == 0 ? 0 : usage_status;
  }
  if (app.get_subcommands().empty()) {
    std::fputs(app.help().c_str(), stderr);
    return usage_status;
  }
  if (std::fflush(stdout) == 0 && std::ferror(stdout) == 0) return 0;
  std::perror("hostlink: Writing the result failed");
  return failure_status;
}

}  // namespace

int main(int argc, char** argv) {
  try {
    return run(argc, argv);
  } catch (const std::bad_alloc&) {
    std::fputs("hostlink: The host is out of memory.\n", stderr);
  } catch (const std::exception& failure) {
    std::fprintf(stderr, "hostlink: %s\n", failure.what());
  }
  return failure_status;
}
