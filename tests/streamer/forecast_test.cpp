// Which orders a streamer learns. None of this needs a device.
#include "streamer/forecast.hpp"

#include <numeric>

#include "support/support.hpp"

namespace hostlink::test {
namespace {

using detail::forecast;
using turns = std::vector<std::size_t>;

int wrong_guesses(forecast& guess, const turns& pass) {
  int wrong = 0;
  for (const std::size_t group : pass) {
    wrong += guess.latest() != group && guess.ahead(0) != group ? 1 : 0;
    guess.note(group);
  }
  return wrong;
}

turns all_ahead(const forecast& guess) {
  turns found;
  while (const auto group = guess.ahead(found.size())) found.push_back(*group);
  return found;
}

TEST(forecast, begins_with_the_expected_order_and_wraps_round) {
  forecast guess(turns{2, 0, 0, 1});
  EXPECT_EQ(guess.latest(), std::nullopt);
  EXPECT_EQ(all_ahead(guess), (turns{2, 0, 1}));
  EXPECT_EQ(wrong_guesses(guess, {2, 2, 0}), 0);
  EXPECT_EQ(all_ahead(guess), (turns{1, 2, 0}));
}

TEST(forecast, learns_any_order_that_repeats) {
  for (const turns& pass : {turns{4, 3, 2, 1, 0}, turns{0, 1, 2, 3, 4, 0}, turns{0, 2, 4},
                            turns{0, 1, 2, 1, 3, 1, 4}, turns{0, 1, 2, 1, 2, 1, 2, 3}}) {
    forecast guess(turns{0, 1, 2, 3, 4});
    for (int round = 0; round < 3; ++round) wrong_guesses(guess, pass);
    for (int round = 0; round < 3; ++round) {
      EXPECT_EQ(wrong_guesses(guess, pass), 0) << testing::PrintToString(pass);
    }
  }
}

TEST(forecast, follows_a_decoder_that_runs_many_times_after_its_encoder) {
  forecast guess(turns{0, 1, 2, 3, 4, 5});
  EXPECT_EQ(wrong_guesses(guess, {0, 1, 2, 3, 4, 5}), 0);
  EXPECT_EQ(wrong_guesses(guess, {3, 4, 5}), 1);
  for (int token = 0; token < 2000; ++token) ASSERT_EQ(wrong_guesses(guess, {3, 4, 5}), 0);
}

TEST(forecast, looks_only_a_little_ahead_after_a_wrong_guess) {
  turns pass(100);
  std::iota(pass.begin(), pass.end(), 0);
  forecast guess(pass);
  EXPECT_EQ(all_ahead(guess).size(), detail::tuning::turns_ahead);
  guess.note(50);
  EXPECT_EQ(all_ahead(guess), (turns{51}));
  guess.note(51);
  EXPECT_EQ(all_ahead(guess), (turns{52, 53}));
}

TEST(forecast, guesses_nothing_after_a_group_that_it_has_never_seen) {
  forecast guess(turns{});
  EXPECT_EQ(wrong_guesses(guess, {7, 8}), 2);
  EXPECT_EQ(all_ahead(guess), turns{});
  guess.note(7);
  EXPECT_EQ(all_ahead(guess), (turns{8}));
}

}  // namespace
}  // namespace hostlink::test
