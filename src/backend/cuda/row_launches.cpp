#include "backend/cuda/row_launches.h"

#include "backend/cuda/launches.h"
#include "base/arithmetic.h"

namespace snug::cuda {

ActivationCurve curve_of(std::optional<Activate> action) {
  using Kind = ActivationCurve::Kind;
  const float limit = action ? action->limit : 0;
  switch (action ? action->function : Activation::identity) {
    case Activation::silu:
      return {Kind::logistic, 1, 0, limit};
    case Activation::gelu:
      return {Kind::gelu, 0, 0, limit};
    case Activation::gelu_tanh:
      return {Kind::logistic, 1.5957691216F, 0.0713548163F, limit};
    case Activation::quick_gelu:
      return {Kind::logistic, 1.702F, 0, limit};
    case Activation::relu:
      return {Kind::relu, 0, 0, limit};
    case Activation::clamped_swiglu:
      return {Kind::logistic, 1.702F, 0, limit == 0 ? 7 : std::min(limit, 7.0F), 1};
    case Activation::identity:
      break;
  }
  return {Kind::none, 0, 0, limit};
}

void launch(Launcher& launcher, const NormStep& step) {
  NormArguments arguments{.rows = launcher.row_count(),
                          .gathers = step.gathers ? launcher.pass : nullptr,
                          .x = launcher.source(step.x),
                          .width = step.x.width,
                          .addend = launcher.source(step.addend),
                          .out = launcher.target(step.out)};
  if (step.norm) {
    arguments.width = launcher.model.weights[step.norm->scale].inputs;
    arguments.scale = launcher.vector(step.norm->scale);
    arguments.bias = launcher.vector(step.norm->bias);
    arguments.epsilon = step.norm->epsilon;
    arguments.is_centred = step.norm->centred ? 1 : 0;
  }
  launcher.add(norm_kernel(), launcher.rows(), step.x.width / arguments.width, arguments);
}

void launch(Launcher& launcher, const MapStep& step) {
  using Kind = MapArguments::Kind;
  MapArguments arguments{.rows = launcher.row_count(),
                         .kind = Kind::add,
                         .x = launcher.source(step.x),
                         .y = launcher.source(step.y),
                         .width = step.x.width,
                         .out = launcher.target(step.out)};
  if (const auto* const scale = std::get_if<Scale>(&step.action)) {
    arguments.kind = Kind::scale;
    arguments.number = scale->factor;
  } else if (const auto* const cap = std::get_if<Cap>(&step.action)) {
    arguments.kind = Kind::cap;
    arguments.number = cap->limit;
  } else if (const auto* const activate = std::get_if<Activate>(&step.action)) {
    arguments.kind = Kind::activate;
    arguments.curve = curve_of(*activate);
  }
  launcher.add(map_kernel(), launcher.rows(), ceil_div(step.x.width, kMapColumns), arguments);
}

void launch(Launcher& launcher, const AdaptStep& step) {
  const AdaptArguments arguments{.rows = launcher.row_count(),
                                 .pass = launcher.pass,
                                 .is_narrow = launcher.is_narrow() ? 1U : 0U,
                                 .changes = launcher.home.changes_of(*step.layer),
                                 .x = launcher.source(step.x),
                                 .y = launcher.source(step.y),
                                 .inputs = step.x ? step.x->width : 0,
                                 .highest_rank = step.layer->highest_rank,
                                 .width = step.y.width,
                                 .inner = step.inner ? launcher.floats(*step.inner) : nullptr,
                                 .out = launcher.target(step.out)};
  if (step.x) launcher.add(project_down_kernel(), launcher.rows(), arguments.highest_rank, arguments);
  launcher.add(adapt_kernel(), launcher.rows(), ceil_div(step.y.width, kAdaptColumns), arguments);
}

void launch(Launcher& launcher, const SampleStep& step) {
  launcher.add(sampling_launch(launcher.home, step, launcher.pass, launcher.rows()));
}

}  // namespace snug::cuda
