#pragma once

#include "backend/cpu/costs/state_costs.h"
#include "backend/cpu/kernels/vectors.h"

// How one head's page of the KV cache is read. It holds keys as [column][token], and values as
// [token][padded column].
//   key(page, width, column, token)     one column, from that token on
//   value(page, width, token, column)   one token, from that column on
namespace snug::cpu {

template <typename Lanes, size_t kBytes>
struct FloatCache {
  using Floats = typename Lanes::Floats;
  static constexpr size_t kElementBytes = kBytes;

  SNUG_INLINE static Floats at(const std::byte* page, size_t index) {
    if constexpr (kElementBytes == 2) return Lanes::load_f16(page + 2 * index);
    return load<Floats>(page + 4 * index);
  }
  SNUG_INLINE static Floats key(const std::byte* page, size_t /*width*/, size_t column, size_t token) {
    return at(page, column * kPageTokens + token);
  }
  SNUG_INLINE static Floats value(const std::byte* page, size_t width, size_t token, size_t column) {
    return at(page, token * width + column);
  }
};

// See backend/cpu/costs/state_costs.h.
template <typename Lanes>
struct Q8Cache {
  using Floats = typename Lanes::Floats;
  static constexpr size_t kElementBytes = 1;

  SNUG_INLINE static Floats codes(const std::byte* page, size_t width, size_t index) {
    const size_t runs = (width + state_costs::kQ8RunColumns - 1) / state_costs::kQ8RunColumns;
    return to_floats<Lanes>(Lanes::load_u8(page + 2 * runs * kPageTokens + index) - state_costs::kQ8Zero);
  }
  SNUG_INLINE static Floats scales(const std::byte* page, size_t column, size_t token) {
    return Lanes::load_f16(page + 2 * (column / state_costs::kQ8RunColumns * kPageTokens + token));
  }
  SNUG_INLINE static Floats key(const std::byte* page, size_t width, size_t column, size_t token) {
    return codes(page, width, column * kPageTokens + token) * scales(page, column, token);
  }
  SNUG_INLINE static Floats value(const std::byte* page, size_t width, size_t token, size_t column) {
    return codes(page, width, token * width + column) * scales(page, column, token)[0];
  }
};

}  // namespace snug::cpu
