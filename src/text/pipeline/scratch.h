#pragma once

#include <cstdint>
#include <memory_resource>
#include <string>
#include <vector>

namespace snug {

// The memory of one call to encode(), which is refused rather than exceed its allowance. Large blocks go
// back to the system when freed. Small ones may not, so they stay charged: keep buffers and reuse them.
class Scratch : public std::pmr::memory_resource {
 public:
  explicit Scratch(uint64_t allowance_bytes) : left_bytes_(allowance_bytes) {}

  // For memory that is taken some other way.
  void charge(uint64_t bytes);

 private:
  void* do_allocate(size_t bytes, size_t alignment) override;
  void do_deallocate(void* block, size_t bytes, size_t alignment) override;
  [[nodiscard]] bool do_is_equal(const memory_resource& other) const noexcept override {
    return this == &other;
  }

  uint64_t left_bytes_;
};

using ScratchText = std::pmr::string;
using ScratchNumbers = std::pmr::vector<uint32_t>;

}  // namespace snug
