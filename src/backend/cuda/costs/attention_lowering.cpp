#include "backend/cuda/costs/lowerer.h"
#include "base/arithmetic.h"

namespace snug::cuda {
namespace {

using Id = Lowerer::Id;
using Use = HeadStream::Use;

bool goes_to_attention(const Lowerer& lowerer, Id value) {
  const std::optional<Id> reader = lowerer.flow().only_reader(value);
  return lowerer.action_at<KvWrite>(reader) != nullptr || lowerer.action_at<Attend>(reader) != nullptr;
}

Heads heads_of(Lowerer& lowerer, Id value) {
  return lowerer.held(value).pending ? *lowerer.held(value).pending
                                     : Heads{lowerer.held(value).floats.value()};
}

}  // namespace

bool defer_norm(Lowerer& lowerer, const Norm& action) {
  const auto* const rope = lowerer.action_at<RoPE>(lowerer.flow().only_reader(lowerer.id()));
  if (rope == nullptr || rope->head_width != lowerer.model.weights[action.scale].inputs || action.centred ||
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
  HeadsStep step{action.state,
                 lowerer.model.states[action.state.kind].head_width,
                 {heads_of(lowerer, lowerer.input(0)), heads_of(lowerer, lowerer.input(1))}};
  step.streams[0].use = Use::keys;
  step.streams[1].use = Use::values;
  for (const Heads& heads : step.streams) lowerer.use(heads.x);
  lowerer.emit(step);
}

void lower(Lowerer& lowerer, const Attend& action) {
  const uint32_t width = lowerer.model.states[action.state.kind].head_width;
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
  const uint32_t head_floats = lowerer.model.cache_type() == CacheType::f32 ? width : round_up(width, 16) / 2;
  queries.use = Use::queries;
  const BufferId prepared = queries.out =
      lowerer.new_buffer(Format::floats, lowerer.node().width / width * head_floats);
  lowerer.emit(std::move(step));
  lowerer.emit(AttendStep{action, lowerer.use(prepared),
                          lowerer.define(lowerer.id(), lowerer.piecewise_format(lowerer.id()))});
}

std::string why_not_attention(const ModelDescription& model) {
  if (model.states.size() > kMostStateKinds) return "the model has too many kinds of state for them";
  for (const StateKind& kind : model.states) {
    if (kind.latent_width > 0) return "they have no latent attention";
    if (kind.is_chunked) return "they have no chunked attention";
  }
  std::string why;
  for_each_action<Attend>(model, [&](const Attend& action, const Operation& /*operation*/) {
    if (action.sinks) why = "they have no attention sinks";
  });
  return why;
}

}  // namespace snug::cuda
