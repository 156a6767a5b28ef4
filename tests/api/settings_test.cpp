// The budget, and the sampling that a request ends up with.

#include <cmath>

#include "api/opening/generation_defaults.h"
#include "api/planning/budget.h"
#include "support/support.h"
#include "support/warnings.h"

namespace snug {
namespace {

class Budgets : public testing::Test {
 protected:
  Budget asking(std::optional<uint64_t> bytes) {
    Budget budget(bytes, {1000 * kMiB, 50 * kMiB, "the limit"});
    budget.warn_if_lowered(warnings);
    return budget;
  }

  Warnings warnings;
};

TEST_F(Budgets, AreWhatWasAskedForIfThatIsFree) {
  EXPECT_EQ(asking(1000 * kMiB).bytes(), 1000 * kMiB);
  EXPECT_EQ(asking(1000 * kMiB).origin(), "--ram");
  EXPECT_EQ(asking(std::nullopt).bytes(), 950 * kMiB);
  EXPECT_EQ(asking(std::nullopt).origin(), "the limit, less a margin");
  EXPECT_EQ(warnings.text, "");
  EXPECT_EQ(asking(2 * kGiB).bytes(), 950 * kMiB);
  EXPECT_NE(warnings.text.find("lowered to 950 MiB"), std::string::npos) << warnings.text;
}

TEST_F(Budgets, ByDefaultGiveUpTheirMarginBeforeRefusing) {
  Budget budget = asking(std::nullopt);
  budget.require(100 * kMiB, "m", "");
  EXPECT_EQ(budget.bytes(), 950 * kMiB);
  budget.require(990 * kMiB, "m", "");
  EXPECT_EQ(budget.bytes(), 990 * kMiB);
  EXPECT_TRUE(fails_with(ErrorKind::does_not_fit,
                         {"m needs at least 1001 MiB", "the limit", "Make that much"},
                         [&] { budget.require(1000 * kMiB + 1, "m", ""); }));
}

TEST_F(Budgets, ThatWereAskedForNeverGrowButNameOneThatWorks) {
  constexpr uint64_t kFloorBytes = 100 * kMiB + 1;
  try {
    asking(100 * kMiB).require(kFloorBytes, "m", ", or else");
    FAIL() << "nothing was thrown";
  } catch (const Error& error) {
    EXPECT_EQ(error.kind(), ErrorKind::does_not_fit);
    EXPECT_TRUE(std::string_view(error.what()).ends_with("Pass --ram 101MiB or more, or else."))
        << error.what();
    EXPECT_EQ(error.min_ram_bytes(), 101 * kMiB);
    EXPECT_TRUE(asking(error.min_ram_bytes()).could_hold(kFloorBytes));
  }
}

class Defaults : public testing::Test {
 protected:
  // With no generation_config.json if its text is empty.
  GenerationDefaults from(std::string_view generation_config, std::string_view config = "{}") {
    const TempFolder folder;
    if (!generation_config.empty()) folder.write("generation_config.json", generation_config);
    return {folder.path(), Config::read(folder.write("config.json", config)), 100};
  }
};

TEST_F(Defaults, AreGreedyUntilSomeoneAsksForSampling) {
  EXPECT_EQ(from("").resolve({}).temperature, 0);
  const GenerationDefaults greedy = from(R"({"temperature": 0.6, "top_p": 0.9})");
  EXPECT_EQ(greedy.resolve({.seed = 1}).temperature, 0);
  EXPECT_EQ(greedy.resolve({.top_k = 5}).temperature, 0.6);
  EXPECT_EQ(greedy.resolve({.temperature = 2}).top_p, 0.9);
}

TEST_F(Defaults, YieldToEachOption) {
  const GenerationDefaults defaults = from(
      R"({"do_sample": true, "temperature": 0.6, "top_k": 20, "top_p": 0.9, "min_p": 0.1, "repetition_penalty": 1.1})");
  const auto text_of = [](const Sampling& sampling) {
    return fmt::format("{} {} {} {} {}", sampling.temperature, sampling.top_k, sampling.top_p, sampling.min_p,
                       sampling.repetition_penalty);
  };
  EXPECT_EQ(text_of(defaults.resolve({})), "0.6 20 0.9 0.1 1.1");
  EXPECT_EQ(text_of(defaults.resolve({1.5, 0, 0.5, 0.25, 2.5})), "1.5 0 0.5 0.25 2.5");
  EXPECT_EQ(defaults.resolve({.seed = 9}).seed, 9U);
  EXPECT_NE(defaults.resolve({}).seed, defaults.resolve({}).seed);
  EXPECT_EQ(from(R"({"top_k": -1})").resolve({}).top_k, 0U);
  EXPECT_EQ(from(R"({"top_p": 7})").resolve({}).temperature, 0);
}

TEST_F(Defaults, TakeSpecialTokensFromEitherFile) {
  constexpr std::string_view kConfig = R"({"eos_token_id": 2, "decoder_start_token_id": 5})";
  EXPECT_EQ(from("{}", kConfig).eos_tokens(), std::vector<TokenId>{2});
  EXPECT_EQ(from("{}", kConfig).decoder_start_token(), 5U);
  const GenerationDefaults own = from(R"({"eos_token_id": [7, 8], "decoder_start_token_id": 6})", kConfig);
  EXPECT_EQ(own.eos_tokens(), (std::vector<TokenId>{7, 8}));
  EXPECT_EQ(own.decoder_start_token(), 6U);
}

TEST_F(Defaults, TakeSettingsThatDoNothingForNone) {
  const GenerationDefaults defaults = from(
      "",
      R"({"num_beams": 1, "typical_p": 1.0, "bad_words_ids": null, "suppress_tokens": [100], "max_length": 20,
                   "num_beam_groups": 1, "diversity_penalty": 0.0, "early_stopping": false, "min_length": 0})");
  EXPECT_FALSE(defaults.settings().rules->changes_logits() || defaults.settings().rules->truncates());
  EXPECT_EQ(defaults.most_new_tokens(1), std::nullopt);
}

TEST_F(Defaults, LimitTheAnswerWhereThatLeavesRoom) {
  EXPECT_EQ(from(R"({"max_length": 50})").most_new_tokens(8), 42U);
  EXPECT_EQ(from(R"({"max_length": 50})").most_new_tokens(50), std::nullopt);
  EXPECT_EQ(from(R"({"max_length": 50, "max_new_tokens": 70})").most_new_tokens(8), 70U);
}

TEST_F(Defaults, RefuseASettingThatIsWrongOrNotApplied) {
  const std::pair<std::string_view, std::string_view> settings[] = {
      {"guidance_scale", "1.5"},
      {"penalty_alpha", "0.6"},
      {"num_beam_groups", "2"},
      {"token_healing", "true"},
      {"force_words_ids", "[[1]]"},
      {"dola_layers", R"("high")"},
      {"watermarking_config", R"({"bias": 2})"},
      {"max_time", "3"},
      {"bad_words_ids", "[1]"},
      {"bad_words_ids", "[[]]"},
      {"bad_words_ids", "[[100]]"},
      {"sequence_bias", "[[[1]]]"},
      {"forced_eos_token_id", "100"},
      {"num_beams", "0"},
      {"early_stopping", "1"},
      {"exponential_decay_length_penalty", "[1, 0]"},
      {"stop_strings", "[1]"}};
  for (const auto& [name, value] : settings) {
    const GenerationDefaults defaults = from(fmt::format(R"({{"{}": {}}})", name, value));
    EXPECT_TRUE(is_refused({"generation_config.json", name}, [&] { return defaults.settings(); }));
  }
  EXPECT_EQ(from(R"({"do_sample": true, "penalty_alpha": 0.6})").settings().beams.count, 1U);
}

TEST_F(Defaults, RefuseValuesOutOfRange) {
  EXPECT_TRUE(is_refused({"generation_config.json", "top_p"},
                         [&] { return from(R"({"do_sample": true, "top_p": 1.5})").resolve({}); }));
  const std::pair<std::string_view, SamplingOptions> options[] = {
      {"temperature", {.temperature = -1}},
      {"temperature", {.temperature = INFINITY}},
      {"top_p", {.top_p = 1.5}},
      {"min_p", {.min_p = NAN}},
      {"repetition_penalty", {.repetition_penalty = 0}}};
  for (const auto& option : options)
    EXPECT_TRUE(is_refused({option.first}, [&] { return from("").resolve(option.second); }));
}

}  // namespace
}  // namespace snug
