#include <fmt/core.h>

#include "backend/cuda/costs/lowerer.h"
#include "backend/cuda/costs/stacks.h"
#include "backend/cuda/kernels/experts.h"

namespace snug::cuda {
namespace {

static_assert(kMostExperts == Routing::kMostExperts && kMostChosenExperts >= Routing::kMostListed);

template <typename Item>
BufferId new_list(Lowerer& lowerer, uint32_t items_per_row) {
  return lowerer.new_buffer(Format::floats, items_per_row * uint32_t{sizeof(Item) / sizeof(float)});
}

Format format_for(const Lowerer& lowerer, uint32_t matrix) {
  return input_format(lowerer.matrices.all[matrix].form, lowerer.has_bf16);
}

void multiply(Lowerer& lowerer, const GroupedProductStep& step) {
  lowerer.use(step.grouping.list);
  lowerer.use(step.x);
  lowerer.emit(step);
}

class MixtureLowerer {
 public:
  MixtureLowerer(Lowerer& lowerer, uint32_t index)
      : lowerer_(lowerer),
        index_(index),
        mixture_(lowerer.model.mixtures[index]),
        gate_(lowerer.matrices.by_weight[mixture_.experts[0].gate]),
        up_(lowerer.matrices.by_weight[mixture_.experts[0].up]),
        down_(lowerer.matrices.by_weight[mixture_.experts[0].down]),
        x_(lowerer.without_gaps(lowerer.input(0))),
        scores_(lowerer.without_gaps(lowerer.input(1))),
        // A group has at least one row.
        grouping_{{mixture_.routing.chosen, static_cast<uint32_t>(mixture_.experts.size())},
                  {gate_, up_, down_},
                  new_list<RowGroup>(lowerer, mixture_.routing.chosen)},
        pairs_(new_list<RoutedPair>(lowerer, mixture_.routing.chosen)) {
    grouping_.pairs = pairs_;
  }

  void lower() {
    const BufferId inner = lowerer_.matrices.all[gate_].gate_step ? gate_in_product() : gate_apart();
    CombineStep step{index_, 0, project(down_, inner, Format::floats, lowerer_.node().width)};
    step.pairs = lowerer_.use(pairs_);
    lowerer_.use(step.down);
    Lowerer::Id result = lowerer_.id();
    step.addend = lowerer_.take_addend(result);
    step.out = lowerer_.define(result, lowerer_.piecewise_format(result));
    lowerer_.emit(step);
  }

 private:
  BufferId new_slots(Format format, uint32_t width) {
    return lowerer_.new_buffer(format, width, grouping_.slots);
  }

  BufferId dispatch_for(uint32_t matrix) {
    const BufferId out = new_slots(format_for(lowerer_, matrix), x_.width);
    lowerer_.emit(
        DispatchStep{index_, grouping_, lowerer_.use(x_), lowerer_.use(scores_), lowerer_.use(pairs_), out});
    return out;
  }

  BufferId project(uint32_t matrix, BufferId x, Format format, uint32_t width) {
    GroupedProductStep step{grouping_, matrix, x, std::nullopt, new_slots(format, width)};
    if (lowerer_.matrices.all[matrix].gate_step) step.activation = {mixture_.activation, mixture_.limit};
    multiply(lowerer_, step);
    return step.out;
  }

  BufferId activate(BufferId gate, std::optional<BufferId> up) {
    const BufferId out =
        new_slots(is_shard() ? Format::floats : format_for(lowerer_, down_), mixture_.inner_width);
    if (up) lowerer_.use(*up);
    lowerer_.emit(ExpertActivationStep{index_, lowerer_.use(pairs_), lowerer_.use(gate), up, out});
    return is_shard() ? gather(out) : out;
  }

  [[nodiscard]] bool is_shard() const { return lowerer_.model.shard != nullptr; }
  BufferId gather(BufferId own) {
    return gather_slots(lowerer_, index_, own, pairs_, format_for(lowerer_, down_));
  }

  // These two give the inputs of the last product.
  BufferId gate_in_product() {
    if (is_shard()) return gather(project(gate_, dispatch_for(gate_), Format::floats, mixture_.inner_width));
    // A product can neither scale its rows nor pad them.
    const bool can_stage =
        format_for(lowerer_, down_) == Format::bf16 && mixture_.inner_width % kStepInputs == 0;
    const BufferId gated =
        project(gate_, dispatch_for(gate_), can_stage ? Format::bf16 : Format::floats, mixture_.inner_width);
    return can_stage ? gated : activate(gated, std::nullopt);
  }

  BufferId gate_apart() {
    const uint32_t width = mixture_.inner_width;
    const bool has_both = up_ == gate_ && mixture_.fusion != Mixture::Fusion::same;
    const BufferId x = dispatch_for(gate_);
    // A dispatch writes the list of groups, which must not change between products.
    const BufferId up_x = format_for(lowerer_, up_) != format_for(lowerer_, gate_) ? dispatch_for(up_) : x;
    const BufferId gate = project(gate_, x, Format::floats, has_both ? 2 * width : width);
    if (up_ == gate_) return activate(gate, gate);
    return activate(gate, project(up_, up_x, Format::floats, width));
  }

  Lowerer& lowerer_;
  uint32_t index_;
  const Mixture& mixture_;
  uint32_t gate_, up_, down_;  // Matrices. The first two are often one.
  View x_, scores_;
  Grouping grouping_;
  BufferId pairs_;
};

}  // namespace

void lower(Lowerer& lowerer, const MixtureOfExperts& action) {
  MixtureLowerer(lowerer, action.mixture).lower();
}

void lower(Lowerer& lowerer, const LinearByHead& action) {
  const uint32_t matrix = find_stack(lowerer.matrices, action);
  const View x = lowerer.read(lowerer.input(0));
  const Grouping grouping{{action.heads, action.heads}, {matrix}, new_list<RowGroup>(lowerer, action.heads)};
  const BufferId staged =
      lowerer.new_buffer(format_for(lowerer, matrix), x.width / action.heads, grouping.slots);
  lowerer.emit(StageHeadsStep{grouping, x, staged});
  multiply(lowerer, {grouping, matrix, staged, std::nullopt,
                     lowerer.define(lowerer.id(), lowerer.piecewise_format(lowerer.id()))});
}

std::string why_not_experts(const ModelDescription& model) {
  for (const Mixture& mixture : model.mixtures) {
    if (mixture.routing.chosen > kMostChosenExperts)
      return fmt::format("they give a token at most {} experts", kMostChosenExperts);
    if (!can_stack(model, mixture)) return "they need a layer's experts to be stored alike";
  }
  return "";
}

}  // namespace snug::cuda
