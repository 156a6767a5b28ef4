#include "support/shapes.h"
#include "support/support.h"

namespace snug {
namespace {

TEST(Architectures, HaveThePublishedNumbersOfParameters) {
  const std::pair<std::string_view, uint64_t> published[] = {
      {kLlama1b, 1'235'814'400},           {kLlama70b, 70'553'706'496},
      {kCodeLlama34bGptq, 33'743'970'304}, {kGpt2, 124'439'808},
      {kBloom7b, 7'069'016'064},           {kPythia7b, 6'857'302'016},
      {kFlanT5Xxl, 11'135'332'352},        {R"("model_type": "t5")", 60'506'624}};
  for (const auto& [shape, count] : published)
    EXPECT_EQ(describe_shape(shape).parameter_count(), count) << shape;
}

TEST(Architectures, KeepStateInF32OnlyForAnF32Checkpoint) {
  EXPECT_EQ(&describe_shape(kGpt2).state_encoding(), &kF32);
  EXPECT_EQ(&describe_shape(kLlama1b).state_encoding(), &kF16);
  const ModelDescription gptq = describe_shape(kCodeLlama34bGptq);
  EXPECT_EQ(&gptq.main_encoding(), find_gptq(4, true));
  EXPECT_EQ(&gptq.state_encoding(), &kF16);
}

TEST(Architectures, GiveAnEncodersMemoryItsOwnKindOfState) {
  const ModelDescription t5 = describe_shape(kFlanT5Xxl, R"("num_decoder_layers": 3)");
  ASSERT_EQ(t5.states.size(), 2U);
  EXPECT_NE(t5.states[0].of_encoder, t5.states[1].of_encoder);
  for (const StateKind& kind : t5.states) EXPECT_EQ(kind.layer_count, 3U);
}

TEST(Architectures, GiveFurtherAlibiHeadsTheSlopesBetween) {
  const std::vector<float> slopes =
      describe_shape(kBloom7b, R"("hidden_size": 60, "n_head": 6)").position_biases[0].slopes;
  EXPECT_EQ(slopes, (std::vector<float>{0x1p-2F, 0x1p-4F, 0x1p-6F, 0x1p-8F, 0x1p-1F, 0x1p-3F}));
}

TEST(Architectures, RefuseByKeyWhatTheyCannotRun) {
  const std::pair<std::string_view, std::string_view> changes[] = {
      {"model_type", R"("mamba")"},
      {"hidden_size", "0"},
      {"hidden_size", "4294967296"},
      {"hidden_size", R"("wide")"},
      {"num_hidden_layers", "1000000"},
      {"num_attention_heads", "33"},
      {"num_key_value_heads", "5"},
      {"head_dim", "2048"},
      {"rms_norm_eps", "NaN"},
      {"hidden_act", R"("mish")"},
      {"sliding_window", "4096"},
      {"architectures", R"(["LlamaForTokenClassification"])"},
      {"auto_map", R"({"AutoModel": "modeling.LlamaBidirectionalModel"})"},
      {"auto_map", R"({"AutoModelForCausalLM": "modeling.SparseLlamaForCausalLM"})"},
      {"configuration_files", R"(["config.4.0.0.json"])"},
      {"per_layer_config", R"({"1": {"rms_norm_eps": 0.1}})"},
      {"quantization_config", R"({"quant_method": "fp8", "expert_dtype": "fp6"})"},
      {"quantization_config", R"({"quant_method": "gptq", "bits": 2})"},
      {"quantization_config", R"({"quant_method": "bitsandbytes"})"}};
  for (const auto& [key, value] : changes) {
    const std::string change = fmt::format("\"{}\": {}", key, value);
    EXPECT_TRUE(is_refused({"config.json", key}, [&] { describe_shape(kLlama1b, change); })) << change;
  }
}

TEST(Architectures, RefuseWhatOnlyOneOfThemHasAKeyFor) {
  describe_shape(R"("model_type": "gpt_oss", "swiglu_alpha": 1.702)");
  EXPECT_TRUE(
      is_refused({"swiglu_alpha"}, [] { describe_shape(R"("model_type": "gpt_oss", "swiglu_alpha": 1)"); }));
  EXPECT_TRUE(is_refused({"text_config.model_type"}, [] {
    describe_shape(R"("model_type": "mistral3", "text_config": {"model_type": "llama"})");
  }));
}

}  // namespace
}  // namespace snug
