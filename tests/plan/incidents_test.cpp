// The deployments that snug was made for, on their true shapes and hardware.

#include <algorithm>

#include "plan/published_plans.h"
#include "plan/speed.h"
#include "support/shapes.h"
#include "support/support.h"

namespace snug {
namespace {

// The least that each has been seen to offer.
constexpr double kT4Gib = 14.56;
constexpr double kA16Gib = 14.53;
constexpr double kA10gGib = 21.99;
constexpr double kA100Gib = 39.4;

class Incident : public testing::Test {
 protected:
  void SetUp() override {
    if (shared_path("data/models").empty())
      GTEST_SKIP() << "the models' configs are not beside the repository";
  }

  // With the default margins, and the longest prompt.
  ModelPlan plan(const std::string& name, size_t gpu_count, double gpu_gib, double ram_bytes,
                 uint32_t threads) {
    Reporter silent;
    model =
        describe_model(Config::read(shared_path("data/models/" + name + "/config.json")), nullptr, silent);
    const uint32_t context = std::min(model.context_limit, 4096U);
    const Workload workload{.context_tokens = context,
                            .encoder_tokens = context,
                            .decoder_tokens = context,
                            .prompt_tokens = context - 1,
                            .new_tokens = 1};
    const GpuBudget gpu{default_vram_budget_bytes(static_cast<uint64_t>(gpu_gib * kGiB))};
    const PlanRequest request{.models = {{&model, workload}},
                              .threads = threads,
                              .held_bytes = 64 * kMiB,
                              .gpus = {.gpus = std::vector(gpu_count, gpu),
                                       .driver_bytes = kGiB,
                                       .costs = std::make_shared<ggml_costs::Table>()}};
    ModelPlan placed = make_plan(request, static_cast<uint64_t>(ram_bytes * 0.9)).value().models[0];
    for (const GpuShare& share : placed.gpu.gpus) EXPECT_LE(share.planned_bytes(), gpu.bytes);
    return placed;
  }

  // Once, and in the stored width. Only the vectors are widened.
  void expect_wholly_in_vram(const ModelPlan& placed) const {
    uint64_t bytes = 0;
    for (const GpuShare& share : placed.gpu.gpus) {
      EXPECT_GT(share.weight_bytes, 0U);
      bytes += share.weight_bytes;
    }
    EXPECT_NEAR(static_cast<double>(bytes) / static_cast<double>(model.stored_bytes()), 1, 0.001);
    EXPECT_EQ(placed.gpu_weight_bytes + placed.resident_weight_bytes, model.stored_bytes());
    EXPECT_LT(placed.resident_weight_bytes, 16 * kMiB);
    EXPECT_EQ(placed.bytes_per_pass + placed.streamed_encoder_bytes + placed.state_bytes, 0U);
  }

  ModelDescription model;
};

TEST_F(Incident, AFitsEightA100s) {
  expect_wholly_in_vram(plan("deepseek-ai--DeepSeek-R1-Distill-Llama-70B", 8, kA100Gib, 1152.0 * kGiB, 48));
}

TEST_F(Incident, ARunsFromDiskOnOneA10g) {
  const ModelPlan placed = plan("deepseek-ai--DeepSeek-R1-Distill-Llama-70B", 1, kA10gGib, 32.0 * kGiB, 4);
  EXPECT_GT(placed.gpu_bytes_per_pass, 19 * kGiB);
  EXPECT_GT(placed.resident_weight_bytes, 24 * kGiB);
  const DecodeSpeed speed = expected_decode_speed(placed, kTypicalBandwidths);
  EXPECT_EQ(speed.bound_by, DecodeSpeed::Limit::disk);
  // About 83 GiB at 1.5 GB/s.
  EXPECT_NEAR(1 / speed.tokens_per_second, 60, 3);
}

TEST_F(Incident, BFitsFourA10gs) {
  for (const char* const name :
       {"meta-llama--Llama-2-7b-hf", "EleutherAI--pythia-6.9b", "cerebras--Cerebras-GPT-6.7B"}) {
    SCOPED_TRACE(name);
    expect_wholly_in_vram(plan(name, 4, kA10gGib, 192.0 * kGiB, 24));
  }
}

TEST_F(Incident, EveryModelOfCFitsFourT4s) {
  // UL2 has the shape of Flan-UL2.
  for (const char* const name :
       {"bigscience--bloom-7b1", "EleutherAI--gpt-neox-20b", "databricks--dolly-v2-12b",
        "stabilityai--stablelm-tuned-alpha-7b", "google--flan-t5-xxl", "google--flan-ul2",
        "cerebras--Cerebras-GPT-6.7B", "cerebras--Cerebras-GPT-13B"}) {
    SCOPED_TRACE(name);
    expect_wholly_in_vram(plan(name, 4, kT4Gib, 192.0 * kGiB, 24));
  }
}

TEST_F(Incident, DReadsMostOfItsBytesFromVram) {
  const ModelPlan placed = plan("meta-llama--Meta-Llama-3-8B-Instruct", 1, kA16Gib, 16.0 * kGiB, 4);
  EXPECT_GE(placed.gpu_bytes_per_pass, (placed.gpu_bytes_per_pass + placed.bytes_per_pass) / 100 * 85);
  EXPECT_EQ(placed.streamed_bytes_per_pass, 0U);
}

TEST_F(Incident, EStreamsNothingFromDisk) {
  const ModelPlan placed = plan("TheBloke--Phind-CodeLlama-34B-v2-GPTQ", 1, kT4Gib, 15e9, 2);
  EXPECT_EQ(placed.gpu_weight_bytes + placed.resident_weight_bytes, model.stored_bytes());
  EXPECT_EQ(placed.streamed_bytes_per_pass, 0U);
  EXPECT_GT(placed.gpu_bytes_per_pass, 10 * kGiB);
}

}  // namespace
}  // namespace snug
