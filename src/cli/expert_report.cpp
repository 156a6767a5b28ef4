#include "cli/expert_report.h"

#include <fmt/core.h>

namespace snug::cli {
namespace {

double rate_of(uint64_t hits, uint64_t uses) {
  return uses == 0 ? 0 : static_cast<double>(hits) / static_cast<double>(uses);
}

}  // namespace

std::optional<Json> expert_cache_report(Model& model, Site site) {
  const ModelDescription& description = model.engine().runner().model();
  const GpuPlan& plan = model.plan().models[0].gpu;
  std::optional<uint64_t> slots;
  for (size_t index = 0; index < plan.expert_tiers.size(); ++index) {
    if (plan.expert_tiers[index].is_cached() && plan.site_of(description.mixtures[index]) == site)
      slots = slots.value_or(0) + plan.expert_tiers[index].slots;
  }
  if (!slots) return std::nullopt;
  const gpu::ExpertTraffic traffic = model.gpus().accelerators()[site]->expert_traffic();
  return Json::Object{{"slots", *slots},
                      {"uses", traffic.uses},
                      {"hits", traffic.hits},
                      {"decoding_uses", traffic.decoding_uses},
                      {"decoding_hits", traffic.decoding_hits},
                      {"decoding_hit_rate", rate_of(traffic.decoding_hits, traffic.decoding_uses)},
                      {"reads_ahead", traffic.reads_ahead},
                      {"disk_reads", traffic.disk_reads},
                      {"moved_bytes", traffic.moved_bytes}};
}

std::string expert_cache_text(const Model& model) {
  uint64_t uses = 0;
  uint64_t hits = 0;
  for (gpu::Accelerator* const gpu : model.gpus().accelerators()) {
    const gpu::ExpertTraffic traffic = gpu != nullptr ? gpu->expert_traffic() : gpu::ExpertTraffic();
    uses += traffic.decoding_uses;
    hits += traffic.decoding_hits;
  }
  if (uses == 0) return "";
  return fmt::format("\nIn decoding, {:.0f}% of the chosen experts were already in VRAM.\n",
                     100 * rate_of(hits, uses));
}

}  // namespace snug::cli
