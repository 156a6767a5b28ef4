#pragma once

#include <string>

#include "models/builder.h"

// The vision towers. Each is added to a text model that is complete.
namespace snug::vision {

using AddTower = void (*)(const Config& whole_config, ModelBuilder& model);

// Null if snug has none for this model_type.
AddTower find_tower(std::string_view model_type);
// For ModelDescription::why_no_images.
std::string why_no_tower(const Config& whole_config, std::string_view model_type,
                         const Checkpoint* checkpoint);

void add_gemma3_tower(const Config& whole_config, ModelBuilder& model);
void add_gemma4_tower(const Config& whole_config, ModelBuilder& model);
void add_gemma4_unified_tower(const Config& whole_config, ModelBuilder& model);
void add_idefics3_tower(const Config& whole_config, ModelBuilder& model);
void add_qwen2_5_vl_tower(const Config& whole_config, ModelBuilder& model);
void add_qwen2_vl_tower(const Config& whole_config, ModelBuilder& model);
void add_qwen3_5_tower(const Config& whole_config, ModelBuilder& model);
void add_qwen3_vl_tower(const Config& whole_config, ModelBuilder& model);

}  // namespace snug::vision
