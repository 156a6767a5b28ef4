#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace snug {

// As in FIPS 180-4. OpenSSL's allocates and takes megabytes to load, so only a download uses that.
class Sha256 {
 public:
  using Digest = std::array<uint8_t, 32>;

  void add(const void* bytes, size_t count);
  // Call once, at the end.
  [[nodiscard]] Digest finish();

 private:
  void mix_block();

  std::array<uint32_t, 8> state_{0x6a09e667, 0xbb67ae85, 0x3c6ef372, 0xa54ff53a,
                                 0x510e527f, 0x9b05688c, 0x1f83d9ab, 0x5be0cd19};
  std::array<uint8_t, 64> block_{};
  uint64_t added_bytes_ = 0;
};

}  // namespace snug
