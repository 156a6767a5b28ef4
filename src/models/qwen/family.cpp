#include "models/qwen/family.h"

namespace snug {

Family qwen_family() {
  static constexpr Architecture kArchitectures[] = {
      {"qwen2", "qwen2forcausallm", kUsualNaming, build_qwen2},
      {"qwen2_5_vl", "qwen2_5_vlforconditionalgeneration", kMultimodalNaming, build_qwen2_vl},
      {"qwen2_vl", "qwen2vlforconditionalgeneration", kMultimodalNaming, build_qwen2_vl},
      {"qwen3", "qwen3forcausallm", kUsualNaming, build_qwen3},
      {"qwen3_5", "qwen3_5forconditionalgeneration", kMultimodalNaming, build_qwen3_5},
      {"qwen3_5_moe", "qwen3_5moeforconditionalgeneration", kMultimodalNaming, build_qwen3_5_moe},
      {"qwen3_5_moe_text", "qwen3_5moeforcausallm", kMultimodalNaming, build_qwen3_5_moe},
      {"qwen3_5_text", "qwen3_5forcausallm", kMultimodalNaming, build_qwen3_5},
      {"qwen3_moe", "qwen3moeforcausallm", kUsualNaming, build_qwen3_moe},
      {"qwen3_next", "qwen3nextforcausallm", kUsualNaming, build_qwen3_next},
      {"qwen3_vl", "qwen3vlforconditionalgeneration", kMultimodalNaming, build_qwen3_vl},
      {"qwen3_vl_moe", "qwen3vlmoeforconditionalgeneration", kMultimodalNaming, build_qwen3_vl_moe},
      {"qwen4", "qwen4forconditionalgeneration", kMultimodalNaming, build_qwen4},
      {"qwen4_exp", "qwen4expforconditionalgeneration", kMultimodalNaming, build_qwen4_moe},
      {"qwen4_exp_text", "qwen4expforcausallm", kMultimodalNaming, build_qwen4_moe},
      {"qwen4_moe", "qwen4moeforconditionalgeneration", kMultimodalNaming, build_qwen4_moe},
      {"qwen4_moe_text", "qwen4moeforcausallm", kMultimodalNaming, build_qwen4_moe},
      {"qwen4_text", "qwen4forcausallm", kMultimodalNaming, build_qwen4},
  };
  // The file of a vision-language model holds only its text model.
  static constexpr GgufArchitecture kInGguf[] = {
      {"qwen2", gguf::translate_qwen2},           {"qwen2vl", gguf::translate_qwen2},
      {"qwen3", gguf::translate_qwen3},           {"qwen35", gguf::translate_qwen3_5},
      {"qwen35moe", gguf::translate_qwen3_5_moe}, {"qwen3moe", gguf::translate_qwen3_moe},
      {"qwen3next", gguf::translate_qwen3_next},  {"qwen3vl", gguf::translate_qwen3},
      {"qwen3vlmoe", gguf::translate_qwen3_moe},  {"qwen4exp", gguf::translate_qwen4},
  };
  return {kArchitectures, kInGguf};
}

}  // namespace snug
