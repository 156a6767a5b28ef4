// LoRA on experts. Before transformers 5 each expert had modules of its own. Since then a layer's experts are
// stacked in two parameters, which PEFT's target_parameters names.

#include "models/adapters/expert_adapters.h"

#include <fmt/core.h>

#include <ranges>

namespace snug {
namespace {

using Projection = AdaptedExperts::Projection;

class ExpertBinder {
 public:
  ExpertBinder(ModelDescription& model, const Mixture& mixture, AdapterBinder& binder)
      : model_(model),
        binder_(binder),
        base_(model.weights[mixture.experts[0].gate]),
        count_(static_cast<uint32_t>(mixture.experts.size())),
        inner_width_(mixture.inner_width),
        has_gate_(mixture.fusion != Mixture::Fusion::same),
        changes_{binder.id()} {}

  AdaptedExperts::ExpertChanges bind(const std::string& scope) && {
    bind_stacked(binder_.find(scope + ".base_layer"), true);
    bind_stacked(binder_.find(scope), false);
    for (uint32_t expert = 0; expert < count_; ++expert) {
      const auto bind_own = [&](Projection projection, const char* name, const char* other_name) {
        for (const char* const spelling : {name, other_name}) {
          if (const auto* const module = binder_.find(fmt::format("{}.{}.{}", scope, expert, spelling)))
            place(projection, expert) = bind_low_rank(*module, projection, 1);
        }
      };
      if (has_gate_) bind_own(Projection::gate, "gate_proj", "w1");
      bind_own(has_gate_ ? Projection::up : Projection::gate, "up_proj", "w3");
      bind_own(Projection::down, "down_proj", "w2");
    }
    return std::move(changes_);
  }

 private:
  std::optional<LowRank>& place(Projection projection, uint32_t expert) {
    changes_.by_expert[projection].resize(count_);
    return changes_.by_expert[projection][expert];
  }

  std::optional<LowRank> bind_low_rank(const AdapterBinder::Module& module, Projection projection,
                                       uint32_t count) {
    if (projection == Projection::down)
      return binder_.bind_low_rank(module, base_.inputs, inner_width_, base_, count);
    return binder_.bind_low_rank(module, (projection == Projection::gate_and_up ? 2 : 1) * inner_width_,
                                 base_.inputs, base_, count);
  }

  // If both parameters are targets, the first has the inner of two wrappers.
  void bind_stacked(const AdapterBinder::Module* module, bool is_inner) {
    if (module == nullptr) return;
    const bool is_down = !is_inner && binder_.config().targets_parameter(module->name + ".down_proj");
    const Projection projection = is_down     ? Projection::down
                                  : has_gate_ ? Projection::gate_and_up
                                              : Projection::gate;
    const std::optional<LowRank> all = bind_low_rank(*module, projection, count_);
    if (!all) return;
    model_.weights[all->down].outputs = all->rank;
    for (uint32_t expert = 0; expert < count_; ++expert) {
      Weight down = model_.weights[all->down];
      down.offset_bytes += expert * down.stored_bytes();
      place(projection, expert) = {expert == 0 ? all->down : binder_.bind(std::move(down)),
                                   all->up,
                                   all->rank,
                                   all->scale,
                                   expert,
                                   count_};
    }
  }

  ModelDescription& model_;
  AdapterBinder& binder_;
  Weight base_;
  uint32_t count_;
  uint32_t inner_width_;
  bool has_gate_;
  AdaptedExperts::ExpertChanges changes_;
};

}  // namespace

void adapt_experts(ModelDescription& model, Mixture& mixture, std::span<AdapterBinder> binders) {
  // Granite's are published under a name of their own.
  const std::string name = common_name(model.weights[mixture.experts[0].gate].name);
  const std::string scope =
      name.substr(0, std::min(name.find("experts."), name.find("input_linear."))) + "experts";
  // Only gpt-oss's experts have biases.
  AdaptedExperts adapted{.alternates = mixture.gate_bias.has_value()};
  for (AdapterBinder& binder : binders) {
    if (binder.has_any_under(scope))
      adapted.changes.push_back(ExpertBinder(model, mixture, binder).bind(scope));
  }
  for (const AdaptedExperts::ExpertChanges& changes : adapted.changes) {
    for (const std::optional<LowRank>& low_rank : changes.by_expert | std::views::join)
      adapted.highest_rank = std::max(adapted.highest_rank, low_rank ? low_rank->rank : 0);
  }
  if (!adapted.changes.empty()) mixture.adapted = std::make_shared<const AdaptedExperts>(std::move(adapted));
}

}  // namespace snug
