#pragma once

#include <string>

#include "backend/vulkan/costs/costs.h"
#include "models/architectures.h"
#include "support/support.h"

namespace snug {

inline GpuRequest under_ggml(std::vector<GpuBudget> gpus) {
  return {.gpus = std::move(gpus), .costs = std::make_shared<ggml_costs::Table>()};
}

// For tests that plan published models from their configs alone.
class PublishedPlans : public testing::Test {
 protected:
  void SetUp() override {
    if (shared_path("data/models").empty())
      GTEST_SKIP() << "the models' configs are not beside the repository";
  }

  static ModelDescription describe(const std::string& name) {
    Reporter silent;
    return describe_model(Config::read(shared_path("data/models/" + name + "/config.json")), nullptr, silent);
  }
};

}  // namespace snug
