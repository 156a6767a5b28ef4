// Passes through ggml, on whatever GPU there is.

#include <cmath>

#include "backend/survey.h"
#include "backend/vulkan/costs/costs.h"
#include "backend/vulkan/driver.h"
#include "engine/pass_script.h"
#include "support/support.h"

namespace snug::gpu {
namespace {

struct Shape {
  const char* name;
  std::string_view members;
  std::string_view changes;
  bool has_flash_attention = false;
  bool has_q8_cache = false;
};

std::ostream& operator<<(std::ostream& out, const Shape& shape) { return out << shape.name; }

constexpr std::string_view kTinyFlash =
    R"("model_type": "bloom", "dtype": "float16", "hidden_size": 192, "vocab_size": 50, "n_layer": 2, "n_head": 3)";
constexpr Shape kShapes[] = {
    {"Llama", kTinyLlama},
    {"Gpt2", kTinyGpt2},
    {"T5", kTinyT5},
    {"Flash", kTinyFlash, "", true},
    {"Caps", kTinyGemma},
    {"LongRope", kTinyLongRope},
    {"GptOss", kTinyGptOss},
    {"FlashSinksInQ8", kTinyGptOss, R"("head_dim": 64, "num_experts_per_tok": 1)", true, true},
    {"Latents", kTinyDeepSeek},
    {"Hybrid", kTinyHybrid},
    {"HybridKernel", kTinyHybrid, R"("linear_key_head_dim": 128, "linear_value_head_dim": 128,
                                     "linear_num_key_heads": 2, "linear_num_value_heads": 6, "num_experts_per_tok": 8)"},
};

class Passes : public testing::TestWithParam<Shape> {};

TEST_P(Passes, AgreeWithTheProcessor) {
  static const std::vector<SurveyedGpu> found =
      survey_machine(ggml_driver(), find_present_gpus(), {.asks_for_software = true}).gpus;
  if (found.empty() || !found[0].is_usable()) GTEST_SKIP() << "NOT TESTED ON A GPU: none can be used";
  const Shape& shape = GetParam();
  TinyModel tiny(std::string(shape.members) + (shape.changes.empty() ? "" : ", ") +
                 std::string(shape.changes));
  ModelDescription& model = tiny.description;
  model.has_q8_cache = shape.has_q8_cache;
  const Workload workload = kScriptWorkload;
  const std::vector<float> expected = play(tiny, tiny.plan(100, workload), {});

  PlanRequest request{.models = {{&model, workload}},
                      .gpus = {{{kGiB, found[0].found->api, found[0].found->kind}},
                               Overflow::stream,
                               0,
                               std::make_shared<ggml_costs::Table>()}};
  ModelPlan plan = make_plan(request, 4 * kGiB)->models[0];
  const auto expect_agreement = [&](const char* placement) {
    ASSERT_TRUE(plan.gpu.is_used()) << placement;
    const std::unique_ptr<Accelerator> gpu =
        ggml_driver().make_accelerator(*found[0].found, model, plan.gpu, 0);
    const Refusals refusals = gpu->find_refusals();
    ASSERT_TRUE(refusals.stages.empty() && refusals.mixtures.empty() && gpu->allocate() && gpu->rehearse());

    const std::vector<float> logits = play(tiny, plan, std::vector{gpu.get()});
    ASSERT_EQ(logits.size(), expected.size());
    size_t wrong = 0;
    for (size_t i = 0; i < logits.size(); ++i) wrong += std::abs(logits[i] - expected[i]) <= 0.05 ? 0 : 1;
    EXPECT_EQ(wrong, 0U) << "of " << logits.size() << ", with " << placement;
  };
  for (const std::vector<Site>& stage : make_route(model, plan.gpu, false))
    EXPECT_EQ(std::ranges::count(stage, kHost), 0);
  for (const ggml_costs::Cells& cells : ggml_costs::lay_out_cells(model, workload, plan.gpu.pass_rows)) {
    EXPECT_EQ(cells.flash_attention, shape.has_flash_attention);
    EXPECT_EQ(cells.form == &kQ80, shape.has_q8_cache);
  }
  expect_agreement("all on the GPU");

  const GpuShare whole = plan.gpu.gpus[0];
  uint64_t& budget_bytes = request.gpus.gpus[0].bytes = whole.planned_bytes();
  const auto shrink_until = [&](bool (GpuPlan::*overflows)(const ModelDescription&) const) {
    for (; !(plan.gpu.*overflows)(model); budget_bytes -= whole.weight_bytes / 16)
      plan = make_plan(request, 4 * kGiB)->models[0];
  };
  if (!model.mixtures.empty()) {
    shrink_until(&GpuPlan::overflows);
    EXPECT_FALSE(plan.gpu.overflows_beyond_experts(model));
    expect_agreement("experts on the host");
  }
  shrink_until(&GpuPlan::overflows_beyond_experts);
  expect_agreement("other matrices on the host");
}

INSTANTIATE_TEST_SUITE_P(Shapes, Passes, testing::ValuesIn(kShapes), testing::PrintToStringParamName());

}  // namespace
}  // namespace snug::gpu
