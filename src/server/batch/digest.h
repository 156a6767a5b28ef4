#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace snug::server::batch {

using Digest = std::array<uint64_t, 2>;

// 128-bit FNV-1a. An output's ids are made of it, so it must be the same in every build.
class Hasher {
 public:
  Hasher& add(std::string_view bytes) {
    constexpr State kPrime = State{1} << 88 | 0x13b;
    for (const char byte : bytes) state_ = (state_ ^ static_cast<uint8_t>(byte)) * kPrime;
    return *this;
  }
  [[nodiscard]] Digest digest() const {
    return {static_cast<uint64_t>(state_ >> 64), static_cast<uint64_t>(state_)};
  }
  // For where a few bits will do.
  [[nodiscard]] uint32_t short_digest() const {
    return (digest()[0] ^ digest()[1]) * 0x9e3779b97f4a7c15 >> 32;
  }

 private:
  using State = __uint128_t;

  State state_ = State{0x6c62272e07bb0142} << 64 | 0x62b821756295c58d;
};

}  // namespace snug::server::batch
