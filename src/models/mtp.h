#pragma once

#include <string>
#include <string_view>

#include "models/decoder.h"

namespace snug {

// Where a checkpoint has its multi-token prediction layer. The other names follow `scope`.
struct MtpNames {
  std::string scope;
  std::string_view block;
  std::string_view embedding_norm;
  std::string_view hidden_norm;
  std::string_view projection;
  std::string_view output_norm;
};

// As DeepSeek and GGUF files have it: one more layer.
MtpNames after_last_layer(const Decoder& decoder);

// After Decoder::build(): describes that layer as ModelDescription::mtp. Its sublayers are called with
// `layer`, and `is_declared` says whether the config names it. The answer does not depend on it, so one that
// is missing or does not fit is simply left out.
void describe_mtp(ModelBuilder& model, Decoder& decoder, const MtpNames& names, bool is_declared,
                  uint32_t layer, const Decoder::Sublayer& attention, const Decoder::Sublayer& feed_forward);

}  // namespace snug
