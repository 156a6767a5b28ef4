#pragma once

#include <cstdint>

// The random bits behind Gumbel-max sampling. Every back end draws these, so a seed means the same on all.
namespace snug {

// SplitMix64's mixing function.
constexpr uint64_t mix_bits(uint64_t bits) {
  bits += 0x9e3779b97f4a7c15;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
  return bits ^ bits >> 31;
}

constexpr uint64_t noise_key(uint64_t seed, uint64_t position) { return mix_bits(mix_bits(seed) ^ position); }
constexpr uint64_t noise_bits(uint64_t key, uint32_t token) { return mix_bits(key ^ mix_bits(token)); }

}  // namespace snug
