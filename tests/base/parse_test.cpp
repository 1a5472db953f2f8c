#include "base/parse.hpp"

#include <utility>

#include "support/support.hpp"

namespace hostlink::test {
namespace {

TEST(parse_size, reads_sizes_as_people_type_them) {
  const std::vector<std::pair<std::string, std::size_t>> cases{{"0", 0},
                                                               {"4096", 4096},
                                                               {"17 B", 17},
                                                               {"100 bytes", 100},
                                                               {"512M", 512 * MiB},
                                                               {"512m", 512 * MiB},
                                                               {"512Mi", 512 * MiB},
                                                               {"2GiB", 2 * GiB},
                                                               {"2 gib", 2 * GiB},
                                                               {"1.5 gb", 1'500'000'000},
                                                               {"1.5G", 1536 * MiB},
                                                               {".5K", 512},
                                                               {"+64kB", 64'000},
                                                               {"1e9", 1'000'000'000},
                                                               {"1T", 1024 * GiB},
                                                               {" \t8 MiB\r\n", 8 * MiB},
                                                               {"\"8 MiB\"", 8 * MiB},
                                                               {"8\u00A0MiB", 8 * MiB}};
  for (const auto& [input, expected] : cases) {
    EXPECT_EQ(parse_size(input, "X"), expected) << input;
  }
}

TEST(parse_size, refuses_the_rest_naming_the_cause) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"", "no number"},           {"abc", "no number"},    {"nan", "no number"},
      {"inf", "no number"},        {"-1G", "negative"},     {"1,5G", "comma"},
      {"12 apples", "not a unit"}, {"1 000", "not a unit"}, {"1G2", "not a unit"},
      {"0x10", "not a unit"},      {"1.5", "fraction"},     {"1e400", "out of range"},
      {"99999P", "out of range"}};
  for (const auto& each : cases) {
    EXPECT_TRUE(fails(errc::invalid_argument, {"LIMIT", each.first, each.second},
                      [&] { std::ignore = parse_size(each.first, "LIMIT"); }));
  }
}

TEST(parse_integer, takes_a_whole_number_and_nothing_else) {
  EXPECT_EQ(detail::parse_integer(" 12\n"), 12);
  EXPECT_EQ(detail::parse_integer("+3"), 3);
  EXPECT_EQ(detail::parse_integer("-1"), -1);
  for (const char* bad : {"", "4x", "1.5", "+-2", "99999999999999999999"}) {
    EXPECT_EQ(detail::parse_integer(bad), std::nullopt) << bad;
  }
}

}  // namespace
}  // namespace hostlink::test
