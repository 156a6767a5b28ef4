#include <cmath>

#include "backend/cpu/routing.h"
#include "engine/tiny_model.h"
#include "engine/weights/expert_cache.h"
#include "support/support.h"

namespace snug {
namespace {

std::vector<uint32_t> chosen_by(const Routing& routing, const std::vector<float>& scores,
                                const float* bias = nullptr) {
  std::vector<cpu::ChosenExpert> chosen(routing.chosen);
  cpu::choose_experts(routing, scores, bias, chosen);
  std::vector<uint32_t> experts(chosen.size());
  std::ranges::transform(chosen, experts.begin(), &cpu::ChosenExpert::expert);
  return experts;
}

TEST(Routing, BreaksTiesByNumberAndSurvivesScoresThatAreNotNumbers) {
  using Experts = std::vector<uint32_t>;
  EXPECT_EQ(chosen_by({2}, {1, 3, 1, 1}), (Experts{1, 0}));
  EXPECT_EQ(chosen_by({3}, {NAN, NAN, -5, NAN}), (Experts{2, 0, 1}));
  const Routing grouped{.chosen = 2, .scoring = Routing::Scoring::logistic, .groups = 2, .kept_groups = 1};
  EXPECT_EQ(chosen_by(grouped, {9, -9, 1, 2}), (Experts{3, 2})) << "the best expert's group is not the best";
  const float bias[] = {0, 1, 0, 0};
  EXPECT_EQ(chosen_by(grouped, {9, -9, 1, 2}, bias), (Experts{1, 0}));
}

TEST(ExpertCache, KeepsTheOftenUsedAndFollowsAChange) {
  const TinyModel tiny(kTinyHybrid);
  ExpertCache cache(tiny.description, 2);
  Random random(1);
  for (const uint32_t favourite : {6, 1}) {
    uint32_t late_misses = 0;
    for (int pass = 0; pass < 300; ++pass) {
      for (const uint32_t mixture : {0, 1}) {
        std::vector<uint32_t> row_counts(8);
        row_counts[favourite] = row_counts[random.below(8)] = 1;
        late_misses += pass >= 100 && cache.entry(mixture, favourite).slot == ExpertCache::kNone ? 1 : 0;
        cache.count_uses(mixture, row_counts, 1);
      }
    }
    EXPECT_EQ(late_misses, 0U) << "expert " << favourite;
  }
}

TEST(Experts, AreReadOnlyWhenRoutedToAndOnceAPass) {
  TinyModel tiny(kTinyHybrid);
  cpu::Device device(*cpu::usable_kernels().back(), 2);
  Reporter silent;
  Random random(2);
  const ModelPlan plan = tiny.plan(60);
  const uint64_t expert_bytes = plan.expert_bytes_on_disk / 16;
  ASSERT_EQ(plan.streamed_bytes_per_pass * 4 / plan.uncached_expert_bytes, 1U)
      << "only experts should stream";
  ASSERT_GT(plan.expert_slots, 3U);
  Runner runner(tiny.description, plan, tiny.open(), device, silent);
  const auto experts_read_for = [&](const std::vector<TokenId>& tokens) {
    Sequence sequence = runner.new_sequence();
    const Step step{&sequence, tokens, static_cast<uint32_t>(tokens.size())};
    const uint64_t counted = runner.weights().expert_counts().reads;
    tiny.read_bytes = 0;
    runner.forward({&step, 1});
    const uint64_t bytes =
        tiny.read_bytes - (plan.table_bytes_on_disk > 0 ? tokens.size() * 16 * sizeof(float) : 0);
    EXPECT_EQ(bytes, (runner.weights().expert_counts().reads - counted) * expert_bytes);
    return bytes / expert_bytes;
  };
  EXPECT_EQ(experts_read_for({5}), 4U) << "two in each layer";
  EXPECT_EQ(experts_read_for({5}), 0U);
  const uint64_t count = experts_read_for(tiny.random_tokens(16, random));
  EXPECT_GT(count, 4U);
  EXPECT_LE(count, 16U) << "there are no more";
}

TEST(Experts, AreReadBeforeTheirRouterRunsWithNoChangeToTheAnswer) {
  TinyModel tiny(R"("model_type": "qwen3_moe", "hidden_size": 32, "vocab_size": 50, "num_hidden_layers": 6,
      "num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 8, "num_experts": 32,
      "num_experts_per_tok": 4, "moe_intermediate_size": 16)");
  cpu::Device device(*cpu::usable_kernels().back(), 2);
  Reporter silent;
  Random random(2);
  const std::vector<TokenId> tokens = tiny.random_tokens(40, random);
  WeightStore::ExpertCounts counts;
  const auto logits_with = [&](uint32_t early_slots) {
    ModelPlan plan = tiny.plan(30);
    plan.ring_slots = plan.ring_slots - plan.early_slots + early_slots;
    plan.early_slots = early_slots;
    Runner runner(tiny.description, plan, tiny.open(), device, silent);
    Sequence sequence = runner.new_sequence();
    std::vector<float> logits;
    for (const TokenId& token : tokens) {
      const Step step{&sequence, {&token, 1}, 1};
      std::ranges::copy(logits_of(runner, runner.forward({&step, 1}), 0), std::back_inserter(logits));
    }
    counts = runner.weights().expert_counts();
    return logits;
  };
  const std::vector<float> expected = logits_with(0);
  EXPECT_EQ(counts.early_reads, 0U);
  for (const uint32_t early_slots : {2, 12}) {
    EXPECT_EQ(logits_with(early_slots), expected);
    EXPECT_GT(counts.right_early_reads, counts.early_reads / 4) << "chance would give an eighth";
    EXPECT_LT(counts.right_early_reads, counts.early_reads) << "some must have been taken back";
  }
}

}  // namespace
}  // namespace snug
