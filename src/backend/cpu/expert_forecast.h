#pragma once

#include <optional>
#include <vector>

#include "backend/cpu/device.h"
#include "graph/pass.h"
#include "plan/plan.h"

namespace snug::cpu {

// While experts come from the disk, it idles from one layer's last to the next layer's routing. A hidden
// state changes little in one layer, so the next router, given this one's input, names most of them in time.
// That is only a hint to the reader, and changes no result. Borrows the model.
class ExpertForecast {
 public:
  ExpertForecast(const ModelDescription& model, const ModelPlan& plan);

  // For each Linear of a pass of one row. It does nothing unless that is a router with another after it.
  void look_ahead(Device& device, WeightId matrix, WeightSource& source, const Rows& x, std::byte* staging);

 private:
  struct Router {
    WeightId matrix;
    std::optional<WeightId> bias;
    std::optional<WeightId> gains;  // Of the norm before it.
    uint32_t mixture;
  };

  const ModelDescription& model_;
  std::vector<Router> routers_;  // In the order of the pass.
  std::vector<float> x_;         // With the next norm's gains.
  std::vector<float> scores_;
};

}  // namespace snug::cpu
