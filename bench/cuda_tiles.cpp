// Usage: cuda_tiles CONFIG.json [BLOCKS]
// Times whole passes of that model under every tiling of the products, and prints the fastest table as
// SNUG_CUDA_TILES takes it. No weights are loaded, so the times only rank the tilings. The config may name a
// quantisation. BLOCKS, such as Q4_K, gives the matrices one of GGUF's instead.

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>

#include "backend/cuda/costs/table.h"
#include "backend/cuda/driver.h"
#include "backend/cuda/tuning.h"
#include "models/architectures.h"

namespace snug::cuda {
namespace {

// By class of rows.
std::vector<double> time_passes(const ModelDescription& model, std::span<const uint32_t> sizes) {
  const Workload workload{.context_tokens = sizes.back(), .pass_rows = sizes.back()};
  const GpuRequest request{.gpus = {{uint64_t{1} << 40}}, .costs = std::make_shared<Table>(Packable{})};
  const GpuPlan plan = plan_gpus(model, workload, request, 1);
  const std::unique_ptr<gpu::Accelerator> gpu = driver().make_accelerator({}, model, plan, 0);
  if (gpu == nullptr) fail("there is no GPU to use. See 'snug devices'.");
  gpu->prepare(Programs(model, plan));
  if (!gpu->allocate() || !gpu->rehearse()) fail("the model does not fit the GPU. Name a smaller one.");
  std::vector<double> seconds;
  for (const uint32_t rows : sizes) {
    seconds.push_back(gpu->measure_pass_seconds(rows));
    for (int repeat = 0; repeat < (is_emulated() ? 0 : 4); ++repeat)
      seconds.back() = std::min(seconds.back(), gpu->measure_pass_seconds(rows));
  }
  return seconds;
}

void use_blocks(ModelDescription& model, std::string_view name) {
  const auto encoding = std::ranges::find(block_encodings(), name, &Encoding::name);
  if (encoding == block_encodings().end() || !ggml_type_of(*encoding))
    refuse("'{}' is not one of GGUF's blocks. Give one such as Q4_0, Q6_K or MXFP4.", name);
  for (Weight& weight : model.weights) {
    if (weight.role == WeightRole::matrix && !weight.groups && weight.inputs % encoding->block_inputs() == 0)
      weight.encoding = &*encoding;
  }
}

void sweep(const std::string& path, std::string_view blocks) {
  Reporter silent;
  ModelDescription model = describe_model(Config::read(path), nullptr, silent);
  if (!blocks.empty()) use_blocks(model, blocks);
  if (const std::string lack = why_unsupported(model); !lack.empty())
    refuse("{}: the kernels cannot run it: {}.", path, lack);
  for (const FusedMatrix& matrix : Matrices(model, {}).all) {
    if (matrix.is_sorted || (matrix.coded.has_lists && matrix.form == Form::general))
      refuse("{}: its groups cannot be found without its weights. Give groups of 128, with no act-order.",
             path);
  }
  // The smallest class is nearly always one token.
  std::vector<uint32_t> sizes(kRowClasses.begin(), kRowClasses.end());
  sizes.front() = 1;
  sizes.push_back(kUsualPassRows);
  fmt::print("{:<12}", "ms, by rows");
  for (const uint32_t rows : sizes) fmt::print("{:>9}", rows);
  std::vector<std::pair<double, std::string_view>> best(sizes.size(), {1e9, ""});
  for (const std::string_view name : kTilingNames) {
    setenv("SNUG_CUDA_TILES", std::string(name).c_str(), 1);
    const std::vector<double> seconds = time_passes(model, sizes);
    fmt::print("\n{:<12}", name);
    for (size_t index = 0; index < sizes.size(); ++index) {
      fmt::print("{:>9.3f}", 1e3 * seconds[index]);
      best[index] = std::min(best[index], {seconds[index], name});
    }
  }
  for (size_t index = 0; index < best.size(); ++index)
    fmt::print("{}{}", index == 0 ? "\nSNUG_CUDA_TILES=" : ",", best[index].second);
  fmt::print("\n");
}

}  // namespace
}  // namespace snug::cuda

int main(int argc, char** argv) {
  try {
    if (argc != 2 && argc != 3) snug::refuse("give the path of a config.json, and perhaps a kind of blocks.");
    snug::cuda::sweep(argv[1], argc == 3 ? argv[2] : "");
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "cuda_tiles: %s\n", error.what());
    return 1;
  }
}
