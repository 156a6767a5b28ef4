#include "plan/speculation.h"

#include "plan/copy_bits.h"
#include "plan/published_plans.h"
#include "support/random.h"
#include "support/shapes.h"
#include "support/support.h"

namespace snug {
namespace {

constexpr Workload kLongAnswer = {.context_tokens = 288,
                                  .encoder_tokens = 32,
                                  .decoder_tokens = 256,
                                  .prompt_tokens = 32,
                                  .new_tokens = 256};

PlanRequest request_for(const ModelDescription& model, const Workload& workload = kLongAnswer) {
  return {.models = {{&model, workload}}, .threads = 2, .held_bytes = 16 * kMiB};
}

GuessMethod automatic_method(std::string_view shape, uint64_t budget_bytes,
                             const Workload& workload = kLongAnswer) {
  const ModelDescription model = describe_shape(shape);
  return make_plan(request_for(model, workload), Speculate::automatic, budget_bytes).value().method;
}

TEST(SpeculativePlan, HasACopyOnlyWhereThatPays) {
  EXPECT_EQ(automatic_method(kLlama1b, kGiB), GuessMethod::self);
  EXPECT_EQ(automatic_method(kGpt2, 210 * kMiB), GuessMethod::self);
  EXPECT_EQ(automatic_method(kLlama1b, 4 * kGiB), GuessMethod::lookup) << "nothing streams";
  EXPECT_EQ(automatic_method(kLlama1b, 2200 * kMiB), GuessMethod::lookup) << "little streams";
  EXPECT_EQ(automatic_method(kLlama1b, 512 * kMiB), GuessMethod::lookup) << "four bits do not fit";
  EXPECT_EQ(automatic_method(kCodeLlama34bGptq, 8 * kGiB), GuessMethod::lookup);
  EXPECT_EQ(automatic_method(kMixture30b, 24 * kGiB), GuessMethod::lookup);
  EXPECT_EQ(automatic_method(kHybrid27b, 24 * kGiB), GuessMethod::self);
  Workload workload = kLongAnswer;
  workload.new_tokens = 3;
  EXPECT_NE(automatic_method(kLlama1b, kGiB, workload), GuessMethod::self) << "making it takes longer";
  workload = kLongAnswer;
  workload.concurrency = 32;
  workload.pool_tokens = 1024;
  EXPECT_NE(automatic_method(kLlama1b, kGiB, workload), GuessMethod::self) << "two cores are busy already";
}

TEST(SpeculativePlan, HasNoCopyOfMatricesWithScalesHoweverLargeTheHead) {
  EXPECT_FALSE(can_draft_for_itself(
      describe_shape(kCodeLlama34bGptq, R"("num_hidden_layers": 1, "vocab_size": 250000)")));
}

TEST(SpeculativePlan, GivesTheCopyAsManyBitsAsFit) {
  const ModelDescription model = describe_shape(kLlama1b);
  double bits = 4.5;
  for (const uint64_t mib : {800, 900, 1000, 1100, 1200}) {
    const SpeculativePlan planned = make_plan(request_for(model), Speculate::self, mib * kMiB).value();
    const CopySize copy = size_of_copy(*planned.with_copy);
    EXPECT_GT(copy.bits_per_weight, bits);
    EXPECT_GT(copy.bytes, planned.plan.models[0].resident_bytes / 100 * 98) << mib;
    bits = copy.bits_per_weight;
  }
  const SpeculativePlan ample = make_plan(request_for(model), Speculate::self, 8 * kGiB).value();
  EXPECT_EQ(size_of_copy(*ample.with_copy).bits_per_weight, 8.5);
  EXPECT_EQ(ample.plan.models[0].streamed_bytes_per_pass, 0U);
}

TEST(SpeculativePlan, PutsTheCopyInVramThatTheModelOverflows) {
  const ModelDescription model = describe_shape(kLlama70b);
  PlanRequest request = request_for(model);
  request.threads = 16;
  request.gpus = under_ggml({{24 * kGiB}, {24 * kGiB}});
  const SpeculativePlan planned = make_plan(request, Speculate::automatic, 192 * kGiB).value();
  ASSERT_EQ(planned.method, GuessMethod::self);
  const GpuPlan& gpu = planned.plan.models[0].gpu;
  for (WeightId id = model.weights.size(); id < planned.with_copy->weights.size(); ++id) {
    ASSERT_NE(gpu.site_of(id), kHost);
    ASSERT_TRUE(ggml_type_of(*planned.with_copy->weights[id].encoding));
  }
  EXPECT_GT(size_of_copy(*planned.with_copy).bits_per_weight, 5.2);

  // With less, the copy lies in RAM and has only what the GPU lacks.
  request.gpus = under_ggml({{24 * kGiB}});
  const SpeculativePlan in_ram = make_plan(request, Speculate::automatic, 48 * kGiB).value();
  ASSERT_EQ(in_ram.method, GuessMethod::self);
  EXPECT_FALSE(in_ram.plan.models[0].gpu.holds_copy);
  EXPECT_LT(in_ram.with_copy->weights.size(), planned.with_copy->weights.size());
}

TEST(SpeculativePlan, KeepsAnyBudgetFromTheSmallestUp) {
  Random random(2);
  const ModelDescription draft = describe_shape(kGpt2);
  for (const std::string_view shape : {kLlama1b, kGpt2, kGemma4b, kFlanT5Xxl, kCodeLlama34bGptq}) {
    const ModelDescription model = describe_shape(shape);
    for (int trial = 0; trial < 8; ++trial) {
      SCOPED_TRACE(fmt::format("trial {} of {}", trial, shape));
      PlanRequest request = request_for(model);
      Workload& workload = request.models[0].workload;
      workload.concurrency = random.one_of({1, 1, 5});
      if (random.below(3) == 0) workload.pass_rows = random.from_to(1, 64);
      if (random.below(2) == 0) request.gpus = under_ggml({{random.from_to(1, 8) * kGiB}});
      const uint64_t plain_floor = smallest_budget_bytes(request);
      const bool has_draft = trial % 4 == 3;
      if (has_draft) request.models.push_back({&draft});
      const Speculate wish = std::array{Speculate::automatic, Speculate::lookup, Speculate::self,
                                        Speculate::automatic}[trial % 4];

      const uint64_t floor = smallest_budget_bytes(request, wish);
      EXPECT_TRUE(wish != Speculate::automatic || has_draft || floor == plain_floor);
      EXPECT_FALSE(make_plan(request, wish, floor - kMiB));
      for (const uint64_t budget : {floor, floor + model.stored_bytes() * random.below(100) / 100}) {
        const Plan plan = make_plan(request, wish, budget).value().plan;
        uint64_t bytes = plan.overhead_bytes + plan.workspace_bytes;
        for (const ModelPlan& placed : plan.models) bytes += placed.arena_bytes();
        EXPECT_LE(bytes, plan.peak_bytes);
        EXPECT_LE(plan.peak_bytes, budget);
        for (const GpuShare& share : plan.models[0].gpu.gpus)
          EXPECT_LE(share.planned_bytes(), share.budget_bytes);
        EXPECT_TRUE(!has_draft || plan.models.at(1).streamed_bytes_per_pass == 0);
      }
    }
  }
}

}  // namespace
}  // namespace snug
