#include "base/gzip_stream.h"

#include <fcntl.h>
#include <zlib.h>

#include <new>

#include "base/error.h"

namespace snug {

GzipStream::GzipStream(int descriptor, std::string source, size_t piece_bytes, Progress progress)
    : source_(std::move(source)),
      progress_(std::move(progress)),
      buffer_(piece_bytes, '\0'),
      file_(gzdopen(fcntl(descriptor, F_DUPFD_CLOEXEC, 0), "r")) {
  if (file_ == nullptr) fail_to_read(source_);
  // With a buffer under half of ours, zlib writes straight into ours.
  gzbuffer(file_, static_cast<unsigned>(piece_bytes / 4));
}

GzipStream::~GzipStream() { gzclose(file_); }

std::string_view GzipStream::refill() {
  const int bytes = gzread(file_, buffer_.data(), static_cast<unsigned>(buffer_.size()));
  if (bytes > 0) {
    if (progress_) progress_(static_cast<uint64_t>(gzoffset(file_)));
    return {buffer_.data(), static_cast<size_t>(bytes)};
  }
  int status = Z_OK;
  const std::string_view message = gzerror(file_, &status);
  if (status == Z_OK) return {};
  if (status == Z_MEM_ERROR) throw std::bad_alloc();
  if (status == Z_BUF_ERROR)
    refuse("{}: the archive is truncated. It may be an unfinished download; download it again.", source_);
  // zlib starts its message with the descriptor's number.
  const std::string_view cause = message.substr(message.find(' ') + 1);
  if (status == Z_ERRNO) fail("{}: reading failed: {}. Check the disk, then try again.", source_, cause);
  refuse("{}: the archive is damaged: gzip finds {}. Download or pack it again.", source_, cause);
}

}  // namespace snug
