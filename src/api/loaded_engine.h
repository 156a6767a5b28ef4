#pragma once

#include <memory>
#include <optional>

#include "api/opening/opened_model.h"
#include "engine/runner.h"
#include "plan/speculation.h"

namespace snug {

class Speculator;

struct MachineLimits {
  Bandwidths bandwidths;
  double flops = 0;
  // For the GPUs' own part of a pass, with nothing else to wait for.
  double gpu_prefill_seconds = 0;
  double gpu_decode_seconds = 0;
};

// A model and its draft in memory, ready for a scheduler. Borrows all its arguments.
class LoadedEngine {
 public:
  // Reads the weights, and corrects the plan's figures for any that packed badly. The GPUs have started. May
  // throw gpu::WiderThanPlanned.
  LoadedEngine(const OpenedModel& opened, SpeculativePlan& planned, const GpuRequest& gpu_request,
               std::span<gpu::Accelerator* const> gpus, std::span<gpu::Accelerator* const> draft_gpus,
               bool insists_on_guesses, Reporter& reporter);
  ~LoadedEngine();

  [[nodiscard]] Runner& runner() { return runner_; }
  // Null without a draft model.
  [[nodiscard]] Runner* draft_runner() { return draft_runner_ ? &*draft_runner_ : nullptr; }
  [[nodiscard]] cpu::Device& device() { return device_; }
  // Null if nothing is guessed.
  [[nodiscard]] Speculator* speculator() { return speculator_.get(); }
  [[nodiscard]] std::string_view kernel_name() const { return device_.kernels().name; }

  // Both only before the first request. The second takes a second or two.
  Bandwidths measure_bandwidths(double seconds, bool with_disk);
  MachineLimits measure_limits();

 private:
  double measure_gpu_seconds(uint32_t rows);

  std::span<gpu::Accelerator* const> gpus_;
  cpu::Device device_;
  Runner runner_;
  std::optional<Runner> draft_runner_;
  std::unique_ptr<Speculator> speculator_;
};

}  // namespace snug
