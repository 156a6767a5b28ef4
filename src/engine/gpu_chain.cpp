#include "engine/gpu_chain.h"

#include <algorithm>

namespace snug {
namespace {

bool feeds(const Run& run, const Run& next) {
  const auto key = [](const StageValue& value) { return std::pair(value.stage, value.value.id); };
  return !run.narrows_in_ram && std::ranges::equal(run.outputs, next.inputs, {}, key, key);
}

}  // namespace

uint32_t chain_gpus(const Program& program, std::span<gpu::Accelerator* const> gpus) {
  const std::span<const Run> runs(
      std::ranges::find_if(program.runs, [](const Run& run) { return run.site != kHost; }),
      program.runs.end());
  for (size_t index = 1; index < runs.size(); ++index) {
    const Run& run = runs[index];
    if (run.site == kHost || std::ranges::count(runs, run.site, &Run::site) > 1 ||
        !feeds(runs[index - 1], run))
      return 1;
  }
  uint32_t passes = 1;
  for (size_t index = 1; index < runs.size(); ++index)
    passes += gpus[runs[index].site]->follow(*gpus[runs[index - 1].site]) ? 1 : 0;
  return std::min(passes, kMostPassesUnderWay);
}

}  // namespace snug
