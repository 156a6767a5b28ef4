#pragma once

#include <algorithm>
#include <cstdint>

namespace snug {

// The time that a draft may still lose, counted in plain passes of one row. It grows by a small share of
// every pass and by what drafting saves, so a draft that never pays costs no more than that share, once the
// first few are spent.
class Allowance {
 public:
  [[nodiscard]] double passes() const { return is_overdrawn_ ? 0 : passes_; }
  // What may be spent with no gain in sight.
  [[nodiscard]] double trial_passes() const { return std::min(passes(), kUsualPasses); }

  void earn(uint64_t plain_passes) {
    passes_ = std::max(passes_, std::min(passes_ + kShare * static_cast<double>(plain_passes), kUsualPasses));
    is_overdrawn_ = is_overdrawn_ && passes_ < kUsualPasses;
  }
  // What a pass with drafted guesses saved. Negative for a loss.
  void add(double saved_passes) {
    passes_ = std::clamp(passes_ + saved_passes, kLeastPasses, kMostPasses);
    is_overdrawn_ = passes_ < 0;
  }

 private:
  static constexpr double kShare = 0.02;
  static constexpr double kUsualPasses = 3;
  // Enough to outlast a run of bad luck. Old gains beyond that excuse no new loss.
  static constexpr double kMostPasses = 16;
  // A greater loss is taken for a pause of the whole process.
  static constexpr double kLeastPasses = -8;

  double passes_ = kUsualPasses;
  bool is_overdrawn_ = false;  // Then its passes cost more than was thought, so it must first be full again.
};

}  // namespace snug
