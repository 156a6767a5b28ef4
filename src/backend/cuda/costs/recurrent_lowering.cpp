#include <algorithm>

#include "backend/cuda/costs/lowerer.h"

namespace snug::cuda {

std::string why_not_recurrent(const ModelDescription& model) {
  return std::ranges::any_of(model.states, &StateKind::is_recurrent) ? "they have no recurrent layers" : "";
}

}  // namespace snug::cuda
