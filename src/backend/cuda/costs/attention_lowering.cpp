#include "backend/cuda/costs/lowerer.h"
#include "backend/cuda/costs/pass_layout.h"
#include "base/arithmetic.h"

namespace snug::cuda {
namespace {

using Id = Lowerer::Id;
using Use = HeadStream::Use;

bool goes_to_attention(const Lowerer& lowerer, Id value) {
  const std::optional<Id> reader = lowerer.flow().only_reader(value);
  if (const auto* const write = lowerer.action_at<KvWrite>(reader))
    return !lowerer.model.states[write->state.kind].is_sparse;
  return lowerer.action_at<Attend>(reader) != nullptr;
}

// That of the step of heads which alone reads a value, or else 0.
uint32_t head_width_for(const Lowerer& lowerer, Id value) {
  const std::optional<Id> reader = lowerer.flow().only_reader(value);
  if (const auto* const rope = lowerer.action_at<RoPE>(reader)) return rope->head_width;
  if (!goes_to_attention(lowerer, value)) return 0;
  return lowerer.model.states[slot_of(lowerer.flow().nodes[*reader].operation->action)->kind].head_width;
}

Heads heads_of(Lowerer& lowerer, Id value) {
  return lowerer.held(value).pending ? *lowerer.held(value).pending
                                     : Heads{lowerer.held(value).floats.value()};
}

}  // namespace

bool defer_norm(Lowerer& lowerer, const Norm& action) {
  if (head_width_for(lowerer, lowerer.id()) != lowerer.model.weights[action.scale].inputs || action.centred ||
      action.bias)
    return false;
  lowerer.held(lowerer.id()).pending = {lowerer.held(lowerer.input(0)).floats.value(), action};
  return true;
}

void lower(Lowerer& lowerer, const RoPE& action) {
  Heads heads = heads_of(lowerer, lowerer.input(0));
  heads.rope = action;
  if (goes_to_attention(lowerer, lowerer.id())) {
    lowerer.held(lowerer.id()).pending = heads;
    return;
  }
  lowerer.use(heads.x);
  heads.out = lowerer.define(lowerer.id(), Format::floats);
  lowerer.emit(HeadsStep{std::nullopt, action.head_width, {heads}});
}

void lower(Lowerer& lowerer, const KvWrite& action) {
  if (lowerer.model.states[action.state.kind].is_sparse) return lower_sparse_write(lowerer, action.state);
  HeadsStep step{action.state, lowerer.model.states[action.state.kind].head_width};
  for (const Id input : lowerer.node().inputs) {
    Heads& heads = step.streams.emplace_back(heads_of(lowerer, input));
    heads.use = step.streams.size() == 1 ? Use::keys : Use::values;
    lowerer.use(heads.x);
  }
  lowerer.emit(step);
}

void lower(Lowerer& lowerer, const Attend& action) {
  const StateKind& kind = lowerer.model.states[action.state.kind];
  const uint32_t width = kind.head_width;
  HeadsStep step{action.state, width};
  // The queries join the step that has just written the cache.
  auto* const last =
      lowerer.run().steps.empty() ? nullptr : std::get_if<HeadsStep>(&lowerer.run().steps.back().kernel);
  if (last != nullptr && last->state == action.state) {
    step = std::move(*last);
    lowerer.take_back_last_step();
  }
  Heads& queries = step.streams.emplace_back(heads_of(lowerer, lowerer.input(0)));
  lowerer.use(queries.x);
  const uint32_t head_floats =
      lowerer.model.cache_type(kind) == CacheType::f32 ? width : round_up(width, 16) / 2;
  queries.use = Use::queries;
  const BufferId prepared = queries.out =
      lowerer.new_buffer(Format::floats, queries.x.width / width * head_floats);
  lowerer.emit(std::move(step));
  lowerer.emit(AttendStep{action, lowerer.use(prepared),
                          lowerer.define(lowerer.id(), lowerer.piecewise_format(lowerer.id()))});
}

std::string why_not_attention(const ModelDescription& model) {
  if (model.states.size() > kMostStateKinds) return "the model has too many kinds of state for them";
  std::string why;
  std::vector<uint32_t> groups(model.states.size());
  for_each_action<Attend>(model, [&](const Attend& action, const Operation& operation) {
    const uint32_t group = group_of(model, action, operation);
    const uint32_t before = std::exchange(groups[action.state.kind], group);
    if (before != 0 && before != group)
      why = "they need layers with like caches to have as many heads of queries";
    if (model.states[action.state.kind].latent_width > 0 && (action.cap != 0 || action.position_bias))
      why = "their latent attention has no cap or bias";
  });
  return why;
}

}  // namespace snug::cuda
