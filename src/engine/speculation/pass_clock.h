#pragma once

#include <array>

#include "plan/pass_cost.h"

namespace snug {

// What a pass takes by its number of rows: the plan's reckoning, corrected by the passes that were timed.
class PassClock {
 public:
  explicit PassClock(const PassCost& reckoned) : reckoned_(reckoned) { shape_.fill(1); }

  [[nodiscard]] double seconds(size_t rows) const;
  // What each of a few more rows would add.
  [[nodiscard]] double row_seconds(size_t rows) const;
  // Whether a pass of about that size has been recorded.
  [[nodiscard]] bool has_timed(size_t rows) const { return is_timed_[size_of(rows)]; }
  void record(size_t rows, double seconds);

 private:
  static constexpr size_t kSizes = 12;

  static size_t size_of(size_t rows);

  PassCost reckoned_;
  // All passes slow down together as the context grows, so the correction has a part that they share.
  double level_ = 1;
  std::array<double, kSizes> shape_{};  // For 1, 2, 4, ... rows.
  std::array<bool, kSizes> is_timed_{};
  size_t last_size_ = kSizes;
};

}  // namespace snug
