#pragma once

#include "models/decoder.h"

namespace snug {

// The gated delta rule with a decay for each column of a key. The result borrows `model`.
Decoder::Sublayer kimi_delta_attention(const Config& config, ModelBuilder& model, const Decoder& decoder);

}  // namespace snug
