#include "engine/sampling/token_rules.h"

#include <algorithm>
#include <cmath>

#include "engine/sampling/logit_scan.h"

namespace snug {
namespace {

using Tokens = std::span<const TokenId>;

float finite(double logit) {
  return static_cast<float>(std::clamp<double>(logit, kBannedLogit, -kBannedLogit));
}

bool ends_with(Tokens text, Tokens end) {
  return text.size() >= end.size() && std::ranges::equal(text.last(end.size()), end);
}

void ban(std::span<float> logits, Tokens tokens) {
  for (const TokenId token : tokens) logits[token] = kBannedLogit;
}

void force(std::span<float> logits, Tokens tokens) {
  if (tokens.empty()) return;
  std::ranges::fill(logits, kBannedLogit);
  for (const TokenId token : tokens) logits[token] = 0;
}

void keep_only(std::span<float> logits, Tokens tokens, std::span<float> spare) {
  for (const TokenId token : tokens) spare[token] = logits[token];
  std::ranges::fill(logits, kBannedLogit);
  for (const TokenId token : tokens) logits[token] = spare[token];
}

// Once each, however often they occur.
void penalise(std::span<float> logits, Tokens tokens, double penalty, std::span<float> spare) {
  if (penalty == 1) return;
  for (const TokenId token : tokens) spare[token] = logits[token];
  for (const TokenId token : tokens) logits[token] = penalised(spare[token], penalty);
}

// Bans the source's token at `position` if, after the text, it would make the n-gram that ends there.
void ban_if_repeat(std::span<float> logits, Tokens text, Tokens source, size_t position, size_t size) {
  if (position + 1 >= size && ends_with(text, source.first(position).last(size - 1)))
    logits[source[position]] = kBannedLogit;
}

}  // namespace

float penalised(float logit, double penalty) { return finite(logit < 0 ? logit * penalty : logit / penalty); }

void Phrases::add(Tokens tokens, float bias) {
  tokens_.insert(tokens_.end(), tokens.begin(), tokens.end());
  phrases_.push_back({static_cast<uint32_t>(tokens.size()), bias});
}

uint64_t Phrases::bytes() const {
  return tokens_.capacity() * sizeof(TokenId) + phrases_.capacity() * sizeof(Phrase);
}

void Phrases::apply(std::span<float> logits, Tokens text, Tokens spared) const {
  Tokens rest = tokens_;
  for (const auto [length, bias] : phrases_) {
    const TokenId last = rest[length - 1];
    if (length == 1 ? std::ranges::count(spared, last) == 0 : ends_with(text, rest.first(length - 1)))
      logits[last] = finite(double{logits[last]} + bias);
    rest = rest.subspan(length);
  }
}

bool TokenRules::changes_logits() const {
  return !sequence_bias.empty() || !bad_words.empty() || !suppress_tokens.empty() ||
         !begin_suppress_tokens.empty() || !forced_bos_tokens.empty() || !forced_eos_tokens.empty() ||
         no_repeat_ngram_size > 0 || encoder_no_repeat_ngram_size > 0 || encoder_repetition_penalty != 1 ||
         decay_factor != 1 || !allowed_tokens.empty() || repeat_penalty != 1;
}

uint64_t TokenRules::bytes() const {
  uint64_t bytes = sequence_bias.bytes() + bad_words.bytes();
  for (const auto* list :
       {&suppress_tokens, &begin_suppress_tokens, &forced_bos_tokens, &forced_eos_tokens, &allowed_tokens})
    bytes += list->capacity() * sizeof(TokenId);
  return bytes;
}

void JobRules::apply_before_penalties(std::span<float> logits, Tokens text, std::span<float> spare) const {
  rules.sequence_bias.apply(logits, text);
  penalise(logits, prompt, 1 / rules.encoder_repetition_penalty, spare);
  penalise(logits, text.last(std::min<size_t>(text.size(), rules.repeat_last_n)), rules.repeat_penalty,
           spare);
}

// In transformers' order, by which a forced token beats a ban, but not a suppression.
void JobRules::apply_after_penalties(std::span<float> logits, Tokens text, std::span<float> spare) const {
  if (rules.no_repeat_ngram_size == 1) ban(logits, text);
  if (rules.no_repeat_ngram_size > 1) {
    history.for_each_repeat(text, [&](size_t position) {
      ban_if_repeat(logits, text, text, position + 1, rules.no_repeat_ngram_size);
      return true;
    });
  }
  for (size_t position = 0; rules.encoder_no_repeat_ngram_size > 0 && position < prompt.size(); ++position)
    ban_if_repeat(logits, text, prompt, position, rules.encoder_no_repeat_ngram_size);
  rules.bad_words.apply(logits, text, end_tokens);
  if (!rules.allowed_tokens.empty()) keep_only(logits, rules.allowed_tokens, spare);
  if (text.size() == 1) force(logits, rules.forced_bos_tokens);
  if (text.size() + 1 == longest_text) force(logits, rules.forced_eos_tokens);

  const size_t count = text.size() - answer_start;
  if (rules.decay_factor != 1 && count > rules.decay_start) {
    const double gain = finite(std::pow(rules.decay_factor, count - rules.decay_start) - 1);
    for (const TokenId token : end_tokens) {
      if (token < logits.size() && logits[token] > kBannedLogit)
        logits[token] = finite(logits[token] + std::abs(logits[token]) * gain);
    }
  }
  ban(logits, rules.suppress_tokens);
  if (count == (answer_start == 1 && !rules.forced_bos_tokens.empty() ? 1U : 0U))
    ban(logits, rules.begin_suppress_tokens);
  // Something must be chosen, and these beat a ban.
  if (!rules.allowed_tokens.empty() && highest_of(logits) <= kBannedLogit)
    force(logits, rules.allowed_tokens);
}

}  // namespace snug
