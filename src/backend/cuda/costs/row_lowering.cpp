#include "backend/cuda/costs/lowerer.h"

namespace snug::cuda {
namespace {

using Id = Lowerer::Id;

void map(Lowerer& lowerer, const decltype(MapStep::action)& action) {
  lowerer.emit(MapStep{action, lowerer.read(lowerer.input(0)), lowerer.read_if_given(1),
                       lowerer.define(lowerer.id(), lowerer.piecewise_format(lowerer.id()))});
}

}  // namespace

void lower(Lowerer& lowerer, const Norm& action) {
  if (defer_norm(lowerer, action)) return;
  const uint32_t width = lowerer.model.weights[action.scale].inputs;
  NormStep step{.x = lowerer.use(lowerer.without_gaps(lowerer.input(0))), .norm = action};
  Id result = lowerer.id();
  step.addend = lowerer.take_addend(result);
  step.out =
      lowerer.define(result, width == lowerer.node().width ? lowerer.wanted_format(result) : Format::floats);
  lowerer.emit(step);
}

void lower(Lowerer& lowerer, const Adapt& action) {
  AdaptStep step{action.layer.get(), lowerer.read(lowerer.input(0))};
  if (action.layer->highest_rank > 0) {
    step.x = lowerer.read(lowerer.input(1));
    step.inner = lowerer.new_buffer(Format::floats, action.layer->highest_rank);
  }
  step.out = lowerer.define(lowerer.id(), lowerer.piecewise_format(lowerer.id()));
  lowerer.emit(step);
}

void lower(Lowerer& lowerer, const Select& action) {
  const View x = lowerer.without_gaps(lowerer.input(0));
  lowerer.held(lowerer.id()).floats = {x.buffer, lowerer.node().width, x.first + action.first, action.count,
                                       action.period};
}

void lower(Lowerer& lowerer, const Scale& action) { map(lowerer, action); }
void lower(Lowerer& lowerer, const Cap& action) { map(lowerer, action); }
void lower(Lowerer& lowerer, const Add& action) { map(lowerer, action); }
void lower(Lowerer& lowerer, const Activate& action) { map(lowerer, action); }
void lower(Lowerer& lowerer, const ScaleByPosition& action) { map(lowerer, action); }
void lower(Lowerer& lowerer, const Gate& action) { map(lowerer, action); }
void lower(Lowerer& lowerer, const Affine& action) { map(lowerer, action); }
void lower(Lowerer& lowerer, const Clamp& action) { map(lowerer, action); }
void lower(Lowerer& lowerer, const Join& action) { map(lowerer, action); }

void lower(Lowerer& lowerer, const MixStreams& action) {
  MixStreamsStep step{action, lowerer.read(lowerer.input(0)), lowerer.read_if_given(1)};
  Id result = lowerer.id();
  step.addend = lowerer.take_addend(result);
  step.out = lowerer.define(result, lowerer.piecewise_format(result));
  lowerer.emit(step);
}

void lower(Lowerer& lowerer, const WeighStreams& action) {
  lowerer.emit(
      WeighStreamsStep{action, lowerer.read(lowerer.input(0)), lowerer.define(lowerer.id(), Format::floats)});
}

void lower(Lowerer& lowerer, const RootOfDot& action) {
  lowerer.emit(RootOfDotStep{action, lowerer.read(lowerer.input(0)), lowerer.read(lowerer.input(1)),
                             lowerer.define(lowerer.id(), Format::floats)});
}

}  // namespace snug::cuda
