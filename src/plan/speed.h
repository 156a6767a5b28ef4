#pragma once

#include "plan/plan.h"

namespace snug {

struct Bandwidths {
  double ram_bytes_per_second = 0;
  double disk_bytes_per_second = 0;
  double vram_bytes_per_second = 0;
};

// For estimates made before anything can be measured: a small server, with an NVMe disk and an unknown GPU.
inline constexpr Bandwidths kTypicalBandwidths = {20e9, 1.5e9, GpuBudget().vram_bytes_per_second};

struct DecodeSpeed {
  enum class Limit { ram, disk, vram, link };

  double tokens_per_second = 0;  // At the best.
  Limit bound_by = Limit::ram;
  double likely_tokens_per_second = 0;
};

// For two tasks that share the cores and RAM, such as reading and arithmetic: half of the shorter is hidden.
double overlapped_seconds(double first_seconds, double second_seconds);

// A token moves every matrix once through its GPU or the processor, which take turns. The streamed ones are
// read alongside the processor's turn.
DecodeSpeed expected_decode_speed(const ModelPlan& plan, const Bandwidths& bandwidths);

// What decides between multiplying by a matrix on the processor and sending it to a GPU.
struct OverflowRates {
  uint32_t threads = 1;
  double ram_bytes_per_second = 0;
  double thread_flops = 0;
  double link_bytes_per_second = 0;
  double gpu_flops = 0;
};
// Nothing is timed, so that the same command always rounds the same way.
OverflowRates typical_rates(const GpuBudget& gpu, uint32_t threads);

// The fewest rows in a pass for which sending is faster. GpuPlan::kNever if there is no such number.
uint32_t rows_worth_streaming(const ModelDescription& model, const GpuCosts& costs,
                              const OverflowRates& rates);

}  // namespace snug
