#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace snug::cuda::emulator {

// Emulated VRAM or pinned RAM. Buffers start as NaNs, and have gaps between them that AddressSanitizer
// watches.
class Mapping {
 public:
  // Throws DeviceError if the system has no room.
  explicit Mapping(std::span<const uint64_t> sizes);
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping();

  [[nodiscard]] const std::vector<std::span<std::byte>>& buffers() const { return buffers_; }
  // Whether they lie within one buffer.
  [[nodiscard]] bool holds(const std::byte* start, uint64_t bytes) const;
  // To touch it while it is closed ends the program.
  void set_open(bool is_open);

 private:
  std::span<std::byte> whole_;
  std::vector<std::span<std::byte>> buffers_;  // By address.
  bool is_open_ = true;
};

}  // namespace snug::cuda::emulator
