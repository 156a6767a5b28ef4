#include "models/qwen/ngram_embedding.h"

#include <algorithm>
#include <cmath>

#include "base/arithmetic.h"
#include "base/error.h"

namespace snug::qwen {
namespace {

constexpr uint64_t kMostRows = UINT32_MAX;
constexpr uint32_t kMostHeads = 256;       // Of all layers together.
constexpr uint32_t kMostHistoryRows = 64;  // Of the convolution.
constexpr std::string_view kTable = "ple.ple_embedding.ngram_embedding";

uint64_t next_prime(uint64_t after) {
  for (uint64_t candidate = std::max<uint64_t>(after + 1, 2);; ++candidate) {
    uint64_t divisor = 2;
    while (divisor * divisor <= candidate && candidate % divisor != 0) ++divisor;
    if (divisor * divisor > candidate) return candidate;
  }
}

// Odd, and so small that no product with a token passes 63 bits. They come from SplitMix64.
std::vector<uint64_t> draw_multipliers(uint64_t seed, uint32_t count, uint32_t vocabulary_size) {
  constexpr uint64_t kStep = 0x9E3779B97F4A7C15;
  std::vector<uint64_t> multipliers;
  for (uint32_t index = 0; index < count; ++index) {
    uint64_t bits = seed + kStep * (index + 2);
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
    multipliers.push_back(2 * ((bits ^ bits >> 31) % (INT64_MAX / vocabulary_size / 2)) + 1);
  }
  return multipliers;
}

// For what may be larger than a size.
int64_t read_integer(const Config& config, std::string_view key, int64_t fallback) {
  if (!config.has(key)) return fallback;
  if (!config.values()[key].is_integer()) config.refuse_value(key, "but must be a whole number. Correct it.");
  return config.values()[key].integer();
}

uint64_t read_rows(const Config& config, std::string_view key, uint64_t fallback) {
  const auto rows = static_cast<uint64_t>(read_integer(config, key, static_cast<int64_t>(fallback)));
  if (rows == 0 || rows > kMostRows)
    config.refuse_value(
        key, fmt::format("but snug supports only from 1 to {} rows. Use another model.", kMostRows));
  return rows;
}

// The checkpoint's own constants count, as in transformers. A GGUF file has them among its keys. Zeros are a
// file whose data is not there.
void take_stored(const Config& config, ModelBuilder& model, const char* name,
                 std::vector<uint64_t>& numbers) {
  std::vector<uint64_t> stored =
      model.read_integers(fmt::format("ple.ple_embedding.{}", name), static_cast<uint32_t>(numbers.size()));
  if (const Json& listed = config.values()[name]; !listed.is_null()) {
    if (!listed.is_array() || listed.array().size() != numbers.size() ||
        !std::ranges::all_of(listed.array(), &Json::is_integer))
      config.refuse_value(name,
                          fmt::format("but must list {} whole numbers. Get the file again.", numbers.size()));
    stored.clear();
    for (const Json& number : listed.array()) stored.push_back(static_cast<uint64_t>(number.integer()));
  }
  if (std::ranges::any_of(stored, [](uint64_t number) { return number != 0; })) numbers = std::move(stored);
}

}  // namespace

NgramEmbedding::NgramEmbedding(const Config& config, ModelBuilder& model, const Decoder& decoder,
                               const GatedResidual& residual)
    : config_(config),
      model_(model),
      decoder_(decoder),
      residual_(residual),
      layers_(config.ids("ple_layer_ids")) {
  if (layers_.empty()) return;
  if (std::ranges::min(layers_) == 0 || std::ranges::max(layers_) > decoder.layers)
    config.refuse_value("ple_layer_ids",
                        fmt::format("but layers count from 1 to {}. Correct it.", decoder.layers));
  tokens_ = config.size("ngram_size", 3);
  taps_ = config.size("ple_conv_kernel_size", 4);
  const uint64_t heads = uint64_t{tokens_ - 1} * config.size("heads_per_ngram", 8);
  if (heads == 0 || heads > kMostHeads / layers_.size()) {
    config.refuse_value("ngram_size",
                        fmt::format("but snug supports only from 1 to {} heads of n-grams in all. "
                                    "Use another model.",
                                    kMostHeads));
  }
  heads_ = static_cast<uint32_t>(heads);
  if (uint64_t{taps_ - 1} * tokens_ > kMostHistoryRows) config.refuse_unsupported("ple_conv_kernel_size");
  if (config.size("ple_embed_dim", decoder.width) % heads_ != 0)
    config.refuse_value("ple_embed_dim",
                        fmt::format("which the {} heads of n-grams do not divide. Correct it.", heads_));
  last_prime_ = read_rows(config, "ngram_vocab_size_base", 20'000'000) - 1;
}

bool NgramEmbedding::is_in(uint32_t layer) const { return std::ranges::count(layers_, layer + 1) > 0; }

uint64_t NgramEmbedding::history_floats() const {
  return layers_.empty() ? 0 : uint64_t{taps_ - 1} * tokens_ * residual_.width();
}

// All but the shards. The table's rows are those of the heads, padded.
LookupNgrams NgramEmbedding::read_hashes(uint64_t& table_rows) {
  std::vector<uint64_t> sizes;
  std::vector<uint64_t> offsets;
  table_rows = 0;
  for (uint32_t head = 0; head < heads_; ++head) {
    offsets.push_back(table_rows);
    table_rows += sizes.emplace_back(last_prime_ = next_prime(last_prime_));
  }
  table_rows = round_up(table_rows, config_.size("make_ngram_vocab_size_divisible_by", 128));
  if (config_.has("ngram_table_rows")) {
    table_rows = read_rows(config_, "ngram_table_rows", 0);
  } else if (table_rows > kMostRows) {
    config_.refuse_unsupported("ngram_vocab_size_base");
  }
  constexpr uint64_t kSeedsApart = 10007;
  const uint64_t seed = static_cast<uint64_t>(read_integer(config_, "seed", 1234)) + kSeedsApart * done_++;
  const std::string_view end_key = config_.spelling({"ngram_eos_token_id", "eos_token_id"});
  const std::vector<uint32_t> ends = config_.ids(end_key);
  if (ends.empty()) config_.refuse_value(end_key, "but n-grams start afresh at that token. Add it.");

  LookupNgrams action{.multipliers = draw_multipliers(seed, tokens_, config_.size("vocab_size", 248320)),
                      .separator = ends[0]};
  take_stored(config_, model_, "layer_multipliers", action.multipliers);
  take_stored(config_, model_, "ngram_heads_vocab_sizes", sizes);
  take_stored(config_, model_, "ngram_heads_offsets", offsets);
  for (uint32_t head = 0; head < heads_; ++head) {
    if (sizes[head] == 0 || sizes[head] > table_rows || offsets[head] > table_rows - sizes[head]) {
      refuse(
          "{}: the checkpoint's 'ngram_heads_vocab_sizes' and 'ngram_heads_offsets' do not fit its table of "
          "{} "
          "rows. Get the model's files again.",
          config_.path(), table_rows);
    }
    action.heads.push_back({2 + head / (heads_ / (tokens_ - 1)), offsets[head], sizes[head]});
  }
  return action;
}

Value NgramEmbedding::look_up() {
  uint64_t rows = 0;
  LookupNgrams action = read_hashes(rows);
  const uint32_t width = config_.size("ple_embed_dim", decoder_.width);
  const bool is_sharded = model_.has_any_under(fmt::format("{}.shard_", kTable));
  const uint64_t shard_rows = is_sharded ? ceil_div(rows, config_.size("split_ngram_parts", 512)) : rows;
  for (uint64_t first = 0; first < rows; first += shard_rows) {
    const std::string name =
        is_sharded ? fmt::format("{}.shard_{}", kTable, first / shard_rows) : std::string(kTable);
    action.shards.push_back(model_.declare_unscaled_table(
        name, static_cast<uint32_t>(std::min(shard_rows, rows - first)), width / heads_));
    const Weight& shard = model_.weight(action.shards.back());
    if (shard.input_major || shard.inputs % shard.encoding->block_inputs() != 0 ||
        (shard.encoding == &kFp8) != (model_.weight(action.shards[0]).encoding == &kFp8)) {
      refuse(
          "{}: snug does not support the way in which '{}' is stored: transposed, in FP8 with rows that are "
          "no "
          "multiple of 16, or unlike the other shards. Use another checkpoint of the model.",
          config_.path(), shard.name);
    }
  }
  const bool is_scaled = model_.weight(action.shards[0]).encoding == &kFp8;
  const Value embedded = model_.append(action, {}, width);
  if (!is_scaled) return embedded;
  return model_.affine(embedded, model_.declare_tensor(fmt::format("{}.weight_scale", kTable), {1}));
}

Value NgramEmbedding::apply(Value streams, StateSlot slot) {
  const Value embedded = look_up();
  const Value keys =
      residual_.norm("ple.norm_key", model_.linear("ple.key_proj", embedded, streams.width, Bias::none));
  const Value queries = residual_.norm("ple.norm_query", streams);
  const Value gates = model_.append(RootOfDot{static_cast<float>(1 / std::sqrt(decoder_.width))},
                                    {keys, queries}, residual_.count());
  const Value values =
      residual_.share_out(model_.linear("ple.value_proj", embedded, decoder_.width, Bias::none), gates);
  const Convolve convolution{.state = slot,
                             .weights = model_.declare_tensor("ple.conv1d.weight", {streams.width, 1, taps_}),
                             .taps = taps_,
                             .dilation = tokens_};
  const Value local = model_.append(convolution, {residual_.norm("ple.norm_conv", values)}, streams.width);
  return model_.add(values, model_.activate(Activation::silu, local));
}

}  // namespace snug::qwen
