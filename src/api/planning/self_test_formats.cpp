#include <cstring>

#include "api/planning/made_up_codes.h"
#include "api/planning/self_test_cases.h"

namespace snug {
namespace {

class MadeUpFile final : public BlockSource {
 public:
  explicit MadeUpFile(const ModelDescription& model) : bytes_(made_up_codes(model)) {}

  const std::byte* read(uint64_t offset_bytes, uint64_t bytes, std::span<std::byte> buffer) const override {
    std::memcpy(buffer.data(), &bytes_[offset_bytes], bytes);
    return buffer.data();
  }

 private:
  std::vector<std::byte> bytes_;
};

SelfTestCase llama(std::string name, int width, std::vector<uint32_t> chunks) {
  return {.name = std::move(name),
          .config = {{"model_type", "llama"},
                     {"dtype", "float16"},
                     {"hidden_size", width},
                     {"intermediate_size", 64},
                     {"num_hidden_layers", 1},
                     {"num_attention_heads", 2},
                     {"num_key_value_heads", 1},
                     {"head_dim", 32},
                     {"vocab_size", 48}},
          .chunks = std::move(chunks),
          .weights = [](const ModelDescription& model) { return std::make_unique<MadeUpFile>(model); }};
}

// Every form, and every way of decoding within it but FP8's and act-order's.
void use_blocks(ModelDescription& model) {
  constexpr std::pair<std::string_view, std::string_view> kEncodings[] = {
      {"embed", "IQ4_XS"}, {"q_proj", "Q4_K"},    {"k_proj", "Q6_K"},      {"v_proj", "IQ2_XS"},
      {"o_proj", "MXFP4"}, {"down_proj", "Q5_1"}, {"gate_proj", "IQ4_NL"}, {"up_proj", "IQ4_NL"}};
  for (Weight& weight : model.weights) {
    for (const auto& [part, name] : kEncodings) {
      if (weight.name.find(part) != std::string::npos)
        weight.encoding = &*std::ranges::find(block_encodings(), name, &Encoding::name);
    }
    if (weight.name.starts_with("lm_head")) weight.narrowed_from = std::exchange(weight.encoding, &kQ80);
  }
}

}  // namespace

std::vector<SelfTestCase> format_cases() {
  std::vector<SelfTestCase> cases = {llama("in GGUF's blocks", 256, {70, 1, 12, 30}),
                                     llama("in GPTQ", 64, {9, 1}), llama("in FP8", 64, {9, 1})};
  cases[0].adjust = use_blocks;
  cases[1].config.emplace_back(
      "quantization_config",
      Json::Object{{"quant_method", "gptq"}, {"bits", 4}, {"group_size", 32}, {"desc_act", true}});
  cases[2].config.emplace_back("quantization_config", Json::Object{{"quant_method", "fp8"}});
  return cases;
}

}  // namespace snug
