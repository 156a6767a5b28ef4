#include "api/opening/generation_defaults.h"

#include <sys/random.h>

#include <cmath>

#include "base/error.h"
#include "base/file.h"
#include "base/string_util.h"
#include "checkpoint/model_path.h"

namespace snug {
namespace {

// 0 for none.
uint32_t read_length(const Json& value) {
  return value.is_number() && value.number() >= 1 && value.number() <= UINT32_MAX
             ? static_cast<uint32_t>(value.number())
             : 0;
}

Json stated_in(const Json& values) {
  Json::Object stated;
  for (const char* const name : {"do_sample", "temperature", "top_k", "top_p", "min_p", "repetition_penalty",
                                 "num_return_sequences"}) {
    if (values[name].is_bool() || values[name].is_number()) stated.emplace_back(name, values[name]);
  }
  return stated;
}

// Only what will be used: configs that do not sample often hold any value at all.
void check_ranges(const Sampling& sampling, const SamplingOptions& options, const std::string& path) {
  const auto check = [&](bool in_range, std::string_view name, double value, bool is_users,
                         std::string_view range) {
    if (in_range && std::isfinite(value)) return;
    refuse("{}{} is {}, but must be {}. Correct it, or pass another value.", is_users ? "" : path + ": ",
           name, value, range);
  };
  check(sampling.temperature >= 0, "temperature", sampling.temperature, options.temperature.has_value(),
        "0 (greedy) or more");
  check(sampling.repetition_penalty > 0, "repetition_penalty", sampling.repetition_penalty,
        options.repetition_penalty.has_value(), "above 0");
  if (sampling.temperature == 0) return;
  check(sampling.top_p >= 0 && sampling.top_p <= 1, "top_p", sampling.top_p, options.top_p.has_value(),
        "from 0 to 1");
  check(sampling.min_p >= 0 && sampling.min_p <= 1, "min_p", sampling.min_p, options.min_p.has_value(),
        "from 0 to 1");
}

uint64_t random_seed() {
  uint64_t seed = 0;
  if (getrandom(&seed, sizeof(seed), 0) < 0)
    fail("no random seed could be had: {}. Pass --seed.", describe_errno(errno));
  return seed >> 11;  // Servers report it, and a JSON number holds 53 bits.
}

}  // namespace

GenerationDefaults::GenerationDefaults(const std::string& folder, const Config& model_config,
                                       uint32_t vocabulary_size) {
  const std::string path = join_path(folder, "generation_config.json");
  const Config config = model_path::is_file(path) ? Config::read(path) : model_config;
  samples_ = config.flag("do_sample", false);
  sampling_.temperature = config.number("temperature", 1);
  sampling_.top_k = config.number("top_k", 0) > 0 ? config.size("top_k") : 0;
  sampling_.top_p = config.number("top_p", 1);
  sampling_.min_p = config.number("min_p", 0);
  sampling_.repetition_penalty = config.number("repetition_penalty", 1);
  path_ = config.path();
  eos_tokens_ = (config.has("eos_token_id") ? config : model_config).ids("eos_token_id");
  if (eos_tokens_.empty()) eos_tokens_ = model_config.section("text_config").ids("eos_token_id");
  for (const Config* source : {&model_config, &config}) {
    for (const TokenId id : source->ids("decoder_start_token_id")) decoder_start_token_ = id;
  }
  const Fields fields(config.values(), path_);
  stated_ = stated_in(config.values());
  max_new_tokens_ = read_length(fields["max_new_tokens"]);
  // Old versions of transformers saved their own default.
  if (read_length(fields["max_length"]) != 20) max_length_ = read_length(fields["max_length"]);
  try {
    reject_unsupported_settings(fields, samples_);
    settings_.take(fields, vocabulary_size);
  } catch (const BadField& field) {
    refusal_ = fmt::format("{}: '{}' {}.", path_, field.name, field.complaint);
  }
}

const GenerationSettings& GenerationDefaults::settings() const {
  if (!refusal_.empty()) refuse("{}", refusal_);
  return settings_;
}

std::optional<uint32_t> GenerationDefaults::most_new_tokens(size_t lead_tokens) const {
  if (max_new_tokens_ > 0) return max_new_tokens_;
  if (max_length_ > lead_tokens) return max_length_ - lead_tokens;
  return std::nullopt;
}

Sampling GenerationDefaults::resolve(const SamplingOptions& options) const {
  const bool samples = samples_ || options.samples || options.top_k || options.top_p || options.min_p;
  const Sampling sampling{
      .temperature = options.temperature.value_or(samples ? sampling_.temperature : 0),
      .top_k = options.top_k.value_or(sampling_.top_k),
      .top_p = options.top_p.value_or(sampling_.top_p),
      .min_p = options.min_p.value_or(sampling_.min_p),
      .repetition_penalty = options.repetition_penalty.value_or(sampling_.repetition_penalty),
      .seed = options.seed ? *options.seed : random_seed()};
  check_ranges(sampling, options, path_);
  return sampling;
}

}  // namespace snug
