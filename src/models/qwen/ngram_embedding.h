#pragma once

#include <vector>

#include "models/qwen/gated_residual.h"

namespace snug::qwen {

// Qwen4's per-layer embeddings: rows that hashes of the last few tokens pick, gated into each stream.
class NgramEmbedding {
 public:
  // Borrows all four.
  NgramEmbedding(const Config& config, ModelBuilder& model, const Decoder& decoder,
                 const GatedResidual& residual);

  [[nodiscard]] bool is_in(uint32_t layer) const;
  // What its convolution keeps. 0 if no layer has it.
  [[nodiscard]] uint64_t history_floats() const;
  // What the next layer that has it adds to the streams. `slot` is recurrent.
  Value apply(Value streams, StateSlot slot);

 private:
  LookupNgrams read_hashes(uint64_t& table_rows);
  Value look_up();

  const Config& config_;
  ModelBuilder& model_;
  const Decoder& decoder_;
  const GatedResidual& residual_;
  std::vector<uint32_t> layers_;  // Counted from 1.
  uint32_t tokens_ = 0;           // Of the longest n-gram.
  uint32_t heads_ = 0;
  uint32_t taps_ = 0;
  uint32_t done_ = 0;        // Layers so far.
  uint64_t last_prime_ = 0;  // Each head of each layer has the next prime number of rows.
};

}  // namespace snug::qwen
