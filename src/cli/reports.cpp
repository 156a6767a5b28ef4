#include "cli/reports.h"

#include "api/planning/tier_lines.h"
#include "cli/expert_report.h"
#include "engine/speculation/speculator.h"
#include "hardware/machine.h"
#include "plan/team_plan.h"

namespace snug::cli {
namespace {

Json gpu_reports(Model& model) {
  const std::vector<GpuShare>& shares = model.plan().models[0].gpu.gpus;
  Json::Array reports;
  for (size_t site = 0; site < shares.size(); ++site) {
    const gpu::Driver::Facts facts = model.gpus().facts();
    gpu::Accelerator* const gpu = model.gpus().accelerators()[site];
    Json::Object report{
        {"name", model.gpus().found()[site].name},
        {"backend", facts.api == GpuApi::cuda ? "cuda" : "vulkan"},
        {"kernels", facts.has_own_kernels ? "snug" : "ggml"},
        {"budget_bytes", shares[site].budget_bytes},
        {"planned_bytes", shares[site].planned_bytes()},
        {"peak_bytes", gpu != nullptr ? gpu->peak_bytes() : 0},
        {"weights_bytes", shares[site].weight_bytes},
        {"kv_cache_bytes", shares[site].state_bytes},
        {"ram_weights_bytes", shares[site].mapped_weight_bytes + shares[site].mapped_expert_bytes},
        {"ram_kv_cache_bytes", shares[site].mapped_state_bytes},
        {"link_bytes_per_pass", shares[site].link_bytes_per_pass}};
    if (std::optional<Json> cache = expert_cache_report(model, static_cast<Site>(site)))
      report.emplace_back("expert_cache", *std::move(cache));
    reports.emplace_back(std::move(report));
  }
  return reports;
}

}  // namespace

Json speculation_report(Model& model) {
  constexpr const char* kMethods[] = {"off", "lookup", "self", "draft", "mtp"};
  const GuessCounts counts =
      model.engine().speculator() != nullptr ? model.engine().speculator()->counts() : GuessCounts();
  return Json::Object{{"method", kMethods[static_cast<int>(model.guess_method())]},
                      {"guessed_tokens", counts.guessed},
                      {"accepted_tokens", counts.accepted}};
}

Json memory_report(Model& model) {
  const WeightStore::ExpertCounts experts = model.engine().runner().weights().expert_counts();
  const ModelPlan& placed = model.plan().models[0];
  return Json::Object{
      {"ram_budget_bytes", model.budget_bytes()},
      {"ram_planned_bytes", model.plan().peak_bytes},
      {"ram_peak_bytes", peak_resident_bytes()},
      {"streamed_bytes_per_pass", placed.streamed_bytes_per_pass},
      {"resident_weight_bytes", placed.resident_weight_bytes},
      {"packed_weight_bytes", placed.packed_weight_bytes},
      {"kv_cache_bytes", placed.state_bytes},
      {"context_tokens", placed.context_tokens},
      {"prefill_chunk_tokens", placed.pass_rows},
      {"experts",
       Json::Object{{"slots", placed.expert_slots}, {"uses", experts.uses}, {"reads", experts.reads}}},
      {"tp", std::max<size_t>(sites_of(placed.gpu.team).size(), 1)},
      {"gpu_bits_guaranteed", guarantees_bits(model.engine().runner().model(), placed.gpu)},
      {"gpus", gpu_reports(model)}};
}

}  // namespace snug::cli
