// Windows, recurrent state and long sequences: what is kept, and that keeping it changes no answer.

#include <algorithm>

#include "engine/scheduler_bench.h"
#include "support/support.h"

namespace snug {
namespace {

using Tokens = std::vector<TokenId>;

constexpr uint32_t kLongContext = 256;
constexpr std::string_view kOnlyWindows =
    R"("model_type": "mistral", "hidden_size": 16, "intermediate_size": 16, "vocab_size": 50, "num_hidden_layers": 2,
       "num_attention_heads": 2, "num_key_value_heads": 1, "sliding_window": 20)";
constexpr std::string_view kLongRope =
    R"("model_type": "phi3", "hidden_size": 8, "intermediate_size": 16, "vocab_size": 50, "num_hidden_layers": 2,
       "num_attention_heads": 2, "original_max_position_embeddings": 100,
       "rope_scaling": {"type": "longrope", "short_factor": [1, 1.5], "long_factor": [2, 9]})";
// One key stands for the tokens of four pages.
constexpr std::string_view kCompressed =
    R"("model_type": "deepseek_v4", "hidden_size": 8, "moe_intermediate_size": 8, "vocab_size": 50, "num_hidden_layers": 2,
       "num_attention_heads": 2, "head_dim": 16, "q_lora_rank": 8, "o_groups": 2, "o_lora_rank": 4, "hc_mult": 2,
       "hc_sinkhorn_iters": 2, "n_routed_experts": 2, "num_experts_per_tok": 1, "num_hash_layers": 0, "sliding_window": 20,
       "compress_ratios": [128, 4], "compress_rate_hca": 64, "index_n_heads": 2, "index_head_dim": 8, "index_topk": 4)";
constexpr std::string_view kShapes[] = {kTinyGptOss,   kOnlyWindows, kTinyHybrid,
                                        kTinyDeepSeek, kLongRope,    kCompressed};

class State : public testing::Test {
 protected:
  cpu::Device device{*cpu::usable_kernels().back(), 1};
  Random random{8};
};

std::vector<float> last_logits(Runner& runner, Sequence& sequence, std::span<const TokenId> tokens) {
  sequence.aim_at(tokens.size());
  PassId pass = 0;
  while (sequence.tokens().size() < tokens.size()) {
    const std::span<const TokenId> unseen = tokens.subspan(sequence.tokens().size());
    const Step step{&sequence, unseen.first(std::min<size_t>(unseen.size(), runner.plan().pass_rows)), 1};
    pass = runner.forward({&step, 1});
  }
  const std::span<const float> logits = logits_of(runner, pass, 0);
  return {logits.begin(), logits.end()};
}

TEST_F(State, AWindowHoldsOnlyItsLastPagesAndGivesTheSameBits) {
  TinyModel tiny(kOnlyWindows);
  Bench trimmed(tiny, 1, kLongContext, device, kLongContext, 100);
  Bench whole(tiny, 8, kLongContext, device, kLongContext, 100);
  ASSERT_EQ(trimmed.runner.pools()[0].sort(), PagePool::Sort::window);
  ASSERT_EQ(whole.runner.pools()[0].sort(), PagePool::Sort::whole);
  const Tokens tokens = tiny.random_tokens(kLongContext, random);
  Sequence sequences[] = {trimmed.runner.new_sequence(), whole.runner.new_sequence()};
  EXPECT_EQ(last_logits(trimmed.runner, sequences[0], tokens),
            last_logits(whole.runner, sequences[1], tokens));
  const PagePool& pool = trimmed.runner.pools()[0];
  EXPECT_EQ(pool.page_count() - pool.free_count(), ceil_div(20 + kRollBackTokens, kPageTokens));
}

TEST_F(State, ACompressedCacheHasAPageOnlyForEachKey) {
  TinyModel tiny(kCompressed);
  Bench bench(tiny, 1, kLongContext, device, kLongContext, 100);
  const PagePool& pool = *std::ranges::find(bench.runner.pools(), 4U, &PagePool::spacing);
  EXPECT_EQ(pool.page_count(), kLongContext / 64);
  Sequence sequence = bench.runner.new_sequence();
  last_logits(bench.runner, sequence, tiny.random_tokens(150, random));
  EXPECT_EQ(pool.page_count() - pool.free_count(), 2U);
  sequence.roll_back_to(127);
  EXPECT_EQ(sequence.tokens().size(), 127U);
}

TEST_F(State, RollingBackAnyDistanceLeavesNoTrace) {
  for (const std::string_view shape : kShapes) {
    TinyModel tiny(shape);
    Bench bench(tiny, 1, kLongContext, device, kLongContext, 100);
    Bench fresh(tiny, 1, kLongContext, device, kLongContext, 100);
    Sequence sequence = bench.runner.new_sequence();
    Tokens tokens;
    for (int round = 0; round < 25; ++round) {
      tokens.resize(tokens.size() -
                    random.below(std::min<size_t>(random.one_of({3, 30, 30, 200}), tokens.size()) + 1));
      sequence.roll_back_to(std::min(tokens.size(), sequence.tokens().size()));
      ASSERT_LE(sequence.tokens().size(), tokens.size());
      const Tokens more = tiny.random_tokens(random.from_to(1, 70), random);
      if (tokens.size() + more.size() > kLongContext) continue;
      tokens.insert(tokens.end(), more.begin(), more.end());
      sequence.keep_state_near(tokens.size());
      Sequence alone = fresh.runner.new_sequence();
      ASSERT_EQ(last_logits(bench.runner, sequence, tokens), last_logits(fresh.runner, alone, tokens))
          << shape << ", round " << round;
    }
  }
}

