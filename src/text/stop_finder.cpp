#include "text/stop_finder.h"

#include <algorithm>

namespace snug {

StopFinder::StopFinder(const Tokenizer& tokenizer, std::vector<std::string> stops)
    : tokenizer_(tokenizer), stops_(std::move(stops)) {
  std::erase(stops_, "");
  for (const std::string& stop : stops_) longest_bytes_ = std::max(longest_bytes_, stop.size());
}

bool StopFinder::ends_in_last(std::span<const TokenId> tokens) const {
  if (stops_.empty()) return false;
  std::string text = tokenizer_.bytes_of(tokens.back());
  const size_t last_bytes = text.size();
  const size_t most_tokens = std::min(tokens.size(), longest_bytes_);
  for (size_t count = 2; count <= most_tokens && text.size() - last_bytes < longest_bytes_; ++count)
    text.insert(0, tokenizer_.bytes_of(tokens[tokens.size() - count]));
  return std::ranges::any_of(stops_, [&](const std::string& stop) {
    const size_t start = text.rfind(stop);
    return start != std::string::npos && start + stop.size() > text.size() - last_bytes;
  });
}

}  // namespace snug
