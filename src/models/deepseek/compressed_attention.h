#pragma once

#include "models/decoder.h"

namespace snug {

// DeepSeek-V4's attention. Sets the context limit too. The result borrows `model`.
Decoder::Sublayer compressed_attention(const Config& config, ModelBuilder& model, Decoder& decoder);

}  // namespace snug
