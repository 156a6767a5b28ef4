#include "models/llama/family.h"

namespace snug {

Family llama_family() {
  static constexpr Architecture kArchitectures[] = {
      {"gpt_oss", "gptossforcausallm", kUsualNaming, build_gpt_oss},
      {"idefics3", "idefics3forconditionalgeneration", kMultimodalNaming, build_idefics3},
      {"llama", "llamaforcausallm", kUsualNaming, build_llama},
      {"llama4", "llama4forconditionalgeneration", kMultimodalNaming, build_llama4},
      {"llama4_text", "llama4forcausallm", kMultimodalNaming, build_llama4},
      {"ministral", "ministralforcausallm", kUsualNaming, build_mistral},
      {"ministral3", "ministral3forcausallm", kUsualNaming, build_ministral3},
      {"mistral", "mistralforcausallm", kUsualNaming, build_mistral},
      {"mistral3", "mistral3forconditionalgeneration", kMultimodalNaming, build_mistral},
      {"mixtral", "mixtralforcausallm", kUsualNaming, build_mixtral},
      {"muse_glimmer", "museglimmerforconditionalgeneration", kMultimodalNaming, build_muse_glimmer},
      {"olmo2", "olmo2forcausallm", kUsualNaming, build_olmo2},
      {"olmo3", "olmo3forcausallm", kUsualNaming, build_olmo3},
      {"phi3", "phi3forcausallm", kUsualNaming, build_phi3},
      {"smollm3", "smollm3forcausallm", kUsualNaming, build_smollm3},
      {"smolvlm", "smolvlmforconditionalgeneration", kMultimodalNaming, build_idefics3},
  };
  static constexpr GgufArchitecture kInGguf[] = {
      {"gpt-oss", gguf::translate_gpt_oss},
      {"llama", gguf::translate_llama},
      {"llama4", gguf::translate_llama4},
      {"mistral3", gguf::translate_mistral3},
      {"muse-glimmer", gguf::translate_muse_glimmer},
      {"olmo2", gguf::translate_olmo2},
      {"phi3", gguf::translate_phi3},
      {"smollm3", gguf::translate_smollm3},
  };
  return {kArchitectures, kInGguf};
}

}  // namespace snug
