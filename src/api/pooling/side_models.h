#pragma once

#include <deque>

#include "api/model.h"
#include "api/pooling/pooling_sizing.h"

namespace snug {

// The embedder and the reranker that a server holds beside its first model. They run on the processor, and
// their plans are part of that model's.
class SideModels {
 public:
  // Null if the options name none. Downloads them if need be.
  static std::shared_ptr<SideModels> open(const ModelOptions& main, Reporter& reporter);

  [[nodiscard]] std::deque<Model>& all() { return models_; }

  // Shares out the first model's budget, refuses one that is too small for all, and loads these. Returns the
  // bytes that they take of it.
  uint64_t load_beside(Model& main, const MainRequest& request_for);

 private:
  std::deque<Model> models_;
};

}  // namespace snug
