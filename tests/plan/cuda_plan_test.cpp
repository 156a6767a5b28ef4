// Plans under snug's own CUDA kernels, on true shapes.

#include "backend/cuda/costs/steps.h"
#include "backend/cuda/costs/table.h"
#include "plan/speculation.h"
#include "support/random.h"
#include "support/shapes.h"
#include "support/support.h"

namespace snug::cuda {
namespace {

constexpr Workload kChat = {.context_tokens = 8192,
                            .encoder_tokens = 512,
                            .decoder_tokens = 512,
                            .prompt_tokens = 512,
                            .new_tokens = 128};

PlanRequest request_for(const ModelDescription& model, std::vector<GpuBudget> gpus, bool packs = true) {
  return {.models = {{&model, kChat}},
          .threads = 4,
          .gpus = {.gpus = std::move(gpus), .costs = std::make_shared<Table>(Packable{packs})}};
}

TEST(CudaPlan, IncidentDsModelLiesWholeOnItsGpuOnlyWhenPacked) {
  const ModelDescription model = describe_shape(kLlama8b);
  const GpuBudget a16{.bytes = static_cast<uint64_t>(14.53 * kGiB), .context_bytes = 527 * kMiB};
  ASSERT_GT(model.stored_bytes(), a16.bytes);
  const ModelPlan plan = make_plan(request_for(model, {a16}), 8 * kGiB)->models[0];
  const GpuShare& share = plan.gpu.gpus[0];
  EXPECT_EQ(plan.gpu_weight_bytes, model.stored_bytes() - 65 * 4096 * 2)
      << "all but the norms, which RAM has too";
  EXPECT_NEAR(8.0 * static_cast<double>(share.weight_bytes) / static_cast<double>(model.parameter_count()),
              12.1, 0.05);
  EXPECT_EQ(share.state_bytes, kGiB);
  EXPECT_EQ(plan.pass_rows, 512U);
  EXPECT_LE(share.planned_bytes(), a16.bytes);
  EXPECT_TRUE(make_plan(request_for(model, {a16}, false), 8 * kGiB)->models[0].gpu.exceeds_vram(model));
}

TEST(CudaPlan, ALayerOfLlamaIsEightStepsAndAPassOneRun) {
  const ModelDescription model = describe_shape(kLlama8b);
  const GpuPlan plan = make_plan(request_for(model, {{80 * kGiB}}), 8 * kGiB)->models[0].gpu;
  const Lowered lowered = lower(model, Matrices(model, {}), Programs(model, plan), 0, {512, 1}, true);
  ASSERT_EQ(lowered.runs.size(), 1U);
  // Besides: the embedding, two gathers, and the head's norm, product and sampling.
  EXPECT_EQ(lowered.runs[0].steps.size(), 32 * 8 + 6U);
}

TEST(CudaPlan, HoldsEveryBudget) {
  Random random(3);
  for (const std::string_view shape : {kLlama1b, kGpt2, kBloom7b, kPythia7b, kFlanT5Xxl}) {
    const ModelDescription model = describe_shape(shape);
    ASSERT_EQ(why_unsupported(model), "");
    for (int trial = 0; trial < 6; ++trial) {
      std::vector<GpuBudget> gpus(random.from_to(1, 4));
      for (GpuBudget& gpu : gpus) gpu.bytes = 500 * kMiB + model.stored_bytes() / 100 * random.below(70);
      PlanRequest request = request_for(model, gpus);
      request.models[0].workload.context_tokens = 1024;
      const SpeculativePlan planned =
          make_plan(request, random.one_of({Speculate::automatic, Speculate::self}), 256 * kGiB).value();
      const ModelPlan& plan = planned.plan.models[0];
      for (size_t site = 0; site < gpus.size(); ++site)
        EXPECT_LE(plan.gpu.gpus[site].planned_bytes(), gpus[site].bytes);
      // Only a plan with tiers keeps weights elsewhere, in the RAM that its GPUs read.
      const uint64_t held_bytes = plan.gpu_weight_bytes + plan.resident_weight_bytes;
      ASSERT_LE(held_bytes, model.stored_bytes());
      uint64_t mapped_bytes = 0;
      for (const GpuShare& share : plan.gpu.gpus) mapped_bytes += share.mapped_weight_bytes;
      // Packing saves a quarter at the most.
      EXPECT_GE(mapped_bytes, (model.stored_bytes() - held_bytes) / 4 * 3);
      EXPECT_EQ(mapped_bytes == 0, held_bytes == model.stored_bytes());
    }
  }
}

TEST(CudaPlan, AMixtureIsOneRunWithTwoMatricesForEachLayersExperts) {
  const ModelDescription model = describe_shape(kMixture30b);
  ASSERT_EQ(why_unsupported(model), "");
  const GpuPlan plan = make_plan(request_for(model, {{80 * kGiB}}), 8 * kGiB)->models[0].gpu;
  const Matrices matrices(model, {});
  // Besides: attention's two and the router; the embedding and the head.
  EXPECT_EQ(matrices.all.size(), 48 * 5 + 2U);
  EXPECT_EQ(lower(model, matrices, Programs(model, plan), 0, {512, 1}, true).runs.size(), 1U);
  EXPECT_NEAR(
      8.0 * static_cast<double>(plan.gpus[0].weight_bytes) / static_cast<double>(model.parameter_count()),
      12.3, 0.15);
}

TEST(CudaPlan, ExpertsLieWithTheirLayersOnSeveralGpusOrElseAreCached) {
  const ModelDescription model = describe_shape(kDeepSeekV3);
  ASSERT_EQ(why_unsupported(model), "");
  const auto plan_for = [&](uint64_t bytes) {
    return make_plan(request_for(model, std::vector<GpuBudget>(8, {bytes})), 64 * kGiB)->models[0].gpu;
  };
  const GpuPlan ample = plan_for(139 * kGiB);
  ASSERT_FALSE(ample.overflows(model));
  for (const GpuShare& share : ample.gpus) EXPECT_LE(share.planned_bytes(), share.budget_bytes);
  // The embedding and three dense layers come first.
  for (size_t index = 0; index < model.mixtures.size(); ++index)
    EXPECT_EQ(ample.site_of(model.mixtures[index]), ample.stage_sites[4 + index]);
  const GpuPlan tight = plan_for(80 * kGiB);
  EXPECT_EQ(tight.mixtures_on_host(model), 0U);
  EXPECT_TRUE(std::ranges::any_of(tight.expert_tiers, &ExpertTiers::is_cached));
}

}  // namespace
}  // namespace snug::cuda
