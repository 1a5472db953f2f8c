#include <hostlink/error.hpp>

#include <CLI/CLI.hpp>

#include <cstdio>
#include <exception>
#include <functional>
#include <new>
#include <set>
#include <string>
#include <vector>

#include "base/parse.hpp"
#include "base/text.hpp"
#include "bench/command.hpp"
#include "info/report.hpp"
#include "model/hardware.hpp"
#include "plan/plan.hpp"
#include "run/command.hpp"
#include "trace/command.hpp"
#include "verify.hpp"

namespace {

namespace cli = hostlink::cli;

constexpr int failure_status = 1;
constexpr int usage_status = 2;
constexpr int damaged_status = 3;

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
  return std::to_string(hostlink::parse_size(size, "the value"));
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
  bench->add_option("--html", options.html, "Also write a page with charts")->type_name("FILE");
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

struct info_options {
  std::optional<int> device;
  bool json = false;
};

void add_info(CLI::App& app, info_options& options) {
  CLI::App* info =
      app.add_subcommand("info", "Say whether this machine's copies are healthy, and if not, why");
  info->add_option("--device", options.device, "The one GPU to examine [all]");
  info->add_flag("--json", options.json, "Print JSON in place of the table");
  info->callback([&] {
    const cli::machine_facts machine = cli::examine_machine(options.device);
    std::fputs((options.json ? as_json(machine) : as_table(machine)).c_str(), stdout);
  });
}

CLI::App* add_verify(CLI::App& app, cli::verify_options& options) {
  CLI::App* verify = app.add_subcommand(
      "verify", "Check a checkpoint or a model's files for damage; needs no GPU");
  verify->add_option("PATH", options.path, "A file, or a folder to search")->required();
  verify->add_flag("--json", options.json, "Print JSON in place of the text");
  return verify;
}

CLI::App* add_wrapper(CLI::App& app, const char* name, const char* purpose,
                      cli::wrap_options& options) {
  CLI::App* wrapper = app.add_subcommand(name, purpose);
  wrapper->footer(
      hostlink::detail::text("The command comes last: hostlink {} [OPTIONS] -- COMMAND...", name));
  wrapper->add_flag("--json", options.json, "Report as JSON");
  wrapper->add_option("-o,--output", options.output, "Report to this file in place of stderr")
      ->type_name("FILE");
  wrapper->callback([&options, name] {
    if (!options.command.empty()) return;
    throw CLI::ValidationError(
        hostlink::detail::text("Give a command to run: hostlink {} -- COMMAND...", name));
  });
  return wrapper;
}

/// How many arguments are hostlink's own. The parser never sees a command's, which it would change.
int split_off_command(int argc, char** argv, std::vector<std::string>& command) {
  const std::vector<std::string> all(argv, argv + argc);
  if (argc < 2 || (all[1] != "run" && all[1] != "trace")) return argc;
  const std::set<std::string> with_value{"-o", "--output", "--html", "--timeline"};
  int own = 2;
  while (own < argc && all[own] != "--" && all[own].starts_with('-'))
    own += with_value.contains(all[own]) ? 2 : 1;
  if (own >= argc) return argc;
  command.assign(all.begin() + own + (all[own] == "--" ? 1 : 0), all.end());
  return own;
}

int run(int argc, char** argv) {
  CLI::App app("Copies between host memory and NVIDIA GPUs at the speed of the link.", "hostlink");
  app.set_version_flag("--version", "hostlink " HOSTLINK_VERSION);
  cli::bench_options bench;
  cli::plan_options plan;
  info_options info;
  cli::verify_options verify;
  cli::wrap_options wrap;
  add_bench(app, bench);
  add_info(app, info);
  add_plan(app, plan);
  CLI::App* trace =
      add_wrapper(app, "trace", "Find what a program's copies cost, and how to fix them", wrap);
  trace->add_option("--html", wrap.html, "Also write a page with the timeline")->type_name("FILE");
  trace->add_option("--timeline", wrap.timeline, "Also write every event, for Perfetto")
      ->type_name("FILE");
  const CLI::App* rerouting =
      add_wrapper(app, "run", "Speed up an unmodified program's pageable copies", wrap);
  const CLI::App* verifying = add_verify(app, verify);
  app.require_subcommand(0, 1);
  try {
    app.parse(split_off_command(argc, argv, wrap.command), argv);
  } catch (const CLI::ParseError& failure) {
    return app.exit(failure) == 0 ? 0 : usage_status;
  }
  if (app.get_subcommands().empty()) {
    std::fputs(app.help().c_str(), stderr);
    return usage_status;
  }
  if (*trace) return cli::run_traced(wrap).imitate();
  if (*rerouting) return cli::run_rerouted(wrap).imitate();
  const int status = *verifying && !cli::run_verify(verify) ? damaged_status : 0;
  if (std::fflush(stdout) == 0 && std::ferror(stdout) == 0) return status;
  std::perror("hostlink: Writing the result failed");
  return failure_status;
}

}  // namespace

int main(int argc, char** argv) {
  try {
    return run(argc, argv);
  } catch (const std::bad_alloc&) {
    std::fputs("hostlink: The host is out of memory.\n", stderr);
  } catch (const cli::launch_error& failure) {
    std::fprintf(stderr, "hostlink: %s\n", failure.what());
    return failure.status;
  } catch (const std::exception& failure) {
    std::fprintf(stderr, "hostlink: %s\n", failure.what());
  }
  return failure_status;
}
