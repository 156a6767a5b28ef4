#include "plan/plan.h"
#include "plan/published_plans.h"
#include "support/shapes.h"
#include "support/support.h"

namespace snug {
namespace {

constexpr std::string_view kQwen27b =
    R"("model_type": "qwen3_5_text", "hidden_size": 5120, "intermediate_size": 17408, "num_hidden_layers": 64,
       "num_attention_heads": 24, "num_key_value_heads": 4, "linear_num_value_heads": 48,
       "max_position_embeddings": 262144)";

// Much as llama.cpp's Q4_K_M has it: Q4_K, but Q6_K for the head and half of the down projections.
ModelDescription as_q4_k_m(ModelDescription model) {
  constexpr uint32_t kQ4K = 12;
  constexpr uint32_t kQ6K = 14;
  int downs = 0;
  for (Weight& weight : model.weights) {
    if (weight.role == WeightRole::vector) continue;
    const bool is_finer =
        weight.name == "lm_head.weight" || (weight.name.ends_with("down_proj.weight") && ++downs % 2 == 0);
    weight.encoding = find_ggml_encoding(is_finer ? kQ6K : kQ4K);
  }
  return model;
}

TEST(GgufPlan, Qwen27bAtFourBitsStreamsNothingWithATwelveGigabyteCard) {
  constexpr uint64_t kVramBytes = 11'000'000'000;  // Each is what a desktop leaves free.
  constexpr uint64_t kRamBytes = 28'000'000'000;
  const ModelDescription model = as_q4_k_m(describe_shape(kQwen27b));
  ASSERT_NEAR(static_cast<double>(model.parameter_count()), 26.9e9, 0.1e9);
  ASSERT_GT(model.stored_bytes(), 16'000'000'000);
  for (const GpuApi api : {GpuApi::cuda, GpuApi::vulkan}) {
    const Workload workload{.context_tokens = 32768, .prompt_tokens = 2048, .new_tokens = 512};
    const PlanRequest request{
        .models = {{&model, workload}}, .threads = 8, .gpus = under_ggml({{kVramBytes, api}})};
    const Plan plan = make_plan(request, kRamBytes).value();
    const ModelPlan& placed = plan.models[0];
    EXPECT_EQ(placed.streamed_bytes_per_pass, 0U);
    EXPECT_LE(placed.gpu.gpus[0].planned_bytes(), kVramBytes);
    EXPECT_GT(placed.gpu_weight_bytes, kVramBytes / 2);
    EXPECT_LT(plan.peak_bytes, model.stored_bytes()) << "the card should spare RAM";
  }
}

}  // namespace
}  // namespace snug
