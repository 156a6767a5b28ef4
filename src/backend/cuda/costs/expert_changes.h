#pragma once

#include "backend/cuda/kernels/expert_adapters.h"
#include "graph/adapted_experts.h"

namespace snug::cuda {

// PassLayout::changes ends with a table of ExpertChange, as [mixture][projection][adapter][expert], for the
// mixtures that have adapters. This counts its entries from that mixture on.
inline uint64_t expert_changes_from(const ModelDescription& model, size_t mixture) {
  uint64_t count = 0;
  for (const Mixture& own : std::span(model.mixtures).subspan(mixture)) {
    if (has_adapters(model, own))
      count += AdaptedExperts::kProjections * model.adapters.size() * own.experts.size();
  }
  return count;
}

}  // namespace snug::cuda
