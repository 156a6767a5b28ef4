// The plan is made from headers, and must hold for any values.

#include <cstring>

#include "cuda/rig.h"
#include "support/support.h"

namespace snug::cuda {
namespace {

constexpr std::string_view kTied =
    R"("model_type": "llama", "dtype": "bfloat16", "hidden_size": 128, "intermediate_size": 192, "vocab_size": 70,
       "num_hidden_layers": 1, "num_attention_heads": 2, "tie_word_embeddings": true)";
constexpr Workload kShort = {.context_tokens = 9, .logit_rows = 9, .pass_rows = 9};

class Packing : public testing::Test {
 protected:
  // One in so many weights of each matrix whose name has `part` becomes one of `values`.
  void plant(std::string_view part, uint32_t one_in, std::initializer_list<uint16_t> values) {
    for (const Weight& weight : tiny.description.weights) {
      if (weight.role == WeightRole::vector || weight.name.find(part) == std::string::npos) continue;
      for (uint64_t at = 0; at < weight.stored_bytes(); at += 2) {
        const uint16_t bits = random.one_of(values);
        if (random.below(one_in) == 0)
          std::memcpy(&tiny.files[weight.file][weight.offset_bytes + at], &bits, 2);
      }
    }
  }

  std::vector<float> logits(const Rig& rig) { return logits_after(tiny, rig.plan, rig.gpus, tokens, 9, 9); }

  Random random{9};
  TinyModel tiny{kTied};
  std::vector<TokenId> tokens = tiny.random_tokens(9, random);
};

// Zeros of both signs, a subnormal, and numbers far below a row's 16 exponents.
constexpr std::initializer_list<uint16_t> kSmall = {0, 0x8000, 0x0001, 0x3401, 0xb37f};

TEST_F(Packing, KeepsEveryBitOfWeightsBelowTheirRowsExponents) {
  plant("", 200, kSmall);
  // These lift their rows' exponents, so that some ordinary weights need fixes too.
  plant("o_proj", 400, {0x4180, 0xc180});
  for (const std::string& generation : kPaths) {
    const Setting path("SNUG_CUDA_PATH", generation);
    const Rig packed(tiny, kShort, {1});
    const Rig plain(tiny, kShort, {2}, {false});
    EXPECT_LT(packed.plan.gpu.gpus[0].weight_bytes, plain.plan.gpu.gpus[0].weight_bytes * 0.82);
    EXPECT_EQ(largest_difference(logits(packed), logits(plain)), 0) << generation;
  }
}

TEST_F(Packing, MendsAPrunedMatrixInSpareRoom) {
  plant("up_proj", 2, {0});
  EXPECT_EQ(largest_difference(logits(Rig(tiny, kShort)), logits(Rig(tiny, kShort, {2}, {false}))), 0);
}

TEST_F(Packing, AsksForAnotherPlanWhenThatIsNotEnough) {
  plant("mlp", 2, {0});
  try {
    logits(Rig(tiny, kShort));
    FAIL() << "it loaded";
  } catch (const gpu::WiderThanPlanned& finding) {
    const Packable& corrected = static_cast<const Table&>(*finding.costs).packable();
    EXPECT_EQ(corrected.except.size(), 2U) << "gate and up are one matrix";
    EXPECT_EQ(largest_difference(logits(Rig(tiny, kShort, {1}, corrected)),
                                 logits(Rig(tiny, kShort, {2}, {false}))),
              0);
  }
}

}  // namespace
}  // namespace snug::cuda
