// The sampling kernel against the processor's sampler, on the same logits.

#include <cstring>

#include "cuda/rig.h"
#include "support/support.h"

namespace snug::cuda {
namespace {

// More than a block has threads, and no multiple of them.
constexpr uint32_t kVocabulary = 2500;
constexpr std::string_view kWordy =
    R"("model_type": "llama", "dtype": "float16", "hidden_size": 16, "intermediate_size": 16,
    "vocab_size": 2500, "num_hidden_layers": 1, "num_attention_heads": 1)";
constexpr Workload kShort = {.context_tokens = 40, .pass_rows = 40};

class DeviceSampling : public testing::Test {
 protected:
  void run_pass() {
    runner.emplace(tiny.description, rig.plan, tiny.open(), host(), silent, rig.gpus);
    sequence.emplace(runner->pools(), 40);
    const Step step{&*sequence, history, 1};
    pass = runner->forward({&step, 1});
    const std::span<const float> values = logits_of(*runner, pass, 0);
    logits.assign(values.begin(), values.end());
  }

  void expect_same(Query query, size_t top_count) {
    std::vector<Choice> top(top_count);
    std::vector<Choice> expected_top(top_count);
    std::vector<float> copy = logits;
    query.top = expected_top;
    const Choice expected = sampler.answer(copy, query).choice;
    query.top = top;
    const Choice found = runner->result(pass, 0, query).choice;
    ASSERT_EQ(found.token, expected.token);
    ASSERT_NEAR(found.logprob, expected.logprob, 1e-5);
    for (size_t rank = 0; rank < top_count; ++rank) {
      ASSERT_EQ(top[rank].token, expected_top[rank].token);
      ASSERT_NEAR(top[rank].logprob, expected_top[rank].logprob, 1e-5);
    }
  }

  Weight& head() { return *std::ranges::find(tiny.description.weights, "lm_head.weight", &Weight::name); }

  Random random{12};
  TinyModel tiny{kWordy};
  Rig rig{tiny, kShort};
  Reporter silent;
  Sampler sampler{kVocabulary};
  std::vector<TokenId> history = tiny.random_tokens(30, random);
  std::optional<Runner> runner;
  std::optional<Sequence> sequence;
  PassId pass = 0;
  std::vector<float> logits;
};

TEST_F(DeviceSampling, ChoosesAsTheProcessorDoesUnderEverySetting) {
  run_pass();
  // Penalties only show on tokens that might be chosen.
  std::vector<Choice> likeliest(8);
  Sampler::score(logits, 0, likeliest);
  const auto likely = [&] { return likeliest[random.below(likeliest.size())].token; };
  for (int trial = 0; trial < 120; ++trial) {
    SCOPED_TRACE(trial);
    for (TokenId& token : history) token = random.below(3) == 0 ? likely() : random.below(kVocabulary);
    const std::vector<TokenBias> biases = {{likely(), -3}, {random.below(kVocabulary), 4}, {likely(), 1}};
    const std::vector<TokenId> banned = {likely(), likely(), kVocabulary + 5};
    std::vector<uint64_t> allowed(ceil_div(kVocabulary, 64));
    for (uint64_t& word : allowed) word = random.bits();
    const auto sometimes = [&]<typename Item>(const std::vector<Item>& list) {
      return std::span(list).first(random.below(3) == 0 ? list.size() : 0);
    };
    const size_t answer_start = random.below(30);
    const size_t counted_tokens = random.one_of<size_t>({0, 10, history.size() - 1, history.size()});
    History index(history.size(), kVocabulary);
    expect_same({.kind = Query::Kind::choice,
                 .history = history,
                 .sampling = {random.one_of({0.0, 1e-30, 0.1, 0.8, 3.0, 1e6}),
                              random.one_of<uint32_t>({0, 0, 1, 5, 900, 5000}),
                              random.one_of({1.0, 1.0, 0.9, 0.2, 1e-9}), random.one_of({0.0, 0.0, 0.3, 1.0}),
                              random.one_of({1.0, 1.0, 0.7, 1.4}), random.bits()},
                 .steering = {answer_start,
                              {random.one_of({0.0, 0.0, 0.4}), random.one_of({0.0, 0.0, -0.3, 0.6}),
                               random.below(2) == 0},
                              sometimes(biases),
                              sometimes(banned),
                              sometimes(allowed),
                              index.count(std::span(history).first(counted_tokens), answer_start),
                              counted_tokens}},
                random.one_of<size_t>({0, 0, 0, 3}));
  }
  expect_same({.kind = Query::Kind::score, .history = history, .token = kVocabulary - 1}, 20);
}

TEST_F(DeviceSampling, TakesABannedTokenIfNothingElseIsAllowed) {
  run_pass();
  std::vector<uint64_t> allowed(ceil_div(kVocabulary, 64));
  allowed[2] = 1;
  const TokenId banned[] = {128};
  for (const double temperature : {0.0, 1.0}) {
    const Query query{.kind = Query::Kind::choice,
                      .history = history,
                      .sampling = {temperature, 5, 0.9},
                      .steering = {.banned = banned, .allowed = allowed}};
    EXPECT_EQ(runner->result(pass, 0, query).choice.token, 128U);
  }
}

TEST_F(DeviceSampling, BreaksTiesAsTheProcessorDoes) {
  std::memset(&tiny.files[head().file][head().offset_bytes], 0, head().stored_bytes());
  run_pass();
  for (const double temperature : {0.0, 1.0})
    expect_same({.kind = Query::Kind::choice, .history = history, .sampling = {temperature, 3, 0.5}}, 4);
}

TEST_F(DeviceSampling, GivesNoTokenFromLogitsThatAreNoNumbers) {
  std::memset(&tiny.files[head().file][head().offset_bytes + 2222 * head().line_bytes()], 0xff, 2);
  run_pass();
  EXPECT_THROW(runner->result(pass, 0, {.kind = Query::Kind::choice, .history = history}), Error);
}

}  // namespace
}  // namespace snug::cuda
