#pragma once

#include "graph/draft_copy.h"
#include "plan/plan.h"

// Drafts on GPUs that finish their passes, as snug's own kernels do.
namespace snug {

// Whether kernels can read a weight of that tier where it lies.
bool is_in_reach(const GpuPlan& plan, Tier tier);

// The drafts that such GPUs could make of the model: its top bytes, and then ever wider copies.
class SelfDrafts {
 public:
  // Borrows both.
  SelfDrafts(const ModelDescription& model, const GpuCosts& costs) : model_(model), costs_(costs) {}

  // Null after the last.
  std::shared_ptr<const ModelDescription> next();

 private:
  const ModelDescription& model_;
  const GpuCosts& costs_;
  size_t count_ = 0;
};

// Whether a copy is made from the true matrix that its GPU holds, and not from the file.
bool is_rounded_on_gpu(const ModelDescription& model, const GpuPlan& plan, DraftMatrix matrix);
// Whether the plan, which is of a model with such a draft, lets the GPUs run it.
bool runs_self_draft(const ModelDescription& model, const GpuPlan& plan);

// Gives the request's second model room on a GPU, if all of it fits and the GPUs still do all the first's
// products.
void place_draft_model(PlanRequest& request);
// Shows that room in the first model's share, for a plan that was made from such a request.
void count_draft_model(Plan& plan);

}  // namespace snug
