#pragma once

#include <cstddef>
#include <cstdint>
#include <mutex>
#include <span>
#include <string>

#include "base/arithmetic.h"
#include "base/file.h"
#include "base/stopwatch.h"
#include "base/write_watch.h"

namespace snug {

// The one way that weights come from storage, so that tests can put memory or faults in its place.
class BlockSource {
 public:
  static constexpr uint64_t kBlockBytes = 4096;
  // Room for a range of this size at any offset, widened to whole blocks.
  static constexpr uint64_t buffer_bytes(uint64_t bytes) {
    return round_up(bytes, kBlockBytes) + kBlockBytes;
  }

  virtual ~BlockSource() = default;

  // Reads the range into `buffer`, which starts on a block and holds buffer_bytes(bytes), and returns where
  // in it the range begins. Any thread may call it. Allocates only to throw.
  virtual const std::byte* read(uint64_t offset_bytes, uint64_t bytes, std::span<std::byte> buffer) const = 0;
  // Throws if the file has changed, or if the last range that could not be read still cannot.
  virtual void check() const {}
  // How long reads have been under way without one ending. Never waits.
  [[nodiscard]] virtual double stalled_seconds() const { return 0; }
};

// Reads past the page cache, which a container's limit would charge us for: with direct I/O, or where
// that is refused, by dropping the pages after each read. Once the file has been written to, reads fail.
class UncachedFile final : public BlockSource {
 public:
  explicit UncachedFile(const StampedPath& seen);

  const std::byte* read(uint64_t offset_bytes, uint64_t bytes, std::span<std::byte> buffer) const override;
  void check() const override;
  [[nodiscard]] double stalled_seconds() const override;

 private:
  class Wait;
  struct Range {
    uint64_t offset_bytes = 0;
    uint64_t bytes = 0;
  };

  const std::byte* read_blocks(Range range, std::span<std::byte> buffer) const;
  void require_unchanged() const;

  InputFile file_;
  mutable WriteWatch watch_;
  mutable std::mutex mutex_;  // For the rest.
  mutable Range failed_;
  mutable size_t waiting_ = 0;
  mutable Stopwatch since_progress_;
};

}  // namespace snug
