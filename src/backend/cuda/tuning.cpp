#include "backend/cuda/tuning.h"

#include "base/error.h"
#include "base/string_util.h"

namespace snug::cuda {

Tuning::Tuning(const Properties& device) : multiprocessors(device.multiprocessors) {
  const std::string forced = environment_variable("SNUG_CUDA_PATH").value_or("90");
  if (forced != "75" && forced != "80" && forced != "90")
    refuse("SNUG_CUDA_PATH: '{}' is not valid. Give 75, 80 or 90.", printable(forced));
  has_bf16 = device.generation >= 80 && forced != "75";
  overlaps_launches = device.can_overlap_launches && forced == "90";
  // Later generations lack wgmma again.
  const Tiling widest = device.generation == 90 && forced == "90" ? Tiling::wide : Tiling::many;
  tilings = {
      Tiling::split_1x8, Tiling::split_2x16, Tiling::split_2x32, Tiling::split_2x32, widest, widest, widest};

  const std::optional<std::string> table = environment_variable("SNUG_CUDA_TILES");
  if (!table) return;
  const std::vector<std::string_view> names = split(*table, ',');
  for (size_t index = 0; index < tilings.size(); ++index) {
    // The last one named serves all longer passes.
    const auto* const known =
        !names.empty() && names.size() <= tilings.size()
            ? std::ranges::find(kTilingNames, trim(names[std::min(index, names.size() - 1)]))
            : kTilingNames.end();
    if (known == kTilingNames.end()) {
      refuse("SNUG_CUDA_TILES: '{}' is not valid. Give up to {} of these, with commas between: {}.",
             printable(*table), tilings.size(), join({kTilingNames.begin(), kTilingNames.end()}, ", "));
    }
    tilings[index] = std::min(static_cast<Tiling>(known - kTilingNames.begin()), widest);
  }
}

Tiling Tuning::tiling_for(uint32_t rows) const {
  return tilings[std::ranges::lower_bound(kRowClasses, rows) - kRowClasses.begin()];
}

}  // namespace snug::cuda
