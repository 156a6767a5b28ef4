#pragma once

#include "backend/cuda/costs/buffers.h"

namespace snug::cuda {

struct WritePatchesStep {
  WritePatches action;
  View x;
};

struct ReadPatchesStep {
  ReadPatches action;
  uint32_t patches = 1;  // Of each row.
  BufferId out = 0;
};

struct ReadFeaturesStep {
  ReadFeatures action;
  View x;
  BufferId out = 0;
};

using ImageSteps = std::tuple<WritePatchesStep, ReadPatchesStep, ReadFeaturesStep>;

void lower(Lowerer& lowerer, const WritePatches& action);
void lower(Lowerer& lowerer, const ReadPatches& action);
void lower(Lowerer& lowerer, const ReadFeatures& action);

}  // namespace snug::cuda
