#include "engine/state/history.h"

#include <algorithm>
#include <utility>

namespace snug {

History::History(uint32_t most_tokens, uint32_t vocabulary_size) {
  counts_.reserve(std::min(most_tokens, vocabulary_size));
  earlier_.reserve(most_tokens);
  clear();
}

void History::clear() {
  counts_.clear();
  counted_tokens_ = 0;
  latest_.fill(kNone);
  earlier_.clear();
}

void History::roll_back_to(size_t count, std::span<const TokenId> tokens, size_t answer_start) {
  for (; earlier_.size() > count; earlier_.pop_back())
    latest_[tokens[earlier_.size() - 1] % latest_.size()] = earlier_.back();
  for (; counted_tokens_ > count; --counted_tokens_) {
    const TokenId token = tokens[counted_tokens_ - 1];
    const auto place = std::ranges::lower_bound(counts_, token, {}, &TokenCount::token);
    if (--place->in_answer == 0 && std::ranges::count(tokens.first(answer_start), token) == 0)
      counts_.erase(place);
  }
}

std::span<const TokenCount> History::count(std::span<const TokenId> tokens, size_t answer_start) {
  for (; counted_tokens_ < tokens.size(); ++counted_tokens_) {
    const TokenId token = tokens[counted_tokens_];
    auto place = std::ranges::lower_bound(counts_, token, {}, &TokenCount::token);
    if (place == counts_.end() || place->token != token) place = counts_.insert(place, {token, 0});
    if (counted_tokens_ >= answer_start) ++place->in_answer;
  }
  return counts_;
}

void History::link(std::span<const TokenId> tokens) {
  for (auto position = static_cast<uint32_t>(earlier_.size()); position < tokens.size(); ++position)
    earlier_.push_back(std::exchange(latest_[tokens[position] % latest_.size()], position));
}

}  // namespace snug
