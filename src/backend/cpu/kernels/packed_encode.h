#pragma once

#include "backend/cpu/kernels/vectors.h"
#include "backend/cpu/packed_run.h"

// Packing a run of a bf16 strip. A high byte without its sign is a magnitude: two binades.
namespace snug::cpu {

// The magnitudes that a table holds: `least`, and the seven above `base`.
struct Window {
  int8_t least;
  int8_t base;
};

// The high bytes of a run, two planes for each unit.
template <typename Lanes>
class HighBytes {
 public:
  using Bytes = typename Lanes::Bytes;
  using Words = typename Lanes::Words;

  // Writes the low bytes to their places in `units`.
  HighBytes(const std::byte* strip, size_t unit_count, std::byte* units) : unit_count_(unit_count) {
    Bytes largest{};
    for (size_t pair = 0; pair < 2 * unit_count; ++pair, strip += 2 * cpu_costs::kStepBytes) {
      SNUG_UNROLL
      for (size_t at = 0; at < kPlaneBytes; at += sizeof(Bytes)) {
        const auto first = load<typename Lanes::Shorts>(strip + at);
        const auto second = load<typename Lanes::Shorts>(strip + cpu_costs::kStepBytes + at);
        store(Lanes::join_bytes(first & 0xff, second & 0xff),
              units + pair / 2 * kPackedUnitBytes + pair % 2 * kPlaneBytes + at);
        const Bytes high = Lanes::join_bytes(first >> 8, second >> 8);
        store(high, planes_ + pair * kPlaneBytes + at);
        largest = larger<Bytes>(largest, high & 0x7f);
      }
    }
    for (size_t lane = 0; lane < sizeof(Bytes); ++lane) largest_ = larger<int8_t>(largest_, largest[lane]);
  }

  [[nodiscard]] int8_t largest() const { return largest_; }
  [[nodiscard]] const std::byte* plane(size_t unit, size_t pair) const {
    return planes_ + (2 * unit + pair) * kPlaneBytes;
  }

  // A bit for each unit that has a magnitude outside the window.
  [[nodiscard]] uint64_t outside(Window window) const {
    const auto top = static_cast<int8_t>(window.base + 7);
    uint64_t units = 0;
    for (size_t unit = 0; unit < unit_count_; ++unit) {
      Bytes misses{};
      SNUG_UNROLL
      for (size_t at = 0; at < 2 * kPlaneBytes; at += sizeof(Bytes)) {
        const Bytes magnitude = load<Bytes>(plane(unit, 0) + at) & 0x7f;
        misses |= ~((magnitude > window.base) | (magnitude == window.least)) | (magnitude > top);
      }
      units |= uint64_t{Lanes::has_any(misses)} << unit;
    }
    return units;
  }

  void write_codes(size_t unit, Window window, std::byte* to) const {
    SNUG_UNROLL
    for (size_t at = 0; at < kPlaneBytes; at += sizeof(Bytes)) {
      const auto code = [&](size_t pair) SNUG_INLINE_LAMBDA {
        const auto high = load<Bytes>(plane(unit, pair) + at);
        return bits_as<Words>(larger<Bytes>((high & 0x7f) - window.base, Bytes{}) | ((high < 0) & 8));
      };
      store(code(0) | code(1) << 4, to + at);
    }
  }

 private:
  alignas(kPlaneBytes) std::byte planes_[2 * kRunUnits * kPlaneBytes];
  size_t unit_count_;
  int8_t largest_ = 0;
};

// The window that ends at the largest magnitude nearly always serves. Where it does not, a lower one gives
// up a few outliers, and one with a place for zero suits pruned weights.
template <typename Lanes>
Window choose_window(const HighBytes<Lanes>& high, uint64_t& spilled) {
  constexpr int kFewEnough = 2;
  constexpr int kMostLowering = 3;
  const int first_base = larger(high.largest() - 7, 0);
  Window best{};
  int fewest = kRunUnits + 1;
  for (int base = first_base; base >= larger(first_base - kMostLowering, 0); --base) {
    for (int has_zero = 0; has_zero < 2 && fewest > kFewEnough; ++has_zero) {
      const Window window{static_cast<int8_t>(has_zero != 0 ? 0 : base), static_cast<int8_t>(base)};
      const uint64_t units = high.outside(window);
      if (__builtin_popcountll(units) >= fewest) continue;
      fewest = __builtin_popcountll(units);
      best = window;
      spilled = units;
    }
  }
  return best;
}

template <typename Lanes>
size_t encode_run(const std::byte* strip, size_t inputs, std::byte* run, std::byte* spill) {
  const size_t unit_count = inputs / kPackedUnitInputs;
  std::byte* const units = run + sizeof(RunHeader);
  const HighBytes<Lanes> high(strip, unit_count, units);
  RunHeader header{};
  const Window window = choose_window(high, header.spilled);
  for (int code = 0; code < 16; ++code)
    header.table[code] = (code % 8 == 0 ? window.least : window.base + code % 8) | code / 8 << 7;
  std::memcpy(run, &header, sizeof(header));
  size_t spill_bytes = 0;
  for (size_t unit = 0; unit < unit_count; ++unit) {
    std::byte* const codes = units + unit * kPackedUnitBytes + 2 * kPlaneBytes;
    if ((header.spilled >> unit & 1) == 0) {
      high.write_codes(unit, window, codes);
      continue;
    }
    std::memcpy(codes, high.plane(unit, 0), kPlaneBytes);
    std::memcpy(spill + spill_bytes, high.plane(unit, 1), kPlaneBytes);
    spill_bytes += kPlaneBytes;
  }
  return spill_bytes;
}

}  // namespace snug::cpu
