#include "api/requests/thought_budget.h"

#include <algorithm>

#include "base/arithmetic.h"

namespace snug {
namespace {

class ThoughtBudget final : public Constraint {
 public:
  ThoughtBudget(uint32_t most_tokens, Thought thought, const ChatFormat& format, const Tokenizer& tokenizer,
                uint32_t vocabulary_size, std::unique_ptr<Constraint> inner)
      : format_(format),
        tokenizer_(tokenizer),
        inner_(std::move(inner)),
        mask_(ceil_div(vocabulary_size, 64)),
        tokens_left_(most_tokens),
        is_thinking_(thought == Thought::begun) {
    const std::optional<TokenId> one = Markers::find_token(tokenizer, format.thought_close);
    closer_ = one ? std::vector{*one} : tokenizer.encode(format.thought_close, false);
    std::erase_if(closer_, [&](TokenId token) { return token >= vocabulary_size; });
  }

  [[nodiscard]] std::unique_ptr<Constraint> copy() const override {
    auto other = std::make_unique<ThoughtBudget>(*this);
    if (inner_) other->inner_ = inner_->copy();
    return other;
  }

  [[nodiscard]] uint64_t bytes() const override {
    return sizeof(ThoughtBudget) + mask_.size() * sizeof(uint64_t) + 2 * tokenizer_.longest_token_bytes() +
           (inner_ ? inner_->bytes() : 0);
  }

  std::span<const uint64_t> allowed_tokens() override {
    const std::span<const uint64_t> allowed = inner_ ? inner_->allowed_tokens() : std::span<const uint64_t>();
    if (!is_due()) return allowed;
    const TokenId token = closer_[closed_tokens_];
    const uint64_t bit = uint64_t{1} << token % 64;
    // A grammar lets no character be cut short.
    if (!allowed.empty() && (allowed[token / 64] & bit) == 0) return allowed;
    std::ranges::fill(mask_, 0);
    mask_[token / 64] = bit;
    return mask_;
  }

  bool advance(TokenId token) override {
    if (is_due() && token == closer_[closed_tokens_]) ++closed_tokens_;
    if (is_thinking_ && tokens_left_ > 0) --tokens_left_;
    const std::string& marker = is_thinking_ ? format_.thought_close : format_.thought_open;
    recent_.erase(0, recent_.size() - std::min(recent_.size(), marker.size()))
        .append(tokenizer_.bytes_of(token));
    if (recent_.find(marker) != std::string::npos) {
      is_thinking_ = !is_thinking_;
      closed_tokens_ = 0;
      recent_.clear();
    }
    return !inner_ || inner_->advance(token);
  }

 private:
  [[nodiscard]] bool is_due() const {
    return is_thinking_ && tokens_left_ == 0 && closed_tokens_ < closer_.size();
  }

  const ChatFormat& format_;
  const Tokenizer& tokenizer_;
  std::shared_ptr<Constraint> inner_;  // Never shared once a copy is made.
  std::vector<uint64_t> mask_;
  std::vector<TokenId> closer_;
  size_t closed_tokens_ = 0;
  std::string recent_;  // The text in which the next marker is looked for.
  uint32_t tokens_left_;
  bool is_thinking_;
};

}  // namespace

std::unique_ptr<Constraint> limit_thought(uint32_t most_tokens, Thought thought, const ChatFormat& format,
                                          const Tokenizer& tokenizer, uint32_t vocabulary_size,
                                          std::unique_ptr<Constraint> inner) {
  return std::make_unique<ThoughtBudget>(most_tokens, thought, format, tokenizer, vocabulary_size,
                                         std::move(inner));
}

}  // namespace snug
