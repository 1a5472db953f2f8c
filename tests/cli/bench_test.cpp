#include "bench/workspace.hpp"
#include "cli/command.hpp"
#include "output.hpp"

namespace hostlink::test {
namespace {

using cli::json;

TEST(bench_command, prints_a_table_that_says_if_it_is_emulated) {
  const auto [status, out, err] = run_hostlink("bench --max-size '0.5 MiB'");
  EXPECT_EQ(status, 0);
  EXPECT_EQ(err, "") << "there is no progress line off a terminal";
  for (const char* phrase : {"Upload", "Download", "Both at once", "Device to device", " 1 B",
                             "512 KiB", "CUDA pageable", "CUDA pinned", "GB/s"}) {
    EXPECT_TRUE(holds(out, phrase));
  }
  EXPECT_EQ(out.starts_with("EMULATED"), emulated());
}

TEST(bench_command, gives_consistent_json_for_a_file) {
  scratch_folder folder;
  const std::string file = folder.write("my d\xE4ta.bin", std::string(5000, '\0'));
  const auto [status, out, err] = run_hostlink("bench --json --max-size 64K '" + file + "'");
  ASSERT_EQ(status, 0) << err;
  const json document = json::parse(out);
  EXPECT_EQ(document.at("schema_version"), 1);
  EXPECT_EQ(document.at("device").at("emulated"), emulated());
  EXPECT_EQ(document.at("data").at("bytes"), 5000);
  EXPECT_EQ(document.at("data").at("cut_short"), false);

  std::set<std::size_t> sizes;
  for (const json& each : document.at("results")) {
    const std::string direction =
        each.at("direction") == "through_kernel" ? json("both") : each.at("direction");
    const double moved = each.at("bytes").get<double>() * (direction == "both" ? 2 : 1);
    const double speed = each.at("gb_per_s");
    EXPECT_DOUBLE_EQ(speed, moved / each.at("seconds").get<double>() / 1e9);
    EXPECT_DOUBLE_EQ(each.at("share_of_link").get<double>(),
                     speed / document.at("link").at(direction).at("gb_per_s").get<double>());
    sizes.insert(each.at("bytes").get<std::size_t>());
  }
  EXPECT_EQ(sizes, (std::set<std::size_t>{1, 16, 256, 4096, 5000}));
  EXPECT_EQ(document.at("results").size(), sizes.size() * 14);

  EXPECT_TRUE(holds(run_hostlink("bench --max-size 1K '" + file + "'").out, "the first 1 KiB"));
}

TEST(bench_command, measures_each_kind_of_memory_or_says_why_not_and_each_pair_of_devices) {
  const auto [status, out, err] = run_hostlink("bench --json --max-size 1000");
  ASSERT_EQ(status, 0) << err;
  const json document = json::parse(out);
  ASSERT_EQ(document.at("memory").size(), 13U);
  for (const json& row : document.at("memory")) {
    const bool refused = traits_of(0).paradigm == unified_memory::limited &&
                         row.at("group") == "managed" && row.at("method") != "faulting";
    EXPECT_EQ(row.at("refusal").is_string(), refused) << row;
    EXPECT_EQ(row.at("gb_per_s").is_number(), !refused) << row;
  }
  EXPECT_EQ(document.at("peers").size(), device_count() * device_count());
  for (const json& row : document.at("peers")) {
    EXPECT_EQ(row.at("p2p"), std::ranges::count(traits_of(row.at("from").get<int>()).peers,
                                                row.at("to").get<int>()) > 0);
  }
  EXPECT_EQ(
      json::parse(run_hostlink("bench --json --max-size 1 --device 0").out).at("peers").size(), 1U);
}

TEST(bench_command, names_the_cause_of_bad_input) {
  scratch_folder folder;
  const std::string path = folder.path();
  expect_refusal(run_hostlink("bench " + path + "/absent"), 1, "absent\": No such file");
  expect_refusal(run_hostlink("bench " + path), 1, "Is a directory");
  expect_refusal(run_hostlink("bench " + folder.write("empty", "")), 1, "is empty");
  expect_refusal(run_hostlink("bench --device 99"), 1, "Device 99 does not exist");
  expect_refusal(run_hostlink("bench --max-size 900T"), 1, "at most");
  expect_refusal(run_hostlink("bench", "HOSTLINK_THREADS=abc"), 1, "HOSTLINK_THREADS is \"abc\"");
  expect_refusal(run_hostlink("bench", "HOSTLINK_DEVICE= CUDA_VISIBLE_DEVICES="), 1,
                 "HOSTLINK_DEVICE=emulated");
  expect_refusal(run_hostlink("bench --max-size 1 >/dev/full"), 1, "Writing the result failed");
  expect_refusal(run_hostlink("bench --max-size 3parsecs"), 2, "not a unit");
  expect_refusal(run_hostlink("bench --max-size 0"), 2, "at least 1 byte");
  expect_refusal(run_hostlink("bnech"), 2, "bnech");
  expect_refusal(run_hostlink(""), 2, "bench");
}

TEST(bench_command, its_check_finds_one_byte_that_was_not_copied) {
  constexpr std::size_t size = 100'000;
  cli::workspace space(0, size);
  std::istringstream zeros(std::string(10, '\0'));
  space.fill_from(zeros);
  for (const auto what : {cli::flow::upload, cli::flow::download, cli::flow::device_to_device}) {
    for (const cli::method how : cli::methods_of(what)) {
      const auto [dst, src] = space.ends_of(what, how);
      space.spoil(what, how, size);
      copy(dst, src, size - 1);
      EXPECT_EQ(space.find_wrong_byte(what, how, size), size - 1);
      copy(dst, src, size);
      EXPECT_EQ(space.find_wrong_byte(what, how, size), std::nullopt);
    }
  }
}

}  // namespace
}  // namespace hostlink::test
