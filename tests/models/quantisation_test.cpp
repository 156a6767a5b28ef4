// What a config alone says that a quantised checkpoint holds, and what the lossy options make of one.

#include "models/narrowing.h"
#include "support/shapes.h"
#include "support/support.h"

namespace snug {
namespace {

// Of the 1B shape: the blocks' matrices, their outputs, and the bytes of all else.
constexpr uint64_t kInMatrices = 16 * 2048 * uint64_t{2 * 2048 + 2 * 512 + 3 * 8192};
constexpr uint64_t kOutputs = 16 * (3 * 2048 + 2 * 512 + 2 * 8192);
constexpr uint64_t kOtherBytes = 2 * (128256 + 33) * 2048;

uint64_t matrix_bytes(std::string_view settings) {
  return describe_shape(kLlama1b, fmt::format(R"("quantization_config": {{{}}})", settings)).stored_bytes() -
         kOtherBytes;
}

std::string compressed(std::string_view format, std::string_view weights) {
  return fmt::format(
      R"("quant_method": "compressed-tensors", "format": "{}", "config_groups": {{"a": {{"weights": {{{}}}}}}})",
      format, weights);
}

TEST(Quantisation, HasTheRightBytesWithNoCheckpoint) {
  EXPECT_EQ(matrix_bytes(R"("quant_method": "fp8")"), kInMatrices + 16 * 7 * 4);
  EXPECT_EQ(matrix_bytes(R"("quant_method": "fp8", "weight_block_size": [128, 128])"),
            kInMatrices + kInMatrices / 128 / 128 * 4);
  EXPECT_EQ(matrix_bytes(compressed("int-quantized", R"("strategy": "channel")")),
            kInMatrices + 2 * kOutputs);
  EXPECT_EQ(
      matrix_bytes(compressed("pack-quantized", R"("num_bits": 4, "group_size": 128, "symmetric": false)")),
      kInMatrices / 2 + kInMatrices / 128 * 5 / 2);
  const std::string nf4 =
      R"("quant_method": "bitsandbytes", "load_in_4bit": true, "bnb_4bit_quant_type": "nf4")";
  EXPECT_EQ(matrix_bytes(nf4), kInMatrices / 2 + kInMatrices / 64 * 4);
  EXPECT_EQ(matrix_bytes(nf4 + R"(, "bnb_4bit_use_double_quant": true)"),
            kInMatrices / 2 + kInMatrices / 64 + kInMatrices / 64 / 256 * 4 + 16 * 7 * 1024);
}

TEST(Quantisation, LeavesOutTheLayersThatTheConfigLists) {
  const auto plain_layers = [](std::string_view list) {
    const uint64_t bytes =
        matrix_bytes(fmt::format(R"("quant_method": "fp8", "modules_to_not_convert": [{}])", list));
    return (bytes - kInMatrices - 16 * 7 * 4) / (2048 * 8192 - 4);
  };
  EXPECT_EQ(plain_layers(R"("lm_head", "proj", "re:.*mlp.gate$")"), 0U);
  EXPECT_EQ(plain_layers(R"("model.layers.1.mlp.up_proj")"), 1U);
  EXPECT_EQ(plain_layers(R"("re:.*down_proj$")"), 16U);
  EXPECT_EQ(plain_layers(R"("model.layers.*.mlp")"), 48U);
}

TEST(Quantisation, GivesEachLayerOfAMixedCheckpointItsOwnScheme) {
  const uint64_t bytes = matrix_bytes(R"("quant_algo": "MIXED_PRECISION", "quantized_layers": {
      "model.layers.1.self_attn.q_proj": {"quant_algo": "FP8"},
      "model.layers.1.mlp.up_proj": {"quant_algo": "NVFP4"},
      "mtp.layers.0.mlp.up_proj": {"quant_algo": "NVFP4"}})");
  constexpr uint64_t kInQuery = uint64_t{2048} * 2048;
  constexpr uint64_t kInUp = uint64_t{2048} * 8192;
  EXPECT_EQ(bytes, 2 * (kInMatrices - kInQuery - kInUp) + (kInQuery + 4) + (kInUp / 2 + kInUp / 16 + 4));
}

TEST(Narrowing, KeepsEightBitsForTheVocabularyAndCanBeUndone) {
  ModelDescription model = describe_shape(kLlama1b);
  const uint64_t stored_bytes = model.stored_bytes();
  EXPECT_EQ(narrow(model, {&kQ40}), 16U * 7 + 1);
  EXPECT_EQ(&model.main_encoding(), &kQ40);
  EXPECT_EQ(model.weights[0].encoding, &kQ80);
  EXPECT_EQ(model.stored_bytes(), stored_bytes);
  EXPECT_EQ(narrow(model, {.dtype = &kF16}), 0U);
  EXPECT_EQ(&model.main_encoding(), &kBf16);
}

TEST(Narrowing, LeavesCodesAsTheyAre) {
  ModelDescription model = describe_shape(kCodeLlama34bGptq);
  EXPECT_EQ(narrow(model, {&kQ40}), 2U);
  EXPECT_EQ(&model.main_encoding(), find_gptq(4, true));
}

}  // namespace
}  // namespace snug
