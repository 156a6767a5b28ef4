#include "backend/cuda/costs/lowerer.h"

namespace snug::cuda {

void lower(Lowerer& lowerer, const WritePatches& action) {
  lowerer.emit(WritePatchesStep{action, lowerer.read(lowerer.input(0))});
}

void lower(Lowerer& lowerer, const ReadPatches& action) {
  const VisionTower& tower = lowerer.model.vision.value();
  const uint32_t patches =
      tower.stages[lowerer.run().tower_stage].has_token_rows ? tower.patches_per_token() : 1;
  lowerer.emit(
      ReadPatchesStep{action, patches, lowerer.define(lowerer.id(), lowerer.piecewise_format(lowerer.id()))});
}

void lower(Lowerer& lowerer, const ReadFeatures& action) {
  lowerer.emit(
      ReadFeaturesStep{action, lowerer.read(lowerer.input(0)), lowerer.define(lowerer.id(), Format::floats)});
}

}  // namespace snug::cuda
