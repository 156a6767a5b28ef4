#include "api/requests/generation_settings.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "base/error.h"
#include "base/string_util.h"

namespace snug {
namespace {

constexpr std::string_view kRuleNames =
    "sequence_bias bad_words_ids suppress_tokens begin_suppress_tokens forced_bos_token_id "
    "forced_eos_token_id no_repeat_ngram_size encoder_no_repeat_ngram_size encoder_repetition_penalty "
    "exponential_decay_length_penalty renormalize_logits top_h typical_p epsilon_cutoff eta_cutoff";

bool is_pair(const Json& value) { return value.is_array() && value.array().size() == 2; }

class RuleReader {
 public:
  RuleReader(const Fields& fields, uint32_t vocabulary_size)
      : fields_(fields), vocabulary_size_(vocabulary_size) {}

  void read(TokenRules& rules) const {
    if (fields_.has("sequence_bias")) rules.sequence_bias = sequence_bias("sequence_bias");
    if (fields_.has("bad_words_ids")) rules.bad_words = bad_words("bad_words_ids");
    read_suppressed("suppress_tokens", rules.suppress_tokens);
    read_suppressed("begin_suppress_tokens", rules.begin_suppress_tokens);
    read_forced("forced_bos_token_id", rules.forced_bos_tokens);
    read_forced("forced_eos_token_id", rules.forced_eos_tokens);
    read_count("no_repeat_ngram_size", rules.no_repeat_ngram_size);
    read_count("encoder_no_repeat_ngram_size", rules.encoder_no_repeat_ngram_size);
    read_number("encoder_repetition_penalty", kPositive, rules.encoder_repetition_penalty);
    read_decay("exponential_decay_length_penalty", rules);
    rules.renormalize_logits = fields_.flag("renormalize_logits").value_or(rules.renormalize_logits);
    read_number("top_h", {0, 1}, rules.top_h);
    read_number("typical_p", {0, 1}, rules.typical_p);
    if (rules.typical_p == 0) rules.typical_p = 1;  // As with the other limits, it means none.
    read_number("epsilon_cutoff", {0, 1, false, true}, rules.epsilon_cutoff);
    read_number("eta_cutoff", {0, 1, false, true}, rules.eta_cutoff);
  }

 private:
  void read_count(std::string_view name, uint32_t& count) const {
    count = fields_.count(name, 0).value_or(count);
  }

  void read_number(std::string_view name, Interval allowed, double& number) const {
    number = fields_.number(name, allowed).value_or(number);
  }

  // Those beyond the vocabulary are never chosen anyway.
  void read_suppressed(std::string_view name, std::vector<TokenId>& tokens) const {
    if (fields_.has(name)) tokens = fields_.token_ids(name);
    std::erase_if(tokens, [&](TokenId token) { return token >= vocabulary_size_; });
  }

  void read_forced(std::string_view name, std::vector<TokenId>& tokens) const {
    if (fields_.has(name)) tokens = fields_.token_ids(name);
    check_tokens(tokens, name, vocabulary_size_);
  }

  void read_decay(std::string_view name, TokenRules& rules) const {
    if (!fields_.has(name)) return;
    if (!is_pair(fields_[name])) reject_field(name, "must be a list of a start and a factor");
    const Json start = Json::Object{{std::string(name), fields_[name].array()[0]}};
    const Json factor = Json::Object{{std::string(name), fields_[name].array()[1]}};
    rules.decay_start = Fields(start, name).count(name, 0).value_or(0);
    rules.decay_factor = Fields(factor, name).number(name, kPositive).value_or(1);
  }

  [[nodiscard]] std::vector<TokenId> phrase(const Json& value, std::string_view name) const {
    if (!value.is_array() || value.array().empty())
      reject_field(name, "must hold lists of one or more token ids");
    std::vector<TokenId> tokens = token_ids_of(value, name);
    check_tokens(tokens, name, vocabulary_size_);
    return tokens;
  }

  [[nodiscard]] const Json::Array& list(std::string_view name) const {
    if (!fields_[name].is_array()) reject_field(name, "must be a list");
    return fields_[name].array();
  }

  [[nodiscard]] Phrases bad_words(std::string_view name) const {
    Phrases phrases;
    for (const Json& item : list(name)) phrases.add(phrase(item, name));
    return phrases;
  }

  [[nodiscard]] Phrases sequence_bias(std::string_view name) const {
    std::map<std::vector<TokenId>, double> biases;  // Of two for one phrase, the last counts.
    for (const Json& item : list(name)) {
      if (!is_pair(item) || !item.array()[1].is_number() || std::isnan(item.array()[1].number()))
        reject_field(name, "must hold pairs of a list of token ids and a number");
      biases[phrase(item.array()[0], name)] = item.array()[1].number();
    }
    Phrases phrases;
    for (const auto& [tokens, bias] : biases)
      phrases.add(tokens, static_cast<float>(std::clamp<double>(bias, kBannedLogit, -kBannedLogit)));
    return phrases;
  }

  const Fields& fields_;
  uint32_t vocabulary_size_;
};

Beams::Stopping read_stopping(const Json& value) {
  if (value.is_bool()) return value.boolean() ? Beams::Stopping::early : Beams::Stopping::if_behind;
  if (value.dump() != R"("never")") reject_field("early_stopping", R"(must be true, false or "never")");
  return Beams::Stopping::if_hopeless;
}

}  // namespace

std::string GenerationSettings::names() {
  return fmt::format("{} stop_strings min_new_tokens min_length num_beams length_penalty early_stopping",
                     kRuleNames);
}

void GenerationSettings::take(const Fields& fields, uint32_t vocabulary_size) {
  if (std::ranges::any_of(split(kRuleNames, ' '), [&](std::string_view name) { return fields.has(name); })) {
    TokenRules changed = *rules;
    RuleReader(fields, vocabulary_size).read(changed);
    rules = std::make_shared<TokenRules>(std::move(changed));
  }
  if (fields.has("stop_strings")) stop_strings = fields.stops("stop_strings", kMostStops);
  if (fields.has("min_new_tokens")) min_new_tokens = fields.count("min_new_tokens", 0);
  min_length = fields.count("min_length", 0).value_or(min_length);
  beams.count = fields.count("num_beams", 1, kMostBeams).value_or(beams.count);
  beams.length_penalty = fields.number("length_penalty", {-32, 32}).value_or(beams.length_penalty);
  if (fields.has("early_stopping")) beams.stopping = read_stopping(fields["early_stopping"]);
}

void reject_unsupported_settings(const Fields& fields, bool samples) {
  for (const std::string_view name :
       {"watermarking_config", "dola_layers", "force_words_ids", "constraints", "max_time"})
    fields.reject_unless(name, {});
  fields.reject_unless("guidance_scale", {1});
  fields.reject_unless("num_beam_groups", {1});
  fields.reject_unless("token_healing", {false});
  // Contrastive search, which sampling turns off.
  if (!samples) fields.reject_unless("penalty_alpha", {0});
}

void check_tokens(std::span<const TokenId> tokens, std::string_view name, uint32_t vocabulary_size) {
  if (tokens.empty() || std::ranges::max(tokens) < vocabulary_size) return;
  reject_field(name, fmt::format("holds the token id {}, but the vocabulary has {} entries",
                                 std::ranges::max(tokens), vocabulary_size));
}

}  // namespace snug
