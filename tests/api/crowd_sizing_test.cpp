// A server's default size on snug's own CUDA kernels, on true shapes.

#include "api/planning/crowd_sizing.h"

#include "backend/cuda/costs/table.h"
#include "plan/program.h"
#include "support/shapes.h"
#include "support/support.h"

namespace snug {
namespace {

constexpr uint64_t kRamBytes = 64 * kGiB;

GpuRequest in_order(size_t count, uint64_t bytes, bool packs = true) {
  return {.gpus = std::vector<GpuBudget>(count, {bytes}),
          .costs = std::make_shared<cuda::Table>(cuda::Packable{packs}),
          .team_size = 1};
}

PlanRequest server_for(const ModelDescription& model, const GpuRequest& gpus) {
  ModelOptions options{.context_tokens = 8192, .concurrency = 16};
  const Sizing sizing{.model = model, .options = options, .gpus = gpus};
  const auto sized = [&] { return sizing.for_serving([](uint32_t /*context*/) { return 0; }, kRamBytes); };
  raise_concurrency(options, sized, kRamBytes);
  return sized();
}

GpuPlan gpu_plan(const PlanRequest& request) { return make_plan(request, kRamBytes)->models[0].gpu; }

TEST(CrowdSizing, APassGoesThroughEachGpuOnceAndTheirCachesFillThem) {
  const ModelDescription model = describe_shape(kLlama70b);
  const GpuPlan plan = gpu_plan(server_for(model, in_order(4, 39 * kGiB)));
  EXPECT_EQ(plan.workload.concurrency, 256U);
  EXPECT_EQ(plan.pass_rows, 512U);
  const Programs programs(model, plan);
  std::vector<Site> sites;
  for (const snug::Run& run : programs.for_pass(Part::decoder, 1, 1).runs) sites.push_back(run.site);
  EXPECT_EQ(sites, (std::vector<Site>{0, 1, 2, 3}));
  // The weights leave about 48 GiB, and a token takes 320 KiB.
  EXPECT_GT(plan.workload.pool_tokens, 95'000U);
  EXPECT_LT(plan.workload.pool_tokens, 130'000U);
}

TEST(CrowdSizing, ThePoolGivesWayIfAGpuHoldsLessThanItSeemedTo) {
  const ModelDescription model = describe_shape(kLlama8b);
  const PlanRequest sized = server_for(model, in_order(1, 22 * kGiB));
  for (const GpuRequest& gpus : {in_order(1, 16 * kGiB), in_order(1, 22 * kGiB, false)}) {
    PlanRequest request = sized;
    request.gpus = gpus;
    EXPECT_TRUE(gpu_plan(request).exceeds_vram(model));
    request = sized;
    change_gpus(request, gpus, Speculate::automatic, kRamBytes);
    EXPECT_FALSE(gpu_plan(request).exceeds_vram(model));
    EXPECT_GT(request.models[0].workload.pool_tokens, 20'000U);
  }
  PlanRequest request = sized;
  change_gpus(request, sized.gpus, Speculate::automatic, kRamBytes);
  EXPECT_EQ(request.models[0].workload, sized.models[0].workload);
  change_gpus(request, {}, Speculate::automatic, kRamBytes);
  EXPECT_EQ(request.models[0].workload.pool_tokens, 8192U);
}

}  // namespace
}  // namespace snug
