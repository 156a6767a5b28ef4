#include "models/sparse.h"

#include <bit>

#include "base/error.h"
#include "graph/scratch_layout.h"

namespace snug {
namespace {

std::vector<Value> with_optional(Value first, std::optional<Value> second) {
  return second ? std::vector{first, *second} : std::vector{first};
}

}  // namespace

uint32_t read_group_tokens(const Config& config, std::string_view key, uint32_t fallback) {
  constexpr uint32_t kMostTokens = 1024;
  const uint32_t tokens = config.size(key, fallback);
  if (!std::has_single_bit(tokens) || tokens > kMostTokens)
    config.refuse_value(
        key, fmt::format("but snug supports only powers of two up to {}. Use another model.", kMostTokens));
  return tokens;
}

uint32_t read_chosen_count(const Config& config, std::string_view key, uint32_t fallback, uint32_t run) {
  const uint32_t count = config.size(key, fallback) / run;
  if (count == 0 || count > ChooseKeys::kMostChosen) {
    config.refuse_value(key, fmt::format("but snug supports only from {} to {}. Use another model.", run,
                                         run * ChooseKeys::kMostChosen));
  }
  return count;
}

uint32_t read_indexer_heads(const Config& config, std::string_view key, uint32_t fallback,
                            uint32_t head_width) {
  const uint32_t heads = config.size(key, fallback);
  if (heads > ChooseKeys::kMostHeads || padded_width(heads) * head_width > ChooseKeys::kMostQueryFloats) {
    config.refuse_value(
        key, fmt::format("but snug supports only indexers of up to {} heads and {} columns in all. "
                         "Use another model.",
                         ChooseKeys::kMostHeads, ChooseKeys::kMostQueryFloats));
  }
  return heads;
}

StateSlot cache_keys(ModelBuilder& model, Value keys, uint32_t latent_width, uint32_t window) {
  const StateSlot slot = model.add_state({.heads = 1,
                                          .head_width = keys.width,
                                          .window = window,
                                          .latent_width = latent_width,
                                          .is_sparse = true});
  model.append(KvWrite{slot}, {keys}, 0);
  return slot;
}

StateSlot cache_keys_and_values(ModelBuilder& model, Value keys, Value values, uint32_t head_width,
                                uint32_t window) {
  const StateSlot slot = model.add_state(
      {.heads = keys.width / head_width, .head_width = head_width, .window = window, .is_sparse = true});
  model.write_kv(slot, keys, values);
  return slot;
}

StateSlot compress_keys(ModelBuilder& model, Value keys, std::optional<Value> gates,
                        const Compression& compression) {
  SNUG_CHECK(gates || !(compression.overlaps || compression.biases));
  const uint32_t spans = compression.overlaps ? 2 : 1;
  const uint32_t width = keys.width / spans;
  const uint32_t window = spans * compression.group_tokens;
  const StateSlot recent = gates ? cache_keys_and_values(model, keys, *gates, width, window)
                                 : cache_keys(model, keys, width, window);
  const StateSlot groups = model.add_state({.heads = 1,
                                            .head_width = width,
                                            .latent_width = width,
                                            .is_sparse = true,
                                            .group_tokens = compression.group_tokens});
  model.append(Compress{groups, recent, compression.biases, compression.norm,
                        static_cast<float>(compression.epsilon), compression.rope, compression.first_rotated},
               {}, 0);
  return groups;
}

Value choose_keys(ModelBuilder& model, StateSlot slot, Value queries, std::optional<Value> weights,
                  uint32_t count) {
  const uint32_t width = model.state(slot).head_width;
  SNUG_CHECK(count <= ChooseKeys::kMostChosen && queries.width / width <= ChooseKeys::kMostHeads &&
             padded_width(queries.width / width) * width <= ChooseKeys::kMostQueryFloats);
  return model.append(ChooseKeys{slot}, with_optional(queries, weights), count);
}

Value attend_sparsely(ModelBuilder& model, const AttendSparsely& action, Value queries,
                      std::optional<Value> choices) {
  const StateKind& kind = model.state(action.state);
  SNUG_CHECK(kind.is_sparse && queries.width % (kind.heads * kind.head_width) == 0);
  return model.append(action, with_optional(queries, choices),
                      queries.width / kind.head_width * kind.value_width());
}

}  // namespace snug
