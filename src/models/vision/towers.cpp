#include "models/vision/towers.h"

#include <fmt/core.h>

#include "base/string_util.h"

namespace snug::vision {
namespace {

constexpr std::pair<std::string_view, AddTower> kTowers[] = {
    {"gemma3", add_gemma3_tower},
    {"gemma4", add_gemma4_tower},
    {"gemma4_unified", add_gemma4_unified_tower},
    {"idefics3", add_idefics3_tower},
    {"qwen2_5_vl", add_qwen2_5_vl_tower},
    {"qwen2_vl", add_qwen2_vl_tower},
    {"qwen3_5", add_qwen3_5_tower},
    {"qwen3_5_moe", add_qwen3_5_tower},
    {"qwen3_vl", add_qwen3_vl_tower},
    {"qwen3_vl_moe", add_qwen3_vl_tower},
    {"smolvlm", add_idefics3_tower},
};

}  // namespace

AddTower find_tower(std::string_view model_type) {
  for (const auto& [name, add] : kTowers) {
    if (name == model_type) return add;
  }
  return nullptr;
}

std::string why_no_tower(const Config& whole_config, std::string_view model_type,
                         const Checkpoint* checkpoint) {
  if (checkpoint != nullptr && checkpoint->gguf) {
    return "a GGUF file holds no vision tower, and snug does not read mmproj files. Use the model's "
           "safetensors checkpoint";
  }
  const bool has_tower = whole_config.has("vision_config");
  if (has_tower && find_tower(model_type) != nullptr) return "";
  std::vector<std::string> names;
  for (const auto& tower : kTowers) names.emplace_back(tower.first);
  return fmt::format("{}. Use a model of one of these types: {}",
                     has_tower ? fmt::format("snug does not support the vision tower of {}", model_type)
                               : "it has no vision tower",
                     join(names, ", "));
}

}  // namespace snug::vision
