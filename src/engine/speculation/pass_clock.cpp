#include "engine/speculation/pass_clock.h"

#include <algorithm>
#include <cmath>

namespace snug {

size_t PassClock::size_of(size_t rows) {
  return std::min<size_t>(std::lround(std::log2(static_cast<double>(rows))), kSizes - 1);
}

double PassClock::seconds(size_t rows) const {
  const double size = std::min(std::log2(static_cast<double>(rows)), kSizes - 1.0);
  const size_t below = std::min(static_cast<size_t>(size), kSizes - 2);
  return reckoned_.seconds(rows) * level_ *
         std::lerp(shape_[below], shape_[below + 1], size - static_cast<double>(below));
}

double PassClock::row_seconds(size_t rows) const {
  const size_t more = std::max<size_t>(rows / 2, 3);
  // Noise must not make rows seem free.
  const double least = (reckoned_.seconds(rows + more) - reckoned_.seconds(rows)) * level_ / 2;
  return std::max(seconds(rows + more) - seconds(rows), least) / static_cast<double>(more);
}

void PassClock::record(size_t rows, double seconds) {
  constexpr double kLearningRate = 0.3;
  constexpr double kForgettingRate = 0.005;
  const size_t size = size_of(rows);
  const double error = std::max(seconds, 1e-9) / this->seconds(rows);
  const double step = std::pow(std::clamp(error, 0.5, 2.0), is_timed_[size] ? kLearningRate : 1);
  if (last_size_ == kSizes) {
    level_ *= error;
  } else {
    (size == last_size_ ? level_ : shape_[size]) *= step;
  }
  is_timed_[size] = true;
  last_size_ = size;
  // A size that was once slow by chance would otherwise never be tried again.
  for (double& factor : shape_) factor = std::lerp(factor, shape_[size], kForgettingRate);
  for (size_t larger = size + 1; larger < kSizes && !is_timed_[larger]; ++larger)
    shape_[larger] = shape_[size];
}

}  // namespace snug
