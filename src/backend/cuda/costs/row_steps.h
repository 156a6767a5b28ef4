#pragma once

#include "backend/cuda/costs/buffers.h"
#include "graph/adapters.h"

namespace snug::cuda {

struct NormStep {
  View x;
  bool gathers = false;
  std::optional<Norm> norm;
  std::optional<View> addend;
  BufferId out = 0;
};

struct MapStep {
  std::variant<Scale, ScaleByPosition, Cap, Add, Activate, Gate, Affine, Clamp, Join> action;
  View x;
  std::optional<View> y;
  BufferId out = 0;
};

struct MixStreamsStep {
  MixStreams action;
  View x;
  std::optional<View> weights;
  std::optional<View> addend;
  BufferId out = 0;
};

struct WeighStreamsStep {
  WeighStreams action;
  View scores;
  BufferId out = 0;
};

struct RootOfDotStep {
  RootOfDot action;
  View x;
  View y;
  BufferId out = 0;
};

struct AdaptStep {
  const AdaptedLayer* layer = nullptr;
  View y;
  std::optional<View> x;  // These two only if any change has a low-rank product.
  std::optional<BufferId> inner;
  BufferId out = 0;
};

struct SampleStep {
  View logits;
};

using RowSteps =
    std::tuple<NormStep, MapStep, MixStreamsStep, WeighStreamsStep, RootOfDotStep, AdaptStep, SampleStep>;

void lower(Lowerer& lowerer, const Norm& action);
void lower(Lowerer& lowerer, const Adapt& action);
void lower(Lowerer& lowerer, const Select& action);
void lower(Lowerer& lowerer, const Scale& action);
void lower(Lowerer& lowerer, const Cap& action);
void lower(Lowerer& lowerer, const Add& action);
void lower(Lowerer& lowerer, const Activate& action);
void lower(Lowerer& lowerer, const ScaleByPosition& action);
void lower(Lowerer& lowerer, const Gate& action);
void lower(Lowerer& lowerer, const Affine& action);
void lower(Lowerer& lowerer, const Clamp& action);
void lower(Lowerer& lowerer, const Join& action);
void lower(Lowerer& lowerer, const MixStreams& action);
void lower(Lowerer& lowerer, const WeighStreams& action);
void lower(Lowerer& lowerer, const RootOfDot& action);

}  // namespace snug::cuda
