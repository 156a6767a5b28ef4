#pragma once

#include <functional>
#include <string>

#include "base/byte_stream.h"

struct gzFile_s;  // NOLINT(readability-identifier-naming): zlib's own.

namespace snug {

// What a file or a pipe holds from its current offset on, unpacked if it is gzip. Damage is refused, and may
// show only at the end, where the checksum is: trust nothing until the stream has ended.
class GzipStream final : public ByteStream {
 public:
  // Told after each piece how much of a file has been read.
  using Progress = std::function<void(uint64_t packed_bytes)>;

  // `descriptor` stays the caller's. Errors name `source`.
  GzipStream(int descriptor, std::string source, size_t piece_bytes, Progress progress = {});
  GzipStream(const GzipStream&) = delete;
  GzipStream& operator=(const GzipStream&) = delete;
  ~GzipStream() override;

 private:
  std::string_view refill() override;

  std::string source_;
  Progress progress_;
  std::string buffer_;
  gzFile_s* file_;
};

}  // namespace snug
