#pragma once

#include <sha2.h>

#include <array>
#include <cstddef>
#include <cstdint>

namespace snug {

// libmd's. OpenSSL's allocates and takes megabytes to load, so only a download uses that.
class Sha256 {
 public:
  using Digest = std::array<uint8_t, SHA256_DIGEST_LENGTH>;

  Sha256() { SHA256Init(&state_); }

  void add(const void* bytes, size_t count) {
    SHA256Update(&state_, static_cast<const uint8_t*>(bytes), count);
  }
  // Call once, at the end.
  [[nodiscard]] Digest finish() {
    Digest digest{};
    SHA256Final(digest.data(), &state_);
    return digest;
  }

 private:
  SHA2_CTX state_{};
};

}  // namespace snug
