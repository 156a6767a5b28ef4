#include "models/mtp.h"

#include "base/error.h"
#include "graph/mtp.h"

namespace snug {
namespace {

// What it adds to the description is left for the caller to remove.
MtpLayer bind_layer(ModelBuilder& model, Decoder& decoder, const MtpNames& names, uint32_t index,
                    const Decoder::Sublayer& attention, const Decoder::Sublayer& feed_forward) {
  ModelDescription& description = model.description();
  const auto begin_stage = [&](std::string scope) {
    model.next_stage(std::move(scope));
    return (description.stages.back() = Graph(decoder.width)).input();
  };
  const auto action_of = [&](Value result) {
    return description.stages.back().operations()[result.id - 1].action;
  };
  MtpLayer layer;
  layer.first_weight = model.next_weight();
  const size_t mixtures = description.mixtures.size();

  Value x = begin_stage(names.scope);
  layer.embedding = std::get<Lookup>(action_of(model.embed_tokens()));
  layer.embedding_norm = std::get<Norm>(action_of(decoder.norm(names.embedding_norm, x)));
  layer.hidden_norm = std::get<Norm>(action_of(decoder.norm(names.hidden_norm, x)));
  layer.output_norm = std::get<Norm>(action_of(decoder.norm(names.output_norm, x)));
  layer.projection =
      std::get<Linear>(action_of(model.linear(names.projection, model.join(x, x, 1), x.width, Bias::none)));

  x = begin_stage(names.scope + std::string(names.block));
  x = model.add(x, attention(index, decoder.norm("input_layernorm", x)));
  model.add(x, feed_forward(index, decoder.norm("post_attention_layernorm", x)));
  layer.block = description.stages.back();
  for (const Operation& operation : layer.block.operations()) {
    if (const std::optional<StateSlot> slot = slot_of(operation.action)) layer.state = model.state(*slot);
  }
  layer.weights.assign(description.weights.begin() + layer.first_weight, description.weights.end());
  if (description.mixtures.size() > mixtures) layer.mixture = description.mixtures.back();
  return layer;
}

}  // namespace

MtpNames after_last_layer(const Decoder& decoder) {
  return {fmt::format("layers.{}.", decoder.layers), "", "enorm", "hnorm", "eh_proj", "shared_head.norm"};
}

void describe_mtp(ModelBuilder& model, Decoder& decoder, const MtpNames& names, bool is_declared,
                  uint32_t layer, const Decoder::Sublayer& attention, const Decoder::Sublayer& feed_forward) {
  ModelDescription& description = model.description();
  const bool has_checkpoint = model.has_any_under("layers.0.");
  const bool is_there =
      has_checkpoint ? model.has_any_under(names.scope + std::string(names.projection)) : is_declared;
  if (!is_there) return;
  model.pass_over_all_under(names.scope);
  if (description.pooling) return;
  const std::vector<StateKind> states = description.states;
  const size_t stages = description.stages.size();
  const size_t weights = description.weights.size();
  const size_t mixtures = description.mixtures.size();
  try {
    description.mtp =
        std::make_shared<MtpLayer>(bind_layer(model, decoder, names, layer, attention, feed_forward));
  } catch (const Error&) {
    description.mtp = nullptr;
  }
  description.states = states;
  description.weights.resize(weights);
  description.mixtures.resize(mixtures);
  description.stages.resize(stages);
  // This only leaves the layer's scope.
  model.next_stage();
  description.stages.pop_back();
}

}  // namespace snug
