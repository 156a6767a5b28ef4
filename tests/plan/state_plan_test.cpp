// Where snug's own CUDA kernels keep the KV cache, on true shapes.

#include "backend/cuda/costs/table.h"
#include "plan/plan.h"
#include "support/shapes.h"
#include "support/support.h"

namespace snug::cuda {
namespace {

constexpr uint64_t kTokenBytes = 128 * kKiB;  // Llama-3-8B's.

class StatePlan : public testing::Test {
 protected:
  [[nodiscard]] PlanRequest request_for(uint64_t vram_bytes, uint32_t context) const {
    return {
        .models = {{&model, {.context_tokens = context, .prompt_tokens = context - 128, .new_tokens = 128}}},
        .gpus = {.gpus = {{vram_bytes}}, .costs = std::make_shared<Table>(Packable{})}};
  }
  [[nodiscard]] PlanRequest server_for(uint32_t pool_tokens) const {
    PlanRequest request = request_for(24 * kGiB, 4096);
    request.models[0].workload.concurrency = 16;
    request.models[0].workload.pool_tokens = pool_tokens;
    return request;
  }
  static GpuPlan plan_for(const PlanRequest& request, uint64_t ram_bytes) {
    const Plan plan = make_plan(request, ram_bytes).value();
    const GpuPlan& gpu = plan.models[0].gpu;
    EXPECT_LE(gpu.gpus[0].planned_bytes(), gpu.gpus[0].budget_bytes);
    EXPECT_GT(plan.peak_bytes, gpu.mapped_bytes());
    return gpu;
  }

  const ModelDescription model = describe_shape(kLlama8b);
};

TEST_F(StatePlan, ALongContextGivesWayToTheWeights) {
  const GpuPlan plan = plan_for(request_for(16 * kGiB, 65536), 32 * kGiB);
  const GpuShare& share = plan.gpus[0];
  EXPECT_EQ(plan.layers_on_host(model, 0), 0U);
  EXPECT_EQ(share.mapped_weight_bytes / kGiB, 0U) << "only the token table leaves VRAM";
  const uint64_t vram_tokens = share.vram_tokens.value_or(0);
  EXPECT_GT(vram_tokens * kTokenBytes, 4 * kGiB);
  const uint64_t missing_bytes = (65536 - vram_tokens) * kTokenBytes;
  EXPECT_EQ(share.state_bytes, vram_tokens * kTokenBytes + missing_bytes / 32) << "and one layer's to gather";
  EXPECT_NEAR(share.mapped_state_bytes, missing_bytes, kMiB);
  EXPECT_EQ(share.link_bytes_per_pass, missing_bytes - 64 * kTokenBytes);
}

TEST_F(StatePlan, ItKeepsAShareOfTheRoomWhereWeightsOverflowAnyway) {
  EXPECT_FALSE(plan_for(request_for(6 * kGiB, 4096), 32 * kGiB).gpus[0].vram_tokens);
  const GpuShare share = plan_for(request_for(6 * kGiB, 65536), 32 * kGiB).gpus[0];
  const uint64_t quarter_bytes = (share.state_bytes + share.weight_bytes) / 4;
  EXPECT_NEAR(share.state_bytes, quarter_bytes, 64 * kMiB);
}

TEST_F(StatePlan, WhereRamIsShortOrCannotBePinnedTheWeightsGiveWay) {
  PlanRequest request = request_for(16 * kGiB, 65536);
  EXPECT_LT(smallest_budget_bytes(request), kGiB);
  const GpuPlan plan = plan_for(request, kGiB);
  EXPECT_GT(plan.gpus[0].state_bytes, 7 * kGiB);
  EXPECT_TRUE(plan.reads_disk());

  request.gpus.may_pin = false;
  EXPECT_EQ(plan_for(request, 32 * kGiB).gpus[0].state_bytes, 8 * kGiB);
}

TEST_F(StatePlan, WhatNoVramCouldHoldIsPartOfTheSmallestBudget) {
  const PlanRequest request = request_for(4 * kGiB, 65536);
  const uint64_t ram_bytes = smallest_budget_bytes(request);
  EXPECT_GT(ram_bytes, 4 * kGiB);
  EXPECT_LT(ram_bytes, 6 * kGiB);
  EXPECT_EQ(plan_for(request, ram_bytes).layers_on_host(model, 0), 0U);
}

TEST_F(StatePlan, SwapTakesOnlySpareRam) {
  PlanRequest request = server_for(32768);
  EXPECT_EQ(plan_for(request, 256 * kGiB).swap_tokens, 4 * 32768U);
  EXPECT_EQ(plan_for(request, 10 * kGiB).swap_tokens, 4 * kGiB / kTokenBytes);
  EXPECT_EQ(plan_for(request, smallest_budget_bytes(request)).swap_tokens, 0U);
  request.gpus.swap_bytes = 3 * kGiB;
  EXPECT_NEAR(plan_for(request, 10 * kGiB).mapped_bytes(), 3 * kGiB, 16 * kTokenBytes + kMiB);
  request.gpus.swap_bytes = 30 * kGiB;
  EXPECT_GT(plan_for(request, 10 * kGiB).mapped_bytes(), 9 * kGiB);
}

TEST_F(StatePlan, ThereIsNoSwapWhereItCouldNotPay) {
  EXPECT_EQ(plan_for(request_for(24 * kGiB, 4096), 64 * kGiB).swap_tokens, 0U) << "a lone sequence";
  PlanRequest request = server_for(32768);
  request.gpus.gpus[0].link_bytes_per_second = 1e8;
  EXPECT_EQ(plan_for(request, 64 * kGiB).swap_tokens, 0U);
}

}  // namespace
}  // namespace snug::cuda
