#include <cuda_runtime_api.h>
#include <dlfcn.h>

#include <csignal>

#include "cli/command.hpp"
#include "trace/findings.hpp"
#include "trace/recording.hpp"
#include "trace/report.hpp"

namespace hostlink::test {
namespace {

using cli::json;
using detail::text;
using id_list = std::vector<std::string_view>;

/// A described process, on a link of 50 GB/s. Stream 7 is the default, and 8 waits for it. Times
/// are in microseconds.
class described_trace : public testing::Test {
 protected:
  void SetUp() override {
    run.totals.model = {"a link", false, 50e9, 50e9};
    reader.feed("process 1 program\nstream 7 default\nstream 8 blocking\nname 0 work\n");
  }

  static std::string span(std::int64_t start, std::int64_t length) {
    return text("{} {}", 1 + (1000 * start), 1 + (1000 * (start + length)));
  }
  void kernel(std::int64_t start, std::int64_t length, int stream) {
    reader.feed(text("kernel {} 0 {} 0\n", span(start, length), stream));
  }
  void upload(std::int64_t start, std::int64_t length, int stream, const char* memory,
              std::size_t size) {
    reader.feed(
        text("copy {} 0 {} upload {} {} {}\n", span(start, length), stream, memory, size, start));
  }
  void call(std::int64_t start, std::int64_t length, const char* kind) {
    reader.feed(text("call {} 1 {} {}\n", span(start, length), kind, start));
  }
  /// Ten copies and ten kernels of 1 ms, one after another or side by side.
  void chunks(int copy_stream, int kernel_stream, bool overlapped) {
    for (int chunk = 9; chunk >= 0; --chunk) {
      const int start = chunk * (overlapped ? 1000 : 2000);
      kernel(start + 1000, 1000, kernel_stream);
      upload(start, 1000, copy_stream, "pinned", 50'000'000);
    }
  }

  id_list found() {
    reader.finish();
    id_list ids;
    for (const auto& each : findings_in(run.totals)) ids.push_back(each.what.id);
    return ids;
  }

