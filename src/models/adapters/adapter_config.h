#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/token.h"
#include "checkpoint/config.h"

namespace snug {

// PEFT's adapter_config.json.
class AdapterConfig {
 public:
  static constexpr uint32_t kMostRank = 4096;
  static constexpr size_t kMostPatterns = 4096;

  struct Scaling {
    uint32_t rank;
    float scale;
  };

  // Refuses any method but LoRA, and any setting that would change the answer and that snug lacks.
  explicit AdapterConfig(Config config);

  [[nodiscard]] const Config& config() const { return config_; }
  [[nodiscard]] bool uses_dora() const { return config_.flag("use_dora", false); }
  // Modules are named in full, as transformers does: "model.layers.0.mlp.up_proj".
  [[nodiscard]] std::vector<Scaling> scalings_of(const std::vector<std::string>& modules) const;
  // Whether training gave the module a copy of its own, which nothing is tied to.
  [[nodiscard]] bool copies(std::string_view module) const { return lists("modules_to_save", module); }
  [[nodiscard]] bool targets_parameter(std::string_view name) const {
    return lists("target_parameters", name);
  }
  [[nodiscard]] std::vector<TokenId> trained_tokens(std::string_view module) const;

 private:
  [[nodiscard]] bool lists(std::string_view key, std::string_view name) const;
  // For each module, the value of the first pattern under `key` that matches it.
  [[nodiscard]] std::vector<double> by_pattern(std::string_view key, const std::vector<std::string>& modules,
                                               double fallback) const;

  Config config_;
};

}  // namespace snug
