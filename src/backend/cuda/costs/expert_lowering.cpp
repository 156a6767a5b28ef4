#include "backend/cuda/costs/lowerer.h"

namespace snug::cuda {

std::string why_not_experts(const ModelDescription& model) {
  return model.mixtures.empty() ? "" : "they have no mixture of experts";
}

}  // namespace snug::cuda
