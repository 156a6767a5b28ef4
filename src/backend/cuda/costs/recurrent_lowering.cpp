#include <fmt/core.h>

#include "backend/cuda/costs/lowerer.h"
#include "backend/cuda/kernels/recurrent_kernels.h"
#include "base/arithmetic.h"

namespace snug::cuda {
namespace {

using Id = Lowerer::Id;

constexpr uint64_t kMostGridRows = 65535;

void lower_rule(Lowerer& lowerer, const decltype(RuleStep::action)& action) {
  RuleStep step{action, lowerer.use(lowerer.without_gaps(lowerer.input(0))), lowerer.read(lowerer.input(1))};
  if (lowerer.node().inputs.size() > 2) step.strengths = lowerer.read(lowerer.input(2));
  step.out = lowerer.define(lowerer.id(), lowerer.piecewise_format(lowerer.id()));
  lowerer.emit(step);
}

}  // namespace

void lower(Lowerer& lowerer, const Convolve& action) {
  ConvolveStep step{action, lowerer.read(lowerer.input(0))};
  Id result = lowerer.id();
  std::optional<Id> reader = lowerer.flow().only_reader(result);
  if (const auto* const affine = lowerer.action_at<Affine>(reader); affine != nullptr && !affine->scale) {
    step.bias = affine->bias;
    lowerer.held(result = *reader).is_made = true;
    reader = lowerer.flow().only_reader(result);
  }
  if (const auto* const activate = lowerer.action_at<Activate>(reader);
      activate != nullptr && activate->limit == 0 && lowerer.flow().nodes[*reader].inputs.size() == 1) {
    step.activation = *activate;
    result = *reader;
  }
  step.out = lowerer.define(result, lowerer.piecewise_format(result));
  lowerer.emit(step);
}

void lower(Lowerer& lowerer, const DeltaRule& action) { lower_rule(lowerer, action); }
void lower(Lowerer& lowerer, const SelectiveScan& action) { lower_rule(lowerer, action); }

std::string why_not_recurrent(const ModelDescription& model) {
  std::string why;
  const auto check = [&](uint32_t key_width, const Operation& operation) {
    const uint32_t heads = operation.inputs.back().width;
    if (key_width > kMostKeyWidth)
      why = fmt::format("their recurrent state has at most {} rows for a head", kMostKeyWidth);
    if (heads * ceil_div(operation.output.width / heads, rule_columns(rule_lanes(key_width))) > kMostGridRows)
      why = "a recurrent layer is too wide for them";
  };
  for_each_action<DeltaRule>(model, [&](const DeltaRule& action, const Operation& operation) {
    check(action.key_width, operation);
  });
  for_each_action<SelectiveScan>(model, [&](const SelectiveScan& action, const Operation& operation) {
    check(action.state_width, operation);
  });
  for_each_action<Convolve>(model, [&](const Convolve& /*action*/, const Operation& operation) {
    if (operation.output.width > kMostGridRows * kConvolveColumns) why = "a convolution is too wide for them";
  });
  return why;
}

}  // namespace snug::cuda
