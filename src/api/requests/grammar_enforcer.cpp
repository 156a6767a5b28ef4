#include "api/requests/grammar_enforcer.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "base/error.h"

namespace snug {
namespace {

grammar::Matcher& own_matcher() {
  thread_local grammar::Matcher matcher;
  return matcher;
}

}  // namespace

class GrammarEnforcer::Progress final : public Constraint {
 public:
  Progress(GrammarEnforcer& enforcer, std::shared_ptr<const grammar::Grammar> grammar,
           std::vector<TokenId> end_tokens)
      : enforcer_(enforcer),
        grammar_(std::move(grammar)),
        end_tokens_(std::move(end_tokens)),
        mask_(ceil_div(enforcer.vocabulary_size_, 64)) {
    std::erase_if(end_tokens_, [&](TokenId token) { return token >= enforcer.vocabulary_size_; });
  }

  [[nodiscard]] std::unique_ptr<Constraint> copy() const override {
    return std::make_unique<Progress>(*this);
  }

  [[nodiscard]] uint64_t bytes() const override {
    return sizeof(Progress) + mask_.size() * sizeof(uint64_t) + end_tokens_.size() * sizeof(TokenId);
  }

  std::span<const uint64_t> allowed_tokens() override {
    if (has_mask_) return mask_;
    const bool may_end = own_matcher().find_allowed(*grammar_, position_, enforcer_.tokens_, mask_);
    for (const TokenId token : end_tokens_) {
      const uint64_t bit = uint64_t{1} << token % 64;
      mask_[token / 64] = may_end ? mask_[token / 64] | bit : mask_[token / 64] & ~bit;
    }
    if (std::ranges::all_of(mask_, [](uint64_t bits) { return bits == 0; }))
      fail(
          "the model has no token for what the schema needs next. Check its `enum` values and property "
          "names.");
    has_mask_ = true;
    return mask_;
  }

  bool advance(TokenId token) override {
    using Outcome = grammar::Matcher::Outcome;
    const Outcome outcome = own_matcher().advance(*grammar_, position_, enforcer_.spell(token));
    if (outcome == Outcome::refused) fail("the schema is too ambiguous to enforce. Use fewer `anyOf`.");
    has_mask_ = has_mask_ && outcome == Outcome::stayed;
    return position_.is_open() || !end_tokens_.empty();
  }

 private:
  GrammarEnforcer& enforcer_;
  std::shared_ptr<const grammar::Grammar> grammar_;
  std::vector<TokenId> end_tokens_;
  grammar::Position position_;
  std::vector<uint64_t> mask_;
  bool has_mask_ = false;  // Inside a string or the reasoning, one serves for token after token.
};

uint64_t GrammarEnforcer::most_bytes(uint32_t vocabulary_size) {
  return grammar::TokenIndex::most_bytes(vocabulary_size) + grammar::Matcher::kBytes;
}

GrammarEnforcer::GrammarEnforcer(const Tokenizer& tokenizer, const Markers& markers, uint32_t vocabulary_size)
    : tokenizer_(tokenizer),
      markers_(markers),
      vocabulary_size_(vocabulary_size),
      tokens_(vocabulary_size, [this](TokenId token) { return spell(token); }) {}

std::string GrammarEnforcer::spell(TokenId token) const {
  if (const std::optional<char> mark = markers_.mark_of(token)) return {*mark};
  if (tokenizer_.is_special(token)) return "";
  const std::string bytes = tokenizer_.bytes_of(token);
  return std::ranges::any_of(bytes, Markers::is_mark) ? "" : bytes;
}

std::unique_ptr<Constraint> GrammarEnforcer::begin(std::shared_ptr<const grammar::Grammar> grammar,
                                                   std::vector<TokenId> end_tokens) {
  return std::make_unique<Progress>(*this, std::move(grammar), std::move(end_tokens));
}

}  // namespace snug
