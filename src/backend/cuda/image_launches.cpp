#include "backend/cuda/image_launches.h"

#include "backend/cuda/attention_launches.h"
#include "backend/cuda/kernels/image_kernels.h"
#include "base/arithmetic.h"

namespace snug::cuda {
namespace {

// The patches' rows follow the keys and values of the tower's one layer.
PatchArguments patches_of(const Launcher& launcher, StateSlot slot, uint32_t first_column) {
  const Cache cache = cache_of(launcher.home, slot);
  std::byte* const start = cache.frames.start_of(2 * cache.heads, 0, cache.page_bytes);
  return {.pass = launcher.pass,
          .kept = reinterpret_cast<float*>(start) + first_column,
          .stride = launcher.model.states[slot.kind].patch_floats,
          .patches = 1};
}

}  // namespace

void launch(Launcher& launcher, const WritePatchesStep& step) {
  PatchArguments arguments = patches_of(launcher, step.action.state, step.action.first_column);
  arguments.x = launcher.source(step.x);
  arguments.width = step.x.width;
  launcher.add(write_patches_kernel(), launcher.rows(), ceil_div(arguments.width, kImageColumns), arguments);
}

void launch(Launcher& launcher, const ReadPatchesStep& step) {
  PatchArguments arguments = patches_of(launcher, step.action.state, step.action.first_column);
  arguments.patches = step.patches;
  arguments.width = launcher.width_of(step.out);
  arguments.patch_width = step.action.averages ? arguments.width : arguments.width / step.patches;
  arguments.out = launcher.target(step.out);
  launcher.add(read_patches_kernel(), launcher.rows(), ceil_div(arguments.width, kImageColumns), arguments);
}

void launch(Launcher& launcher, const ReadFeaturesStep& step) {
  const uint32_t width = step.x.width;
  const Source features{launcher.home.part<float>(PassLayout::features) + step.action.first_column,
                        launcher.model.vision.value().feature_width, width, width};
  launcher.add(read_features_kernel(), launcher.rows(), ceil_div(width, kImageColumns),
               FeatureArguments{launcher.row_count(), launcher.pass, launcher.is_narrow() ? 1U : 0U,
                                launcher.source(step.x), features, step.action.adds ? 1U : 0U, width,
                                launcher.target(step.out)});
}

}  // namespace snug::cuda
