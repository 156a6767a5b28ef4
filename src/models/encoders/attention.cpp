#include "models/encoders/attention.h"

namespace snug {

Value attend_both_ways(ModelBuilder& model, Value queries, Value keys, Value values,
                       const AttentionStyle& style) {
  const uint32_t kind = model
                            .add_state({.heads = keys.width / style.head_width,
                                        .head_width = style.head_width,
                                        .of_encoder = true,
                                        .window = style.window < model.context_limit() ? style.window : 0})
                            .kind;
  model.description().states[kind].layer_count = 1;
  model.write_kv({kind, 0}, keys, values);
  return model.attend_to({kind, 0}, queries, style);
}

}  // namespace snug
