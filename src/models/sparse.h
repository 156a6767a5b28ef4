#pragma once

#include <optional>
#include <string_view>

#include "models/builder.h"

// The parts of sparse attention, which several families share.
namespace snug {

// What an indexer chose. See AttendSparsely.
struct KeyChoice {
  Value numbers;
  uint32_t run = 1;
  bool sees_tail = false;
};

// See Compress. With overlap, keys and gates are twice as wide as the result.
struct Compression {
  uint32_t group_tokens;
  bool overlaps = false;
  std::optional<WeightId> biases;
  std::optional<WeightId> norm;
  double epsilon = 0;
  std::optional<uint32_t> rope;
  uint32_t first_rotated = 0;
};

// Checked readers of the config keys with limits of their own.
uint32_t read_group_tokens(const Config& config, std::string_view key, uint32_t fallback);
// How many keys an indexer chooses, if the config counts `run` tokens for each.
uint32_t read_chosen_count(const Config& config, std::string_view key, uint32_t fallback, uint32_t run = 1);
uint32_t read_indexer_heads(const Config& config, std::string_view key, uint32_t fallback,
                            uint32_t head_width);

// These three write to a new slot of a sparse kind. Here there is one head, whose first columns are the
// values.
StateSlot cache_keys(ModelBuilder& model, Value keys, uint32_t latent_width, uint32_t window = 0);
StateSlot cache_keys_and_values(ModelBuilder& model, Value keys, Value values, uint32_t head_width,
                                uint32_t window = 0);
// Without gates, a group's key is the mean of its tokens'.
StateSlot compress_keys(ModelBuilder& model, Value keys, std::optional<Value> gates,
                        const Compression& compression);

Value choose_keys(ModelBuilder& model, StateSlot slot, Value queries, std::optional<Value> weights,
                  uint32_t count);
Value attend_sparsely(ModelBuilder& model, const AttendSparsely& action, Value queries,
                      std::optional<Value> choices);

}  // namespace snug
