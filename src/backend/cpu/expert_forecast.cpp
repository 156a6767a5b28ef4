#include "backend/cpu/expert_forecast.h"

#include <algorithm>
#include <array>

#include "backend/cpu/linear.h"
#include "backend/cpu/routing.h"

namespace snug::cpu {

ExpertForecast::ExpertForecast(const ModelDescription& model, const ModelPlan& plan)
    : model_(model), scores_(Routing::kMostExperts) {
  for (const Graph& stage : model.stages) {
    for (const Operation& operation : stage.operations()) {
      const auto* const experts = std::get_if<MixtureOfExperts>(&operation.action);
      if (experts == nullptr) continue;
      const Mixture& mixture = model.mixtures[experts->mixture];
      if (plan.gpu.site_of(mixture) != kHost || mixture.routing.table ||
          mixture.routing.chosen > Routing::kMostListed)
        continue;
      for (const Operation& maker : stage.operations()) {
        const auto* const linear = std::get_if<Linear>(&maker.action);
        if (linear != nullptr && maker.output.id == operation.inputs[1].id &&
            model.weights[linear->weight].outputs == mixture.experts.size())
          routers_.push_back({linear->weight, linear->bias, experts->mixture});
      }
    }
  }
}

void ExpertForecast::look_ahead(Device& device, WeightId matrix, WeightSource& source, const Rows& x,
                                std::byte* staging) {
  const auto own = std::ranges::find(routers_, matrix, &Router::matrix);
  if (routers_.end() - own < 2) return;
  const Router& next = own[1];
  const Weight& weight = model_.weights[next.matrix];
  if (weight.inputs != x.width || source.resident_block(next.matrix).empty()) return;
  multiply(device, model_, next.matrix, source, x, staging,
           {scores_.data(), 1, weight.outputs, scores_.size()});
  if (next.bias)
    device.kernels().add(scores_.data(), source.vector(*next.bias), weight.outputs, scores_.data());

  const Routing& routing = model_.mixtures[next.mixture].routing;
  std::array<ChosenExpert, Routing::kMostListed> chosen{};
  choose_experts(routing, std::span(scores_).first(weight.outputs),
                 routing.choice_bias ? source.vector(*routing.choice_bias) : nullptr,
                 std::span(chosen).first(routing.chosen));
  LikelyExperts likely{next.mixture, std::min<uint32_t>(routing.chosen, LikelyExperts::kMost)};
  for (uint32_t rank = 0; rank < likely.count; ++rank) likely.experts[rank] = chosen[rank].expert;
  source.foresee_experts(likely);
}

}  // namespace snug::cpu
