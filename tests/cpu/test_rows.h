#pragma once

#include <gtest/gtest.h>

#include <cmath>
#include <cstring>
#include <memory>
#include <new>
#include <vector>

#include "backend/cpu/device.h"
#include "graph/scratch_layout.h"
#include "support/random.h"

namespace snug::cpu {

// Aligned as the arenas' blocks are, and of exactly this size, so that AddressSanitizer sees any overrun.
// It starts with every bit set, which is a NaN in each encoding.
class ExactBuffer {
 public:
  explicit ExactBuffer(size_t bytes) : data_(static_cast<std::byte*>(operator new(bytes, kAlignment))) {
    std::memset(data_.get(), 0xff, bytes);
  }
  [[nodiscard]] std::byte* data() const { return data_.get(); }

 private:
  static constexpr std::align_val_t kAlignment{64};
  struct Free {
    void operator()(std::byte* data) const { operator delete(data, kAlignment); }
  };
  std::unique_ptr<std::byte, Free> data_;
};

// Rows that own their memory. The padding holds NaN, and so does all else until it is written.
class TestRows : public Rows {
 public:
  TestRows(size_t row_count, size_t row_width)
      : Rows{nullptr, row_count, row_width, padded_width(row_width)},
        buffer_(count * stride * sizeof(float)) {
    data = reinterpret_cast<float*>(buffer_.data());
  }

  TestRows(size_t row_count, size_t row_width, Random& random, float limit) : TestRows(row_count, row_width) {
    for (size_t i = 0; i < count * width; ++i) (*this)[i / width][i % width] = random.within(limit);
  }

  [[nodiscard]] Rows part(size_t first, size_t row_count) const {
    return {(*this)[first], row_count, width, stride};
  }

 private:
  ExactBuffer buffer_;
};

// A value in double precision, and how far a kernel may be from it.
struct Expected {
  double value;
  double tolerance;
};

// `expected` goes row by row, with no padding.
inline testing::AssertionResult is_close(const Rows& rows, const std::vector<Expected>& expected) {
  for (size_t i = 0; i < rows.count * rows.width; ++i) {
    const float value = rows[i / rows.width][i % rows.width];
    if (std::abs(value - expected[i].value) <= expected[i].tolerance) continue;
    return testing::AssertionFailure()
           << "row " << i / rows.width << ", column " << i % rows.width << " is " << value << ", not "
           << expected[i].value << " within " << expected[i].tolerance;
  }
  return testing::AssertionSuccess();
}

inline testing::AssertionResult same_bits(const Rows& left, const Rows& right) {
  for (size_t row = 0; row < left.count; ++row) {
    if (std::memcmp(static_cast<const void*>(left[row]), right[row], left.width * sizeof(float)) != 0) {
      return testing::AssertionFailure() << "row " << row << " differs";
    }
  }
  return testing::AssertionSuccess();
}

}  // namespace snug::cpu
