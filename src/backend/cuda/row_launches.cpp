#include "backend/cuda/row_launches.h"

#include "backend/cuda/kernels/row_kernels.h"
#include "backend/cuda/launches.h"
#include "base/arithmetic.h"

namespace snug::cuda {
namespace {

static_assert(kMostStreams == WeighStreams::kMostStreams);

// Fills in what is particular to each action of a MapStep.
struct MapWriter {
  using Kind = MapArguments::Kind;

  const Launcher& launcher;
  const MapStep& step;
  MapArguments& in;

  // The same for every row. One number stands for every column.
  [[nodiscard]] Source repeated(std::optional<WeightId> id) const {
    if (!id) return {};
    return {launcher.vector(id), 0, launcher.model.weights[*id].inputs, 0};
  }

  Kind operator()(const Add& /*action*/) const { return Kind::add; }
  Kind operator()(const Scale& action) const {
    in.number = action.factor;
    return Kind::scale;
  }
  Kind operator()(const ScaleByPosition& action) const {
    in.number = action.factor;
    in.period = action.period;
    in.offset = action.offset;
    return Kind::scale_by_position;
  }
  Kind operator()(const Cap& action) const {
    in.number = action.limit;
    return Kind::cap;
  }
  Kind operator()(const Activate& action) const {
    in.curve = curve_of(action);
    return Kind::activate;
  }
  Kind operator()(const Gate& /*action*/) const {
    if (step.y->width == 1) in.y.period = 0;
    return Kind::gate;
  }
  Kind operator()(const Affine& action) const {
    in.y = repeated(action.scale);
    in.z = repeated(action.bias);
    return Kind::affine;
  }
  Kind operator()(const Clamp& action) const {
    in.y = repeated(action.least);
    in.z = repeated(action.most);
    return Kind::clamp;
  }
  Kind operator()(const Join& action) const {
    in.period = in.width / action.heads;
    in.offset = step.x.width / action.heads;
    return Kind::join;
  }
};

}  // namespace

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
  MapArguments arguments{.rows = launcher.row_count(),
                         .pass = launcher.pass,
                         .is_narrow = launcher.is_narrow() ? 1U : 0U,
                         .x = launcher.source(step.x),
                         .y = launcher.source(step.y),
                         .width = launcher.width_of(step.out),
                         .out = launcher.target(step.out)};
  arguments.kind = std::visit(MapWriter{launcher, step, arguments}, step.action);
  launcher.add(map_kernel(), launcher.rows(), ceil_div(arguments.width, kMapColumns), arguments);
}

void launch(Launcher& launcher, const MixStreamsStep& step) {
  const uint32_t width = step.x.width / step.action.streams;
  launcher.add(
      mix_streams_kernel(), launcher.rows(), ceil_div(width, kMixColumns),
      MixStreamsArguments{launcher.row_count(), launcher.source(step.x), launcher.source(step.weights),
                          launcher.source(step.addend), step.action.streams, width, step.action.first_weight,
                          launcher.width_of(step.out) / width, launcher.target(step.out)});
}

void launch(Launcher& launcher, const WeighStreamsStep& step) {
  const WeighStreams& action = step.action;
  launcher.add(weigh_streams_kernel(), launcher.rows(), 1,
               WeighStreamsArguments{launcher.row_count(), launcher.source(step.scores),
                                     launcher.vector(action.scales), launcher.vector(action.biases),
                                     action.streams, launcher.width_of(step.out), action.iterations,
                                     action.epsilon, launcher.target(step.out)});
}

void launch(Launcher& launcher, const RootOfDotStep& step) {
  const uint32_t heads = launcher.width_of(step.out);
  launcher.add(root_of_dot_kernel(), launcher.rows(), heads,
               RootOfDotArguments{launcher.row_count(), launcher.source(step.x), launcher.source(step.y),
                                  step.x.width / heads, step.action.scale, launcher.target(step.out)});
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
