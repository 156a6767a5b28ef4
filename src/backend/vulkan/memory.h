#pragma once

#include <ggml-backend.h>

#include <algorithm>
#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "base/arena.h"

namespace snug::gpu {

struct Address {
  size_t buffer = 0;
  uint64_t offset_bytes = 0;

  Address operator+(uint64_t bytes) const { return {buffer, offset_bytes + bytes}; }
  bool operator==(const Address&) const = default;
};

// One GPU's buffers, and the RAM that transfers pass through. Addresses are handed out first, and the buffers
// made all at once. ggml's graph allocator, which may grow, is never used.
class Memory {
 public:
  enum class Use { weights, state, scratch };

  Memory(ggml_backend_dev_t device, uint64_t staging_bytes);
  ~Memory();
  Memory(const Memory&) = delete;
  Memory& operator=(const Memory&) = delete;

  Address reserve(Use use, uint64_t bytes);
  [[nodiscard]] uint64_t reserved_bytes() const;
  // False unless there was room for `spare_bytes` too. Pinned staging is faster across a bus.
  [[nodiscard]] bool allocate(uint64_t spare_bytes, bool pins_staging);
  void clear(Use use);

  // Before allocate(), the tensor gets no memory, and can only be asked about.
  void bind(ggml_tensor* tensor, Address address) const;

  // These wait for the copy, but not for operations that are running.
  [[nodiscard]] std::span<std::byte> staging() const { return staging_; }
  void write_staged(Address to, uint64_t bytes, uint64_t skipped_bytes = 0);
  void read_staged(Address from, uint64_t bytes);
  void write(Address to, const void* from, uint64_t bytes);
  // Calls fill(row, bytes) for each row, in order.
  template <typename Fill>
  void write_rows(Address to, size_t rows, size_t row_bytes, const Fill& fill) {
    const size_t most_rows = staging_.size() / row_bytes;
    for (size_t first = 0; first < rows; first += most_rows) {
      const size_t count = std::min(most_rows, rows - first);
      for (size_t row = 0; row < count; ++row) fill(first + row, &staging_[row * row_bytes]);
      write_staged(to + first * row_bytes, count * row_bytes);
    }
  }

 private:
  struct Buffer {
    Use use;
    uint64_t bytes = 0;
    ggml_backend_buffer_t handle = nullptr;
  };

  [[nodiscard]] ggml_tensor bytes_at(Address address, uint64_t bytes) const;

  ggml_backend_dev_t device_;
  ggml_backend_buffer_type_t type_;
  std::vector<Buffer> buffers_;
  uint64_t staging_bytes_;
  ggml_backend_buffer_t pinned_ = nullptr;
  std::unique_ptr<Arena> unpinned_;
  std::span<std::byte> staging_;
};

}  // namespace snug::gpu
