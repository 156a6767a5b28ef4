#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "base/file.h"

namespace snug {

// Bytes that are read once, front to back, through a small buffer.
class ByteStream {
 public:
  virtual ~ByteStream() = default;

  // From 1 to `most_bytes` bytes, valid until the next call. Empty at the end.
  std::string_view next(uint64_t most_bytes = UINT64_MAX);
  // Shorter only if the stream ends.
  std::string read(size_t bytes);
  // False if the stream ends first.
  bool skip(uint64_t bytes);
  // How many have been read or skipped.
  [[nodiscard]] uint64_t position_bytes() const { return position_bytes_; }

 private:
  // The next piece; empty at the end.
  virtual std::string_view refill() = 0;
  // Passes over up to `bytes` without reading them, if the source can, and returns how many.
  virtual uint64_t jump(uint64_t /*bytes*/) { return 0; }

  std::string_view waiting_;
  uint64_t position_bytes_ = 0;
};

// Bytes in memory, which must outlive the stream.
class MemoryStream final : public ByteStream {
 public:
  explicit MemoryStream(std::string_view bytes) : bytes_(bytes) {}

 private:
  std::string_view refill() override { return std::exchange(bytes_, {}); }

  std::string_view bytes_;
};

// A range of a file, which must outlive the stream.
class FileStream final : public ByteStream {
 public:
  FileStream(const InputFile& file, uint64_t offset_bytes, uint64_t size_bytes, uint64_t piece_bytes = 4096)
      : file_(file), offset_bytes_(offset_bytes), left_bytes_(size_bytes), piece_bytes_(piece_bytes) {}
  explicit FileStream(const InputFile& file) : FileStream(file, 0, file.size_bytes()) {}

 private:
  std::string_view refill() override;
  uint64_t jump(uint64_t bytes) override;

  const InputFile& file_;
  uint64_t offset_bytes_;
  uint64_t left_bytes_;
  uint64_t piece_bytes_;
  std::string buffer_;
};

// A whole large file, which must outlive the stream. A memory limit counts cached pages, so this reads only
// a little ahead and drops what it has passed.
class UncachedStream final : public ByteStream {
 public:
  explicit UncachedStream(const InputFile& file) : file_(file) {}

 private:
  std::string_view refill() override;

  const InputFile& file_;
  uint64_t offset_bytes_ = 0;
  std::string buffer_;
};

// The unsigned number in up to eight bytes, lowest first.
uint64_t from_little_endian(std::string_view bytes);

}  // namespace snug
