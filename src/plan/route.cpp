#include "plan/route.h"

namespace snug {
namespace {

// An operation goes to its weights or state. One that has neither follows its inputs, if they are together.
Site site_of(const ModelDescription& model, const Operation& operation, const GpuPlan& plan, Site home,
             const std::vector<Site>& value_sites, bool streams) {
  const Operation::Action& action = operation.action;
  if (const auto* const lookup = std::get_if<Lookup>(&action)) return plan.site_of(lookup->table);
  if (const auto* const norm = std::get_if<Norm>(&action)) return plan.site_of(norm->scale);
  if (const auto* const write = std::get_if<KvWrite>(&action)) return plan.site_of(write->state);
  if (const auto* const attend = std::get_if<Attend>(&action)) return plan.site_of(attend->state);
  if (const auto* const convolve = std::get_if<Convolve>(&action)) return plan.site_of(convolve->state);
  if (const auto* const rule = std::get_if<DeltaRule>(&action)) return plan.site_of(rule->state);
  if (const auto* const by_head = std::get_if<LinearByHead>(&action)) return plan.site_of(by_head->weight);
  if (const auto* const experts_of = std::get_if<MixtureOfExperts>(&action))
    return plan.site_of(model.mixtures[experts_of->mixture]);
  if (const auto* const linear = std::get_if<Linear>(&action)) {
    const Site site = plan.site_of(linear->weight);
    const bool stays = linear->weight == plan.sliced_head || model.weights[linear->weight].is_copy;
    return site == kHost && streams && !stays ? plan.stream_site : site;
  }
  const Site first = value_sites[operation.inputs.front().id];
  return first == value_sites[operation.inputs.back().id] ? first : home;
}

}  // namespace

Route make_route(const ModelDescription& model, const GpuPlan& plan, bool streams) {
  Route route(model.stage_count());
  for (size_t index = 0; index < route.size(); ++index) {
    const bool is_on_host = !plan.is_used() || plan.refused_stages.contains(index);
    std::vector<Site> value_sites = {index == 0 ? kHost : route[index - 1].back()};
    for (const Operation& operation : model.stage(index).operations()) {
      value_sites.push_back(
          is_on_host ? kHost
                     : site_of(model, operation, plan, plan.stage_sites[index], value_sites, streams));
    }
    route[index].assign(value_sites.begin() + 1, value_sites.end());
  }
  return route;
}

}  // namespace snug
