#include "backend/cuda/recurrent_launches.h"

#include "backend/cuda/attention_launches.h"
#include "backend/cuda/kernels/recurrent_kernels.h"
#include "backend/cuda/row_launches.h"
#include "base/arithmetic.h"
#include "base/error.h"
#include "graph/scratch_layout.h"

namespace snug::cuda {
namespace {

// In a long pass, a block of a convolution takes so many rows, which share their inputs.
constexpr uint32_t kPromptBlockRows = 8;

template <typename Action>
RecurrentPages pages_of(const Launcher& launcher, const Action& action) {
  const LayerFrames frames = cache_of(launcher.home, action.state).frames;
  const auto floats_in = [&](Place place) {
    std::byte* const data = frames.places[place].data;
    return data != nullptr ? reinterpret_cast<float*>(data) + action.first_float : nullptr;
  };
  return {floats_in(kInVram), floats_in(kInRam), launcher.model.states[action.state.kind].recurrent_floats};
}

Rule complete(const Launcher& /*launcher*/, const DeltaRule& action, uint32_t /*width*/,
              RuleArguments& arguments) {
  arguments.key_heads = action.key_heads;
  arguments.keys_take_turns = action.keys_take_turns ? 1 : 0;
  arguments.key_width = action.key_width;
  arguments.first_key = action.key_heads * action.key_width;
  arguments.first_value = 2 * arguments.first_key;
  arguments.least_exponent = action.least_exponent;
  return action.decays_by_key ? Rule::delta_by_key : Rule::delta;
}

Rule complete(const Launcher& launcher, const SelectiveScan& action, uint32_t width,
              RuleArguments& arguments) {
  arguments.key_heads = action.groups;
  arguments.key_width = action.state_width;
  arguments.first_key = width;
  arguments.first_query = width + action.groups * action.state_width;
  arguments.skips = launcher.vector(action.skips);
  arguments.least_step = action.least_step;
  arguments.most_step = action.most_step;
  return Rule::scan;
}

}  // namespace

void launch(Launcher& launcher, const ConvolveStep& step) {
  const uint32_t block_rows = launcher.rows() > kRowClasses.back() ? kPromptBlockRows : 1;
  launcher.add(convolve_kernel(), ceil_div(launcher.rows(), block_rows),
               ceil_div(step.x.width, kConvolveColumns),
               ConvolveArguments{launcher.pass, pages_of(launcher, step.action), launcher.source(step.x),
                                 launcher.vector(step.action.weights), launcher.vector(step.bias),
                                 curve_of(step.activation), step.x.width, step.action.taps,
                                 step.action.dilation, block_rows, launcher.target(step.out)});
}

void launch(Launcher& launcher, const RuleStep& step) {
  const uint32_t width = launcher.width_of(step.out);
  const uint32_t heads = step.strengths.value_or(step.steps).width;
  RuleArguments arguments{.pass = launcher.pass,
                          .x = launcher.source(step.x),
                          .heads = heads,
                          .value_width = width / heads,
                          .steps = launcher.source(step.steps),
                          .strengths = launcher.source(step.strengths),
                          .out = launcher.target(step.out)};
  const Rule rule = std::visit(
      [&](const auto& action) {
        arguments.state = pages_of(launcher, action);
        // The kernel reads pairs of floats.
        SNUG_CHECK(action.first_float % 2 == 0 && arguments.state.page_floats % 2 == 0);
        arguments.rates = launcher.vector(action.rates);
        arguments.biases = launcher.vector(action.biases);
        return complete(launcher, action, width, arguments);
      },
      step.action);
  arguments.head_floats = static_cast<uint32_t>(arguments.key_width * padded_width(arguments.value_width));
  launcher.add(
      rule_kernel(rule, arguments.key_width), std::min(launcher.rows(), launcher.home.layout.sequences),
      heads * ceil_div(arguments.value_width, rule_columns(rule_lanes(arguments.key_width))), arguments);
}

}  // namespace snug::cuda
