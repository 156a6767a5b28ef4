// What snug's own kernels offer a draft.

#include "backend/cuda/costs/table.h"
#include "graph/draft_copy.h"

namespace snug::cuda {

double Table::share_with_top_bytes(const ModelDescription& model) const {
  const Matrices matrices(model, packable_);
  double all = 0;
  double packed = 0;
  for (const WeightId id : copyable_matrices(model)) {
    const double count = static_cast<double>(model.weights[id].outputs) * model.weights[id].inputs;
    all += count;
    packed += matrices.all[matrices.by_weight[id]].form == Form::packed ? count : 0;
  }
  return all > 0 ? packed / all : 0;
}

// Unpacked, so that its size is known from the headers whatever its values are.
std::shared_ptr<const GpuCosts> Table::for_draft(const ModelDescription& draft) const {
  return why_unsupported(draft).empty() ? std::make_shared<Table>(Packable{.any = false}) : nullptr;
}

}  // namespace snug::cuda
