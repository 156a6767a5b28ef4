// Whole passes: their agreement with the processor, and the bits that must not change.

#include "backend/cuda/kernels/kernels.h"
#include "cuda/rig.h"
#include "engine/pass_script.h"
#include "support/support.h"

namespace snug::cuda {
namespace {

struct Shape {
  const char* name;
  std::string_view members;
  std::string_view changes;
  const char* path;
  bool has_q8_cache = false;

  [[nodiscard]] std::string config() const {
    return std::string(members) + (changes.empty() ? "" : ", ") + std::string(changes);
  }
};

std::ostream& operator<<(std::ostream& out, const Shape& shape) { return out << shape.name; }

// Its rows are whole steps, so it packs, and its activations are staged by the kernels that make them.
constexpr std::string_view kPacked =
    R"("model_type": "qwen3", "dtype": "bfloat16", "hidden_size": 64, "intermediate_size": 192, "vocab_size": 50,
       "num_hidden_layers": 2, "num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 64)";
constexpr std::string_view kAlibi =
    R"("model_type": "bloom", "dtype": "float16", "hidden_size": 21, "vocab_size": 50, "n_layer": 2, "n_head": 3)";

constexpr Shape kShapes[] = {
    {"Packed", kPacked, "", "90"},
    {"PackedOnTuring", kPacked, "", "75"},
    {"RaggedOnAmpere", kTinyLlama, "", "80"},
    {"Gpt2", kTinyGpt2, "", "75"},
    {"T5", kTinyT5, "", "90"},
    {"T5InBf16", kTinyT5, R"("dtype": "bfloat16")", "80"},
    {"Alibi", kAlibi, "", "90"},
    {"CapsAndWindows", kTinyGemma, "", "75"},
    {"WideHeadsInQ8", kTinyGemma, R"("head_dim": 136, "query_pre_attn_scalar": 136)", "80", true},
    {"FusedTensors", kTinyLongRope, "", "80"},
};

class Passes : public testing::TestWithParam<Shape> {
 protected:
  Passes() { tiny.description.has_q8_cache = GetParam().has_q8_cache; }

  Setting path{"SNUG_CUDA_PATH", GetParam().path};
  TinyModel tiny{GetParam().config()};
};

TEST_P(Passes, AgreeWithTheProcessorAndHaveTheSameBitsOnSeveralGpus) {
  const float tolerance = &tiny.description.main_encoding() == &kF32 ? 1e-4F : 0.05F;
  const Rig one(tiny, kScriptWorkload);
  ASSERT_EQ(Programs(tiny.description, one.plan.gpu).for_pass(Part::decoder, 1, 1).runs.size(), 1U);
  expect_agreement_in_every_placement(tiny, one, tolerance);
}

INSTANTIATE_TEST_SUITE_P(Shapes, Passes, testing::ValuesIn(kShapes), testing::PrintToStringParamName());

constexpr Workload kLong = {
    .context_tokens = 200, .encoder_tokens = 200, .decoder_tokens = 200, .logit_rows = 4, .pass_rows = 200};

constexpr Shape kLongShapes[] = {
    {"UsualHeads", kPacked, R"("num_hidden_layers": 1, "head_dim": 128)", "90"},
    {"WindowsOnTuring", kTinyGemma, R"("head_dim": 64, "sliding_window": 70)", "75"},
    {"AlibiInQ8", kAlibi, R"("n_layer": 1)", "80", true},
    {"BucketsInF32", kTinyT5, R"("num_layers": 1, "num_heads": 1)", "80"},
};

class LongPasses : public Passes {};

// Whole, every span is gone through in turn. In small chunks, the spans are shared out.
TEST_P(LongPasses, HaveTheSameBitsInAnyChunks) {
  Random random(2);
  const std::vector<TokenId> tokens = tiny.random_tokens(197, random);
  const auto in_chunks = [&](size_t chunk) {
    const Rig rig(tiny, kLong);
    return logits_after(tiny, rig.plan, rig.gpus, tokens, chunk, 4);
  };
  const std::vector<float> whole = in_chunks(200);
  EXPECT_LE(largest_difference(whole, logits_after(tiny, tiny.plan(100, kLong), {}, tokens, 200, 4)), 0.05);
  for (const size_t chunk : {7, 65}) EXPECT_EQ(largest_difference(in_chunks(chunk), whole), 0) << chunk;
}

INSTANTIATE_TEST_SUITE_P(Shapes, LongPasses, testing::ValuesIn(kLongShapes),
                         testing::PrintToStringParamName());

TEST(Products, HaveTheSameBitsInEveryTilingPackedOrNot) {
  // 19 steps make slices of 4, and a last of 3. The ring of the widest goes round three times.
  constexpr std::string_view kDeep =
      R"("model_type": "llama", "hidden_size": 64, "intermediate_size": 1216, "vocab_size": 37,
      "num_hidden_layers": 1, "num_attention_heads": 1, "mlp_bias": true, "dtype": )";
  const Workload workload{.context_tokens = 11, .logit_rows = 11, .pass_rows = 11};
  const std::pair<const char*, const char*> cases[] = {
      {"bfloat16", "90"}, {"bfloat16", "75"}, {"float16", "90"}, {"float32", "80"}};
  for (const auto& [dtype, generation] : cases) {
    const Setting path("SNUG_CUDA_PATH", generation);
    TinyModel tiny(fmt::format("{}\"{}\"", kDeep, dtype));
    Random random(1);
    const std::vector<TokenId> tokens = tiny.random_tokens(11, random);
    std::vector<float> first;
    bool packs = false;
    for (const std::string_view name : kTilingNames) {
      const Setting tiles("SNUG_CUDA_TILES", fmt::format("{0},{0},{0},{0},{0},{0}", name));
      const Rig rig(tiny, workload, {2}, {packs = !packs});
      const std::vector<float> found = logits_after(tiny, rig.plan, rig.gpus, tokens, 11, 11);
      if (first.empty()) first = found;
      EXPECT_EQ(largest_difference(found, first), 0) << dtype << " on " << generation << " by " << name;
    }
    EXPECT_LE(largest_difference(first, logits_after(tiny, tiny.plan(100, workload), {}, tokens, 11, 11)),
              0.05)
        << dtype;
  }
}

}  // namespace
}  // namespace snug::cuda
