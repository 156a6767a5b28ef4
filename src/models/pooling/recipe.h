#pragma once

#include <memory>
#include <optional>

#include "models/pooling/modules.h"

namespace snug {

// Turns an architecture's stages into an embedder or a classifier, as its class and its modules say.
class PoolingRecipe {
 public:
  // Empty for a model that generates. With `pools`, one that could do either does not.
  static std::optional<PoolingRecipe> find(const Config& config, const Config& text_config,
                                           const Architecture& architecture, const Checkpoint* checkpoint,
                                           bool pools);

  [[nodiscard]] bool looks_both_ways() const { return pooling_->looks_both_ways; }
  // Before and after the architecture builds its stages.
  void begin(ModelBuilder& model) const;
  void finish(const Config& config, const Config& text_config, ModelBuilder& model) const;

 private:
  enum class Head { modules, classifier, token_score };

  void score_tokens(const std::string& folder, const Graph& output_stage, PoolingHead& head) const;
  void read_scores(const Config& config) const;

  std::string_view model_type_;
  std::vector<Module> modules_;
  Head head_ = Head::modules;
  std::shared_ptr<Pooling> pooling_ = std::make_shared<Pooling>();
};

}  // namespace snug
