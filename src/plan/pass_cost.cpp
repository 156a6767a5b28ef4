#include "plan/pass_cost.h"

#include <cmath>

namespace snug {
namespace {

constexpr double kHostOperationSeconds = 1e-6;

// Of weights, and of their bytes.
struct Load {
  double on_gpus = 0;
  double on_host = 0;
  double vram_bytes = 0;
  double ram_bytes = 0;
  double disk_bytes = 0;

  void add(const Weight& matrix, const Placement& placement) {
    const double count = static_cast<double>(matrix.outputs) * matrix.inputs;
    const double host_share = static_cast<double>(placement.line_count) / matrix.line_count();
    on_gpus += count * (1 - host_share);
    on_host += count * host_share;
    vram_bytes += static_cast<double>(matrix.encoded_bytes(matrix.line_count() - placement.line_count));
    ram_bytes += static_cast<double>(cpu_costs::read_bytes(matrix, placement));
    disk_bytes +=
        static_cast<double>((placement.line_count - placement.resident_lines()) * matrix.line_bytes());
  }
};

}  // namespace

PassCost::PassCost(const ModelDescription& model, Part part, const ModelPlan& plan, const GpuRequest& gpus,
                   uint32_t threads, const Bandwidths& bandwidths) {
  Load dense;
  Load experts;
  for (auto [index, end] = model.stages_of(part); index < end; ++index) {
    for (const Operation& operation : model.stage(index).operations()) {
      fixed_seconds_ +=
          plan.gpu.is_used() ? plan.gpu.costs->traits().operation_seconds : kHostOperationSeconds;
      if (const auto* const linear = std::get_if<Linear>(&operation.action))
        dense.add(model.weights[linear->weight], plan.placements[linear->weight]);
      const auto* const experts_of = std::get_if<MixtureOfExperts>(&operation.action);
      if (experts_of == nullptr) continue;
      const Mixture& mixture = model.mixtures[experts_of->mixture];
      expert_chance_ = mixture.chance_of_use(1);
      for (const Expert& expert : mixture.experts) {
        for (WeightId id = expert.first_weight; id < expert.end_weight; ++id) {
          if (model.weights[id].role == WeightRole::matrix)
            experts.add(model.weights[id], plan.placements[id]);
        }
      }
    }
  }
  experts.disk_bytes = static_cast<double>(plan.uncached_expert_bytes);

  const GpuBudget gpu = gpus.gpus.empty() ? GpuBudget() : gpus.gpus[0];
  const auto reading = [&](const Load& load) {
    return Reading{load.vram_bytes / gpu.vram_bytes_per_second,
                   load.ram_bytes / bandwidths.ram_bytes_per_second,
                   load.disk_bytes / bandwidths.disk_bytes_per_second};
  };
  dense_ = reading(dense);
  experts_ = reading(experts);
  const OverflowRates rates = typical_rates(gpu, threads);
  gpu_row_seconds_ = 2 * (dense.on_gpus + expert_chance_ * experts.on_gpus) / rates.gpu_flops;
  host_row_seconds_ = 2 * (dense.on_host + expert_chance_ * experts.on_host) / (threads * rates.thread_flops);
  if (part == Part::draft || expert_chance_ > 0) return;
  send_from_rows_ = plan.gpu.stream_from_rows;
  sending_seconds_ = dense_.ram_seconds + dense.ram_bytes / rates.link_bytes_per_second;
  sent_row_seconds_ = 2 * dense.on_host / rates.gpu_flops;
}

double PassCost::seconds(size_t rows) const {
  const auto count = static_cast<double>(rows);
  const double used = 1 - std::pow(1 - expert_chance_, count);
  const double host_seconds =
      rows >= send_from_rows_
          ? sending_seconds_ + count * sent_row_seconds_
          : overlapped_seconds(dense_.ram_seconds + used * experts_.ram_seconds, count * host_row_seconds_);
  return fixed_seconds_ + dense_.vram_seconds + used * experts_.vram_seconds + count * gpu_row_seconds_ +
         overlapped_seconds(host_seconds, dense_.disk_seconds + used * experts_.disk_seconds);
}

}  // namespace snug
