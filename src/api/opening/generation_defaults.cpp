#include "api/opening/generation_defaults.h"

#include <sys/random.h>

#include <cmath>

#include "base/error.h"
#include "base/file.h"
#include "base/string_util.h"
#include "checkpoint/model_path.h"

namespace snug {
namespace {

void warn_of_unapplied(const Config& config, Reporter& reporter) {
  // Each with the value at which it does nothing.
  constexpr std::pair<std::string_view, double> kUnapplied[] = {{"num_beams", 1},
                                                                {"no_repeat_ngram_size", 0},
                                                                {"typical_p", 1},
                                                                {"epsilon_cutoff", 0},
                                                                {"eta_cutoff", 0},
                                                                {"penalty_alpha", 0},
                                                                {"min_length", 0},
                                                                {"min_new_tokens", 0},
                                                                {"guidance_scale", 1},
                                                                {"bad_words_ids", NAN},
                                                                {"suppress_tokens", NAN},
                                                                {"begin_suppress_tokens", NAN},
                                                                {"sequence_bias", NAN},
                                                                {"stop_strings", NAN},
                                                                {"forced_bos_token_id", NAN},
                                                                {"forced_eos_token_id", NAN},
                                                                {"top_h", NAN},
                                                                {"encoder_repetition_penalty", 1},
                                                                {"exponential_decay_length_penalty", NAN}};
  std::vector<std::string> keys;
  for (const auto& [key, neutral] : kUnapplied) {
    const Json& value = config.values()[key];
    const bool does_nothing = value.is_null() || (value.is_number() && value.number() == neutral) ||
                              (value.is_array() && value.array().empty());
    if (!does_nothing) keys.emplace_back(key);
  }
  if (!keys.empty()) {
    reporter.warn(fmt::format("{}: snug does not apply {}, so the text may differ from transformers'.",
                              config.path(), join(keys, ", ")));
  }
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
                                       Reporter& reporter) {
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
  warn_of_unapplied(config, reporter);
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
