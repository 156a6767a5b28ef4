#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "base/byte_size.h"
#include "text/loading/settings.h"

namespace snug {

// A compiled pattern. Any thread may match with it.
class Regex {
 public:
  // `place` names the pattern in errors.
  static Regex literal(std::string_view text, std::string_view place);
  static Regex oniguruma(std::string_view pattern, std::string_view place);
  // From {"String": ...} or {"Regex": ...}.
  static Regex from(const Settings& pattern);

  [[nodiscard]] uint64_t memory_bytes() const;

 private:
  friend class RegexMatcher;
  struct Compiled;
  Regex(std::string_view pattern, uint32_t options, std::string_view place);

  std::shared_ptr<const Compiled> compiled_;
};

// The most that the patterns and tables of a normalizer, or of a pre-tokenizer, may take.
inline constexpr uint64_t kMostStepsBytes = 2 * kMiB;

// One thread's means of matching.
class RegexMatcher {
 public:
  static constexpr uint64_t kMostBytes = 256 * kKiB;

  RegexMatcher();
  ~RegexMatcher();
  RegexMatcher(const RegexMatcher&) = delete;
  RegexMatcher& operator=(const RegexMatcher&) = delete;

  // Cuts `text`, which must be valid UTF-8, into matches and the stretches between them, and calls
  // visit(part, is_match) for each in order. A match may be empty. `visit` may use this matcher too.
  template <typename Visitor>
  void for_each_part(const Regex& regex, std::string_view text, const Visitor& visit) {
    size_t done = 0;
    for (bool is_first = true; is_first || done < text.size(); is_first = false) {
      const std::optional<std::string_view> match = find(regex, text, done, is_first);
      if (!match) break;
      const auto start = static_cast<size_t>(match->data() - text.data());
      if (start > done) visit(text.substr(done, start - done), false);
      visit(*match, true);
      done = start + match->size();
    }
    if (done < text.size()) visit(text.substr(done), false);
  }

 private:
  struct State;
  std::optional<std::string_view> find(const Regex& regex, std::string_view text, size_t start,
                                       bool allow_empty_at_start);

  std::unique_ptr<State> state_;
};

}  // namespace snug
