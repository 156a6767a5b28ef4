#include "models/deepseek/family.h"

namespace snug {

Family deepseek_family() {
  static constexpr Architecture kArchitectures[] = {
      {"deepseek_v3", "deepseekv3forcausallm", kUsualNaming, build_deepseek_v3},
      {"deepseek_v32", "deepseekv32forcausallm", kUsualNaming, build_deepseek_v32},
      {"deepseek_v4", "deepseekv4forcausallm", kUsualNaming, build_deepseek_v4},
      {"glm4_moe", "glm4moeforcausallm", kUsualNaming, build_glm4_moe},
      {"glm4_moe_lite", "glm4moeliteforcausallm", kUsualNaming, build_glm4_moe_lite},
      {"glm5_next", "glm5nextforconditionalgeneration", kMultimodalNaming, build_glm5_next},
      {"glm5_next_text", "glm5nextforcausallm", kMultimodalNaming, build_glm5_next},
      {"glm_moe_dsa", "glmmoedsaforcausallm", kUsualNaming, build_glm_moe_dsa},
      {"kimi_k2", "deepseekv3forcausallm", kUsualNaming, build_deepseek_v3},
      {"kimi_k25", "kimik25forconditionalgeneration", kMultimodalNaming, build_kimi_k25},
      {"minimax_m2", "minimaxm2forcausallm", kUsualNaming, build_minimax_m2},
  };
  static constexpr GgufArchitecture kInGguf[] = {
      {"deepseek2", gguf::translate_deepseek},    {"deepseek32", gguf::translate_deepseek_v32},
      {"glm-dsa", gguf::translate_glm_moe_dsa},   {"deepseek4", gguf::translate_deepseek_v4},
      {"glm4moe", gguf::translate_glm4_moe},      {"glm5-next", gguf::translate_glm5_next},
      {"minimax-m2", gguf::translate_minimax_m2},
  };
  return {kArchitectures, kInGguf};
}

}  // namespace snug
