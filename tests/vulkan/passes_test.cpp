// What the command line cannot reach at will: batches, scattered and shared pages, snapshots and rolling
// back, on whatever GPU there is.

#include <cmath>

#include "backend/survey.h"
#include "backend/vulkan/costs/costs.h"
#include "backend/vulkan/driver.h"
#include "engine/tiny_model.h"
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
constexpr std::string_view kTinyGemma =
    R"("model_type": "gemma2", "dtype": "float16", "hidden_size": 24, "intermediate_size": 40, "vocab_size": 50,
       "num_hidden_layers": 2, "num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 12,
       "query_pre_attn_scalar": 1, "sliding_window": 7, "attn_logit_softcapping": 1, "final_logit_softcapping": 2)";
constexpr std::string_view kTinyLongRope =
    R"("model_type": "phi3", "hidden_size": 24, "intermediate_size": 40, "vocab_size": 50, "num_hidden_layers": 2,
       "num_attention_heads": 3, "max_position_embeddings": 256, "original_max_position_embeddings": 90,
       "partial_rotary_factor": 0.75,
       "rope_scaling": {"type": "longrope", "short_factor": [1, 1.1, 1.2], "long_factor": [3, 5, 7]})";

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

// All the logits of a fixed script of passes.
std::vector<float> play(TinyModel& tiny, const ModelPlan& plan, std::span<Accelerator* const> gpus) {
  cpu::Device device(*cpu::usable_kernels().back(), 2);
  Reporter silent;
  Runner runner(tiny.description, plan, tiny.open(), device, silent, gpus);
  Random random(4);
  Sequence first = runner.new_sequence();
  Sequence second = runner.new_sequence();
  Sequence third = runner.new_sequence();
  const std::vector<TokenId> tokens = tiny.random_tokens(64, random);
  const auto some = [&](size_t count) { return std::span(tokens).subspan(random.below(32), count); };
  std::vector<float> all;
  const auto forward = [&](std::initializer_list<Step> steps) {
    const PassId pass = runner.forward({steps.begin(), steps.size()});
    size_t row = 0;
    for (const Step& step : steps) {
      for (size_t i = 0; i < step.logit_rows; ++i, ++row)
        std::ranges::copy(logits_of(runner, pass, row), std::back_inserter(all));
    }
  };
  const bool has_encoder = tiny.description.has_encoder();
  if (has_encoder) runner.encode(std::vector<Step>{{&first, some(19)}, {&second, some(27)}});
  second.aim_at(plan.context_tokens);
  first.keep_state_near(30);
  second.keep_state_near(30);
  forward({{&first, some(13), 0, true}, {&second, some(16), 16}});
  forward({{&second, some(17), 0}, {&first, some(9), 0, true}});
  if (!has_encoder) {
    EXPECT_EQ(third.reuse_pages(first.tokens()), kPageTokens);
    forward({{&first, some(2), 1}, {&third, some(7), 7}});
  }
  forward({{&first, some(16), 16}, {&second, some(1), 1}});
  second.roll_back_to(21);
  forward({{&first, some(20), 1}});
  forward({{&second, some(1), 1}});
  // By now a window has given pages back, and another sequence gets them.
  forward({{&second, some(30), 2}, {&first, some(3), 3}});
  return all;
}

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
  Workload workload = kTinyWorkload;
  workload.context_tokens = 96;
  workload.concurrency = 4;
  workload.logit_rows = 12;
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