TEST_F(State, AChatKeepsMostOfItsLastTurn) {
  const std::pair<std::string_view, size_t> cases[] = {
      {kOnlyWindows, 147}, {kCompressed, 147}, {kTinyHybrid, 128}};
  for (const auto& [shape, kept_tokens] : cases) {
    TinyModel tiny(shape);
    Bench bench(tiny, 1, kLongContext, device, kLongContext, 100, {}, true);
    JobOrder order{.prompt = tiny.random_tokens(150, random), .most_new_tokens = 20};
    bench.finish(order);
    order.prompt[147] = (order.prompt[147] + 1) % 50;
    EXPECT_EQ(bench.finish(order)->cached_tokens, kept_tokens) << shape;
  }
}

TEST_F(State, ARepeatedOrContinuedPromptIsNotComputedAgain) {
  for (const std::string_view shape : kShapes) {
    TinyModel tiny(shape);
    Bench bench(tiny, 1, kLongContext, device, kLongContext, 100);
    JobOrder order{.prompt = tiny.random_tokens(205, random), .most_new_tokens = 2};
    const auto first = bench.finish(order);
    const auto second = bench.finish(order);
    EXPECT_EQ(second->cached_tokens, 192U) << shape;
    EXPECT_EQ(results_of(*first, 2), results_of(*second, 2)) << shape;
    order.prompt.resize(240, 7);
    EXPECT_EQ(bench.finish(order)->cached_tokens, 192U) << shape;
  }
}

TEST_F(State, TheSchedulerGivesTheTokensOfAPlainLoop) {
  for (const std::string_view shape : kShapes) {
    TinyModel tiny(shape);
    const JobOrder order{.prompt = tiny.random_tokens(90, random), .most_new_tokens = 20};
    const auto job = Bench(tiny, 2, kLongContext, device, kLongContext, 100).finish(order);
    Bench other(tiny, 1, kLongContext, device, kLongContext, 100);
    ASSERT_EQ(results_of(*job, 20), results_by_hand(other.runner, order)) << shape;
  }
}

TEST_F(State, RecurrentStateIsKeptWhereTwoPromptsPart) {
  TinyModel tiny(kTinyHybrid);
  Bench bench(tiny, 4, 4096, device, kLongContext, 100);
  const Tokens stem = tiny.random_tokens(70, random);
  for (const uint32_t cached_tokens : {0, 0, 64, 64}) {
    JobOrder order{.prompt = tiny.random_tokens(150, random), .most_new_tokens = 1};
    std::ranges::copy(stem, order.prompt.begin());
    EXPECT_EQ(bench.finish(order)->cached_tokens, cached_tokens);
  }
}

// Its last 1,100 tokens are an answer, whose pages a sequence as long then takes.
TEST(Swap, KeepsThePagesOfAPausedSequenceAndARecentRecurrentState) {
  constexpr uint32_t kPages = 75;
  for (const bool has_swap : {false, true}) {
    PagePool pools[] = {{kPages, PagePool::Sort::whole, 0, 1, has_swap ? kPages : 0},
                        {2, PagePool::Sort::recurrent, 0, 1, has_swap ? 6U : 0U}};
    const Tokens texts[] = {Tokens(1200, 1), Tokens(1200, 2)};
    for (const Tokens& text : texts) {
      Sequence sequence(pools, 1200);
      sequence.keep_state_near(100);
      for (const TokenId& token : text) {
        ASSERT_TRUE(sequence.make_room(1));
        sequence.begin_pass({&token, 1});
        sequence.append({&token, 1}, true);
      }
      EXPECT_EQ(pools[0].free_count(), 0U);
    }
    EXPECT_EQ(Sequence(pools, 1200).reuse_pages(texts[0]), has_swap ? 1024U : 0U);
  }
}

TEST_F(State, SimulatedCrowdsGetTheAnswersThatTheyWouldAlone) {
  for (const std::string_view shape : kShapes) {
    TinyModel tiny(shape);
    for (const uint32_t pool_tokens : {kLongContext, 2 * kLongContext, 1600U}) {
      SCOPED_TRACE(fmt::format("{}, a pool of {}", shape, pool_tokens));
      Bench bench(tiny, 3, pool_tokens, device, kLongContext, 100);
      const std::vector<std::shared_ptr<Job>> jobs =
          bench.serve_crowd(tiny, pool_tokens < 1600 ? 12 : 40, random);
      EXPECT_TRUE(pool_tokens < 1600 || bench.scheduler.counts().cached_tokens > 0);
      for (const PagePool& pool : bench.runner.pools()) EXPECT_EQ(pool.free_count(), pool.page_count());
      expect_answers_as_alone(jobs, [&] { return Bench(tiny, 1, kLongContext, device, kLongContext, 100); });
    }
  }
}

}  // namespace
}  // namespace snug
