// Which draft snug's own CUDA kernels get, on true shapes.

#include "backend/cuda/costs/table.h"
#include "plan/guess_forecast.h"
#include "support/shapes.h"
#include "support/support.h"

namespace snug::cuda {
namespace {

constexpr Workload kAnswer = {.context_tokens = 768, .prompt_tokens = 512, .new_tokens = 256};

// With an H100's rates.
PlanRequest request_for(const ModelDescription& model, double gib, size_t count = 1) {
  const GpuBudget gpu{.bytes = static_cast<uint64_t>(gib * kGiB),
                      .link_bytes_per_second = 46e9,
                      .vram_bytes_per_second = kSustainedShare * 3350e9,
                      .context_bytes = 527 * kMiB};
  return {.models = {{&model, kAnswer}},
          .threads = 4,
          .gpus = {
              .gpus = std::vector(count, gpu), .costs = std::make_shared<Table>(Packable()), .team_size = 1}};
}

SpeculativePlan plan_for(const PlanRequest& request, Speculate wish = Speculate::automatic) {
  SpeculativePlan planned = make_plan(request, wish, 64 * kGiB).value();
  for (const GpuShare& share : planned.plan.models[0].gpu.gpus)
    EXPECT_LE(share.planned_bytes(), share.budget_bytes);
  return planned;
}

TEST(DraftPlan, PutsANarrowCopyInSpareVramOnly) {
  const ModelDescription model = describe_shape(kLlama8b);
  for (const PlanRequest& request : {request_for(model, 78), request_for(model, 10, 2)}) {
    const SpeculativePlan planned = plan_for(request);
    ASSERT_EQ(planned.method, GuessMethod::self);
    EXPECT_EQ(draft_bits(*planned.with_copy), 4.5);
    EXPECT_FALSE(planned.plan.models[0].gpu.exceeds_vram(*planned.with_copy));
    EXPECT_LT(planned.forecast.token_seconds, planned.forecast.check_seconds / 1.25);
  }
  EXPECT_EQ(plan_for(request_for(model, 14.53)).method, GuessMethod::lookup);
  const SpeculativePlan asked = plan_for(request_for(model, 14.53), Speculate::self);
  EXPECT_TRUE(asked.with_copy && asked.with_copy->drafts_from_top_bytes);
  EXPECT_EQ(plan_for(request_for(describe_shape(kMixture30b), 78)).method, GuessMethod::lookup);
}

// An H100 was measured at 3.05 ms for such a draft, and 82 ms for the check.
TEST(DraftPlan, DraftsFromTopBytesInHalfTheModelsSizeAndFromACopyInLess) {
  const ModelDescription model = describe_shape(kLlama8b);
  const SpeculativePlan half = plan_for(request_for(model, 8));
  ASSERT_TRUE(half.with_copy && half.with_copy->drafts_from_top_bytes);
  EXPECT_NEAR(half.forecast.draft_seconds, 3.05e-3, 0.8e-3);
  EXPECT_NEAR(half.forecast.check_seconds, 82e-3, 20e-3);
  EXPECT_GT(1 / half.forecast.token_seconds, 90);

  const SpeculativePlan less = plan_for(request_for(model, 6));
  ASSERT_EQ(less.method, GuessMethod::self);
  EXPECT_EQ(draft_bits(*less.with_copy), 5.5);
  EXPECT_GT(1 / less.forecast.token_seconds, 30);
  const SpeculativePlan least = plan_for(request_for(model, 4));
  EXPECT_TRUE(least.with_copy && least.with_copy->drafts_from_top_bytes)
      << "no copy fits, but they halve the link's work";
}

TEST(DraftPlan, RoundsAQuantisedCheckpointFurtherIfThatGains) {
  const ModelDescription model = describe_shape(
      kLlama8b, R"("quantization_config": {"quant_method": "gptq", "bits": 8, "group_size": 128})");
  const SpeculativePlan planned = plan_for(request_for(model, 6));
  ASSERT_EQ(planned.method, GuessMethod::self);
  EXPECT_LT(draft_bits(*planned.with_copy), 6);
  EXPECT_EQ(plan_for(request_for(describe_shape(kCodeLlama34bGptq), 12), Speculate::self).method,
            GuessMethod::lookup);
}

TEST(DraftPlan, PutsADraftModelOnTheGpuInsideItsBudget) {
  const ModelDescription model = describe_shape(kLlama8b);
  const ModelDescription draft = describe_shape(kLlama1b);
  PlanRequest request = request_for(model, 16);
  request.models.push_back({&draft});
  const Plan plan = plan_for(request).plan;
  EXPECT_FALSE(plan.models[0].gpu.exceeds_vram(model));
  EXPECT_LT(plan.models[1].resident_bytes, kMiB);
  EXPECT_GT(plan.models[0].gpu.gpus[0].draft_bytes, draft.stored_bytes());
  EXPECT_LT(plan.models[0].gpu.gpus[0].draft_bytes, draft.stored_bytes() + 128 * kMiB);

  request.gpus = request_for(model, 2).gpus;
  const Plan small = plan_for(request).plan;
  EXPECT_FALSE(small.models[1].gpu.is_used());
  EXPECT_EQ(small.models[0].gpu.gpus[0].draft_bytes, 0U);
}

}  // namespace
}  // namespace snug::cuda
