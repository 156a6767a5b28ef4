#pragma once

#include "base/reporter.h"
#include "engine/weights/weight_store.h"
#include "plan/plan.h"

namespace snug {

// Once a model of the plan has loaded: corrects the figures for weights that packed worse than planned, and
// says so if that matters.
void add_overrun(const WeightStore::Overrun& overrun, ModelPlan& placed, Plan& plan, Reporter& reporter);

}  // namespace snug
