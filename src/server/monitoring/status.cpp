#include "server/monitoring/status.h"

#include <fmt/core.h>

#include "graph/pooling.h"
#include "hardware/machine.h"

namespace snug::server {
namespace {

Json device(std::string name, uint64_t budget_bytes, uint64_t planned_bytes, uint64_t weight_bytes,
            uint64_t cache_bytes) {
  return Json::Object{{"name", std::move(name)},
                      {"budget_bytes", budget_bytes},
                      {"planned_bytes", planned_bytes},
                      {"weights_bytes", weight_bytes},
                      {"kv_cache_bytes", cache_bytes}};
}

Json pooling_of(const ModelDescription& model) {
  if (!model.pooling) return {};
  const Pooling& pooling = *model.pooling;
  return Json::Object{{"width", pooling.width},
                      {"labels", Json::Array(pooling.labels.begin(), pooling.labels.end())},
                      {"prompts", Json::Object(pooling.text.prompts.begin(), pooling.text.prompts.end())}};
}

}  // namespace

Json status_of(const Context& context) {
  const Model& model = context.service.model();
  const ModelPlan& plan = model.plan().models[0];
  const SchedulerCounts counts = context.service.counts();
  Json::Array devices;
  for (size_t site = 0; site < plan.gpu.gpus.size(); ++site) {
    const GpuShare& share = plan.gpu.gpus[site];
    devices.push_back(device(fmt::format("GPU {}: {}", site, model.gpus().found()[site].name),
                             share.budget_bytes, share.planned_bytes(), share.weight_bytes,
                             share.state_bytes));
  }
  devices.push_back(
      device("RAM", model.budget_bytes(), model.plan().peak_bytes, plan.resident_bytes, plan.state_bytes));
  return Json::Object{
      {"model", context.model_name},
      {"has_chat_template", context.has_chat_template},
      {"has_encoder", model.description().has_encoder()},
      {"why_no_images", model.description().vision ? Json() : Json(model.description().why_no_images)},
      {"most_image_tokens", plan.workload.image_tokens},
      {"most_body_bytes", context.limits.body_bytes},
      {"pooling", pooling_of(model.description())},
      {"generation_config", model.defaults().stated()},
      {"context_tokens", model.context_tokens()},
      {"concurrency", model.concurrency()},
      {"devices", std::move(devices)},
      {"streamed_bytes_per_pass", plan.streamed_bytes_per_pass},
      {"ram_resident_bytes", resident_bytes()},
      {"ram_peak_bytes", peak_resident_bytes()},
      {"request_bytes", context.ledger.held_bytes()},
      {"kv_tokens", counts.pages * kPageTokens},
      {"kv_held_tokens", counts.held_pages * kPageTokens},
      {"kv_swap_tokens", plan.gpu.swap_tokens},
      {"running", counts.running},
      {"waiting", counts.waiting},
      {"pauses", counts.pauses},
      {"passes", counts.passes},
      {"overlapped_passes", counts.passes_ahead},
      {"prompt_tokens", counts.prompt_tokens},
      {"cached_tokens", counts.cached_tokens},
      {"generated_tokens", counts.new_tokens}};
}

}  // namespace snug::server
