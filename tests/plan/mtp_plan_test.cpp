#include "backend/cuda/costs/table.h"
#include "backend/vulkan/costs/costs.h"
#include "plan/speculation.h"
#include "support/shapes.h"
#include "support/support.h"

namespace snug {
namespace {

constexpr Workload kRequest = {.context_tokens = 1024, .prompt_tokens = 512, .new_tokens = 512};

class MtpPlan : public testing::Test {
 protected:
  [[nodiscard]] SpeculativePlan plan(Speculate wish, uint64_t budget_bytes) const {
    return make_plan(request, wish, budget_bytes).value();
  }

  ModelDescription model =
      describe_shape(R"("model_type": "qwen3_5_text", "dtype": "bfloat16", "mtp_num_hidden_layers": 1)");
  PlanRequest request{.models = {{&model, kRequest}}, .threads = 16};
};

TEST_F(MtpPlan, AutoTakesTheLayerWhereItFitsAndNeverRaisesTheFloor) {
  EXPECT_EQ(plan(Speculate::automatic, 32 * kGiB).method, GuessMethod::mtp);
  const uint64_t floor_bytes = smallest_budget_bytes(request, Speculate::off);
  EXPECT_EQ(smallest_budget_bytes(request, Speculate::automatic), floor_bytes);
  EXPECT_EQ(plan(Speculate::automatic, floor_bytes).method, GuessMethod::off);
  EXPECT_EQ(plan(Speculate::self, smallest_budget_bytes(request, Speculate::self)).method, GuessMethod::mtp);
}

TEST_F(MtpPlan, GuessingTakesOneMoreRecurrentState) {
  const auto pages = [&](Speculate wish) { return plan(wish, 32 * kGiB).plan.models[0].state_pages[0]; };
  ASSERT_TRUE(model.states[0].is_recurrent());
  EXPECT_EQ(pages(Speculate::lookup), pages(Speculate::off) + 1);
}

TEST_F(MtpPlan, OfTheGpuBackEndsOnlyOursGuessesForARecurrentModel) {
  request.gpus = {.gpus = {{.bytes = 40 * kGiB, .vram_bytes_per_second = 700e9}},
                  .costs = std::make_shared<cuda::Table>(cuda::Packable())};
  const SpeculativePlan planned = plan(Speculate::automatic, 8 * kGiB);
  ASSERT_EQ(planned.method, GuessMethod::mtp);
  EXPECT_FALSE(planned.plan.models[0].gpu.exceeds_vram(*planned.with_copy));
  request.gpus.costs = std::make_shared<ggml_costs::Table>();
  EXPECT_EQ(plan(Speculate::self, 8 * kGiB).method, GuessMethod::off);
}

TEST_F(MtpPlan, NeverMakesTheProcessorTakeOverFromAGpu) {
  request.gpus = {.gpus = {{.bytes = kMiB}}, .costs = std::make_shared<cuda::Table>(cuda::Packable())};
  request.gpus.gpus[0].bytes = plan(Speculate::off, 64 * kGiB).plan.models[0].gpu.least_vram_bytes;
  ASSERT_EQ(plan(Speculate::off, 64 * kGiB).plan.models[0].gpu.least_vram_bytes, 0U);
  for (const Speculate wish : {Speculate::automatic, Speculate::self})
    EXPECT_NE(plan(wish, 64 * kGiB).method, GuessMethod::mtp);
  EXPECT_EQ(plan(Speculate::automatic, 64 * kGiB).plan.models[0].gpu.least_vram_bytes, 0U);
}

}  // namespace
}  // namespace snug