  cli::recording run;
  cli::process_reader reader{run, 42};
};

TEST_F(described_trace, that_overlaps_has_no_finding) {
  chunks(20, 21, true);
  EXPECT_EQ(found(), id_list{});
  EXPECT_NEAR(run.totals.overlapped_seconds, 9e-3, 1e-9);
  EXPECT_NEAR(run.totals.active_seconds, 11e-3, 1e-9);
}

TEST_F(described_trace, blames_the_default_stream_for_the_shorter_side) {
  chunks(8, 7, false);
  kernel(20'000, 5000, 7);
  EXPECT_EQ(found(), id_list{"default_stream"});
  EXPECT_NEAR(run.totals.default_stream.saving, 10e-3, 1e-9);
}

TEST_F(described_trace, does_not_blame_it_for_streams_that_it_cannot_hold_up) {
  chunks(7, 20, false);
  EXPECT_EQ(found(), id_list{});
}

TEST_F(described_trace, ranks_findings_by_their_cost) {
  upload(0, 200'000, 20, "pageable", 1'000'000'000);
  for (int index = 0; index < 2000; ++index) {
    call(200'000 + (10 * index), 8, "copy");
    upload(200'000 + (10 * index), 2, 20, "pinned", 100);
  }
  reader.feed(text("fault {0} 0 0\nfault {0} 0 100000000\n", span(300'000, 52'000)));
  EXPECT_EQ(found(), (id_list{"pageable_copies", "managed_faults", "tiny_copies"}));
  EXPECT_NEAR(run.totals.pageable.saving, 0.18, 1e-4);
  EXPECT_NEAR(run.totals.faults.saving, 0.05, 1e-9);
  EXPECT_NEAR(run.totals.tiny.saving, 0.016, 1e-4);
}

/// Forty pageable uploads of 2 ms each.
class described_uploads : public described_trace {
 protected:
  bool is_taken_for_a_model(std::size_t sizes, int kernel_time, bool downloads = false) {
    for (std::size_t index = 0; index < 40; ++index) {
      const auto start = static_cast<std::int64_t>(10'000 * index);
      upload(start, 2000, 20, "pageable", 10'000'000 + (index % sizes));
      kernel(start + 2000, kernel_time, 20);
      if (downloads)
        reader.feed(text("copy {} 0 20 download pageable 4 0\n", span(start + 9000, 1)));
    }
    EXPECT_EQ(found(), id_list{"pageable_copies"});
    return findings_in(run.totals)
        .at(0)
        .what.remedy.starts_with(
            "For the 381.5 MiB that look like a model being loaded, use "
            "hostlink.torch.from_pretrained");
  }
};

TEST_F(described_uploads, of_many_sizes_are_a_model) { EXPECT_TRUE(is_taken_for_a_model(7, 10)); }
TEST_F(described_uploads, of_two_sizes_are_batches) { EXPECT_FALSE(is_taken_for_a_model(2, 10)); }
TEST_F(described_uploads, between_long_kernels_are_batches) {
  EXPECT_FALSE(is_taken_for_a_model(7, 3000));
}
TEST_F(described_uploads, between_downloads_are_batches) {
  EXPECT_FALSE(is_taken_for_a_model(7, 10, true));
}

TEST_F(described_trace, tells_a_loop_from_setting_up_and_tearing_down) {
  call(0, 300'000, "free");
  for (int index = 0; index < 10; ++index) {
    call(300'000 + (5000 * index), 5000, "allocate");
    kernel(400'000 + (10'000 * index), 1000, 20);
    call(401'000 + (10'000 * index), 5000, "pin");
    call(402'000 + (10'000 * index), 3000, "pin");  // The driver's part of that call.
    call(406'000 + (10'000 * index), 2000, "unpin");
    call(600'000 + (5000 * index), 5000, "free");
  }
  EXPECT_EQ(found(), id_list{"pinning_in_loop"});
  EXPECT_EQ(run.totals.pinning.count, 9U);
  EXPECT_NEAR(run.totals.pinning.saving, 9 * 7e-3, 1e-9);
  EXPECT_EQ(run.totals.calls.at(static_cast<std::size_t>(cli::call_kind::pin)).count, 10U);
}

TEST_F(described_trace, counts_each_copy_of_a_batch_by_its_own_size) {
  reader.feed(text("copy {} 0 20 upload pinned {} 1 8\n", span(0, 1000), 16 * MiB));
  reader.finish();
  const cli::tally& batch =
      run.totals.copies.at({cli::copy_way::upload, cli::copy_memory::pinned, 64 * KiB});
  EXPECT_EQ(std::pair(batch.count, batch.bytes), std::pair(8UL, 16 * MiB));
}

TEST_F(described_trace, says_that_times_are_sums_once_two_threads_are_in_calls_together) {
  const auto report_after = [&](std::int64_t second_start) {
    cli::recording own;
    cli::process_reader of_own(own, 42);
    of_own.feed(text("process 1 program\ncall {} 1 copy 1\ncall {} 2 copy 2\n", span(0, 10),
                     span(second_start, 10)));
    of_own.finish();
    return cli::as_table({{"program"}, {}, own.totals});
  };
  EXPECT_FALSE(holds(report_after(10), "threads"));
  EXPECT_TRUE(holds(report_after(9), "Up to 2 threads"));
}

TEST_F(described_trace, that_is_long_keeps_exact_counts_and_a_small_picture) {
  run.picture.emplace();
  constexpr std::size_t rounds = (detail::tuning::trace_window_events / 2) + 1000;
  for (std::int64_t round = 0; std::cmp_less(round, rounds); ++round) {
    upload(10 * round, 4, 20, "pinned", 200'001);
    kernel((10 * round) + 3, 6, 21);
  }
  EXPECT_EQ(found(), id_list{});
  EXPECT_EQ(run.totals.copies.begin()->second.bytes, rounds * 200'001);
  EXPECT_NEAR(run.totals.overlapped_seconds, rounds * 1e-6, 3e-6);
  EXPECT_LT(run.picture->draw().size(), 500 * KiB);
}

TEST_F(described_trace, counts_what_makes_no_sense_as_dropped_and_joins_cut_lines) {
  reader.feed(
      "kernel 0 0 0 7 0\nkernel 9 5 0 7 0\nkernel 5 9 0 7 3\ncopy 5 9 0 7 sideways pinned 1 1\n"
      "copy -5 9 0 7 upload pinned 1 1\nnonsense\n\ndropped 10\nker");
  reader.feed("nel 5 9 0 7 0\n");
  EXPECT_EQ(found(), id_list{});
  EXPECT_EQ(run.totals.dropped, 17U);
  EXPECT_EQ(run.totals.kernels.at("work").count, 1U);
  EXPECT_EQ(run.totals.incomplete_count, 1U);
}

struct traced {
  explicit traced(const std::string& fault, const std::string& variables = "")
      : result(run_hostlink("trace --json -o " + folder.write("report", "") + " -- " +
                                test_program("planted") + " " + fault,
                            variables)),
        report(json::parse(run_command("cat " + (folder.path() / "report").string()).out)) {}

  /// As the program prints them.
  [[nodiscard]] std::string bytes_copied() const {
    std::map<std::string, std::size_t> total;
    for (const json& each : report.at("copies"))
      total[each.at("direction")] += each.at("bytes").get<std::size_t>();
    return text("{} {} ", total["upload"], total["download"]);
  }

  scratch_folder folder;
  command_result result;
  json report;
};

TEST(trace_command, names_the_one_planted_fault_and_counts_every_byte) {
  REQUIRE_GPU();
  for (const std::string fault :
       {"pageable_copies", "tiny_copies", "default_stream", "pinning_in_loop", "allocating_in_loop",
        "managed_faults", "overlapped", "prefetched"}) {
    const traced run(fault);
    EXPECT_EQ(run.result.status, 0) << run.result.err;
    std::string named;
    for (const json& each : run.report.at("findings")) named += each.at("id");
    EXPECT_EQ(named, fault == "overlapped" || fault == "prefetched" ? "" : fault) << run.report;
    EXPECT_TRUE(run.result.out.starts_with(run.bytes_copied())) << run.result.out << run.report;
    EXPECT_EQ(run.report.at("processes").at(0).at("complete"), true);
  }
}

/// The report on programs/fake_traced.cpp, which must end with `status`.
nlohmann::json trace_of_steps(const std::string& steps, int status) {
  const command_result result =
      run_hostlink(text("trace --json -- {} {}", test_program("fake_traced"), steps),
                   "HOSTLINK_CUPTI=" + test_program("libfake_cupti.so"));
  EXPECT_EQ(result.status, status) << result.err;
  return nlohmann::json::parse(result.err);
}

TEST(trace_command, keeps_the_records_of_a_process_that_skips_its_exit_handlers) {
  for (const char* steps :
       {"fork start batch _exit", "start batch _Exit", "start batch fork _exit"}) {
    auto report = trace_of_steps(steps, 3);
    EXPECT_EQ(report["copies"][0]["count"], 8) << steps;
    EXPECT_EQ(report["processes"][0]["complete"], true) << steps;
  }
}

TEST(trace_command, gives_way_to_the_programs_own_profiler_and_says_so) {
  auto report = trace_of_steps("start batch profile batch", 0);
  EXPECT_EQ(report["copies"][0]["count"], 8);
  EXPECT_TRUE(holds(report["problems"].dump(), "a profiler of its own"));
  EXPECT_TRUE(
      holds(trace_of_steps("profile start batch", 0)["problems"].dump(), "Another profiler"));
}

TEST(trace_command, reports_what_it_has_after_a_crash) {
  REQUIRE_GPU();
  const traced run("crash");
  EXPECT_EQ(run.report.at("child").at("signal"), SIGABRT);
  EXPECT_EQ(run.report.at("processes").at(0).at("complete"), false);
  EXPECT_TRUE(run.result.out.starts_with(run.bytes_copied())) << run.report;
}

TEST(trace_command, lets_the_program_run_and_says_why_if_cupti_is_missing_or_taken) {
  REQUIRE_GPU();
  const traced missing("overlapped", "HOSTLINK_CUPTI=/absent.so");
  EXPECT_EQ(missing.result.status, 0);
  EXPECT_TRUE(holds(missing.report.at("problems").dump(), "CUPTI cannot be loaded"));
  const std::string cupti = text("libcupti.so.{}", CUDART_VERSION / 1000);
  if (dlopen(cupti.c_str(), RTLD_LAZY) == nullptr)
    GTEST_SKIP() << "needs CUPTI on the library path";
  const traced taken("another_profiler", "HOSTLINK_CUPTI=" + cupti);
  EXPECT_EQ(taken.result.status, 0);
  EXPECT_TRUE(holds(taken.report.at("problems").dump(), "Another profiler"));
}

}  // namespace
}  // namespace hostlink::test
