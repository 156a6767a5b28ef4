#include "plan/speed.h"

#include <algorithm>

#include "graph/distinct_weights.h"

namespace snug {
namespace {

double seconds_for(uint64_t bytes, double bytes_per_second) {
  return bytes == 0 ? 0 : static_cast<double>(bytes) / bytes_per_second;
}

}  // namespace

double overlapped_seconds(double first_seconds, double second_seconds) {
  return std::max(first_seconds, second_seconds) + std::min(first_seconds, second_seconds) / 2;
}

DecodeSpeed expected_decode_speed(const ModelPlan& plan, const Bandwidths& bandwidths) {
  using Limit = DecodeSpeed::Limit;
  const double ram_seconds = seconds_for(plan.bytes_per_pass, bandwidths.ram_bytes_per_second);
  const double disk_seconds = seconds_for(plan.streamed_bytes_per_pass, bandwidths.disk_bytes_per_second);
  const double vram_seconds = seconds_for(plan.gpu_bytes_per_pass, bandwidths.vram_bytes_per_second);
  const double host_seconds = std::max(ram_seconds, disk_seconds);
  const Limit host_limit = disk_seconds > ram_seconds ? Limit::disk : Limit::ram;
  const double link_seconds = seconds_for(plan.gpu.link_bytes_per_pass(), plan.gpu.link_bytes_per_second);
  const double gpu_seconds = vram_seconds + link_seconds;
  const Limit gpu_limit = link_seconds > vram_seconds ? Limit::link : Limit::vram;
  return {1 / (host_seconds + gpu_seconds), gpu_seconds > host_seconds ? gpu_limit : host_limit,
          1 / (overlapped_seconds(ram_seconds, disk_seconds) + gpu_seconds)};
}

OverflowRates typical_rates(const GpuBudget& gpu, uint32_t threads) {
  // Arithmetic has grown with bandwidth, from Turing to Blackwell.
  constexpr double kFlopsPerByte = 40;
  const double gpu_flops = gpu.kind == GpuKind::discrete     ? kFlopsPerByte * gpu.vram_bytes_per_second
                           : gpu.kind == GpuKind::integrated ? 1e12
                                                             : 1e9;
  return {threads, kTypicalBandwidths.ram_bytes_per_second, 60e9, gpu.link_bytes_per_second, gpu_flops};
}

uint32_t rows_worth_streaming(const ModelDescription& model, const GpuCosts& costs,
                              const OverflowRates& rates) {
  double operations = 0;  // For each row.
  double reading_seconds = 0;
  double sending_seconds = 0;
  double value_bytes = 0;  // For each row.
  for (WeightId id = 0; id < model.weights.size(); id = next_past_experts(model, id)) {
    const Weight& weight = model.weights[id];
    if (weight.role != WeightRole::matrix || weight.mixture || weight.is_copy) continue;
    const double count = static_cast<double>(weight.outputs) * weight.inputs;
    const GpuCosts::Sending sending = costs.sending(weight);
    const double own_seconds = seconds_for(weight.stored_bytes(), rates.ram_bytes_per_second);
    operations += 2 * count;
    reading_seconds += own_seconds;
    sending_seconds += std::max(own_seconds, sending.thread_seconds / rates.threads) +
                       seconds_for(sending.bytes, rates.link_bytes_per_second);
    value_bytes += 2.0 * sizeof(float) * std::min(weight.inputs, weight.outputs);
  }
  for (uint32_t rows = 1; rows <= 4096; rows += 1 + rows / 8) {
    const double on_cpu = std::max(reading_seconds, rows * operations / (rates.threads * rates.thread_flops));
    const double on_gpu =
        sending_seconds + rows * (operations / rates.gpu_flops + value_bytes / rates.link_bytes_per_second);
    if (on_gpu < on_cpu) return rows;
  }
  return GpuPlan::kNever;
}

}  // namespace snug
