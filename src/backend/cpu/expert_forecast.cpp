#include "backend/cpu/expert_forecast.h"

#include <algorithm>
#include <array>

#include "backend/cpu/linear.h"
#include "backend/cpu/routing.h"
#include "graph/scratch_layout.h"

namespace snug::cpu {

namespace {

// Null for a stage's input.
const Operation* maker_of(const Graph& stage, Value value) {
  const auto found =
      std::ranges::find(stage.operations(), value.id, [](const Operation& own) { return own.output.id; });
  return found == stage.operations().end() ? nullptr : &*found;
}

// The weight of the norm that made the value, if one did.
std::optional<WeightId> gains_of(const ModelDescription& model, const Graph& stage, Value value) {
  const Operation* maker = maker_of(stage, value);
  if (maker != nullptr && is_any_of<Scale>(maker->action)) maker = maker_of(stage, maker->inputs[0]);
  const auto* const norm = maker != nullptr ? std::get_if<Norm>(&maker->action) : nullptr;
  const std::optional<WeightId> gains = norm != nullptr ? std::optional<WeightId>(norm->scale) : std::nullopt;
  return gains && model.weights[*gains].inputs == value.width ? gains : std::nullopt;
}

}  // namespace

ExpertForecast::ExpertForecast(const ModelDescription& model, const ModelPlan& plan)
    : model_(model), scores_(Routing::kMostExperts) {
  for (const Graph& stage : model.stages) {
    for (const Operation& operation : stage.operations()) {
      const auto* const experts = std::get_if<MixtureOfExperts>(&operation.action);
      if (experts == nullptr) continue;
      const Mixture& mixture = model.mixtures[experts->mixture];
      const Operation* const router = maker_of(stage, operation.inputs[1]);
      const auto* const linear = router != nullptr ? std::get_if<Linear>(&router->action) : nullptr;
      if (linear == nullptr || plan.gpu.site_of(mixture) != kHost || mixture.routing.table ||
          mixture.routing.chosen > Routing::kMostListed)
        continue;
      routers_.push_back(
          {linear->weight, linear->bias, gains_of(model, stage, router->inputs[0]), experts->mixture});
      x_.resize(std::max<size_t>(x_.size(), padded_width(router->inputs[0].width)));
    }
  }
}

void ExpertForecast::look_ahead(Device& device, WeightId matrix, WeightSource& source, const Rows& x,
                                std::byte* staging) {
  const auto own = std::ranges::find(routers_, matrix, &Router::matrix);
  if (routers_.end() - own < 2) return;
  const Router& next = own[1];
  const Weight& weight = model_.weights[next.matrix];
  if (weight.inputs != x.width || !source.holds_whole(next.matrix)) return;
  std::copy_n(x[0], x.width, x_.begin());
  if (own->gains && next.gains) {
    const float* const from = source.vector(*own->gains);
    const float* const to = source.vector(*next.gains);
    for (size_t i = 0; i < x.width; ++i) x_[i] *= from[i] != 0 ? to[i] / from[i] : 0;
  }
  multiply(device, model_, next.matrix, source, {x_.data(), 1, x.width, x_.size()}, staging,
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
