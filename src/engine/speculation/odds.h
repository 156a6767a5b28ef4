#pragma once

#include <array>
#include <cstddef>

namespace snug {

// How often guesses of one kind have lately been right, when all before them were.
class Odds {
 public:
  Odds() = default;
  explicit Odds(double first_chance) : first_chance_(first_chance) {}

  [[nodiscard]] double chance() const { return (right_ + kTrust * first_chance_) / (all_ + kTrust); }
  void count(bool was_right) {
    right_ = right_ * kMemory + (was_right ? 1 : 0);
    all_ = all_ * kMemory + 1;
  }

 private:
  static constexpr double kTrust = 3;  // The first chance counts as so many guesses.
  static constexpr double kMemory = 0.99;

  double first_chance_ = 0;
  double right_ = 0;
  double all_ = 0;
};

// Odds for each kind of guess. Those that were looked up differ by the length of the match, and a draft's by
// how far its choice led the next.
class GuessOdds {
 public:
  explicit GuessOdds(bool draft_is_copy);

  Odds& of_lookup(size_t match_length);
  Odds& of_draft(double lead);
  Odds& of_any_draft() { return any_draft_; }

 private:
  static constexpr size_t kKinds = 7;

  std::array<Odds, kKinds> lookup_;
  std::array<Odds, kKinds> draft_;
  Odds any_draft_;
};

}  // namespace snug
