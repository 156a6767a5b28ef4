#include "base/byte_stream.h"

#include <algorithm>

#include "base/byte_size.h"
#include "base/disk.h"

namespace snug {

std::string_view ByteStream::next(uint64_t most_bytes) {
  if (waiting_.empty()) waiting_ = refill();
  const std::string_view piece = waiting_.substr(0, most_bytes);
  waiting_.remove_prefix(piece.size());
  position_bytes_ += piece.size();
  return piece;
}

std::string ByteStream::read(size_t bytes) {
  std::string content;
  while (content.size() < bytes) {
    const std::string_view piece = next(bytes - content.size());
    if (piece.empty()) break;
    content += piece;
  }
  return content;
}

bool ByteStream::skip(uint64_t bytes) {
  while (bytes > 0) {
    uint64_t passed_bytes = waiting_.empty() ? jump(bytes) : 0;
    position_bytes_ += passed_bytes;
    if (passed_bytes == 0) passed_bytes = next(bytes).size();
    if (passed_bytes == 0) return false;
    bytes -= passed_bytes;
  }
  return true;
}

std::string_view FileStream::refill() {
  buffer_.resize(std::min(left_bytes_, piece_bytes_));
  file_.read(offset_bytes_, buffer_.data(), buffer_.size());
  jump(buffer_.size());
  return buffer_;
}

uint64_t FileStream::jump(uint64_t bytes) {
  bytes = std::min(bytes, left_bytes_);
  offset_bytes_ += bytes;
  left_bytes_ -= bytes;
  return bytes;
}

std::string_view UncachedStream::refill() {
  constexpr uint64_t kPieceBytes = 256 * kKiB;
  buffer_.resize(std::min(kPieceBytes, file_.size_bytes() - offset_bytes_));
  if (buffer_.empty()) return buffer_;
  file_.read(offset_bytes_, buffer_.data(), buffer_.size());
  offset_bytes_ += buffer_.size();
  move_cache_window(file_.descriptor(), file_.start_bytes() + offset_bytes_);
  return buffer_;
}

uint64_t from_little_endian(std::string_view bytes) {
  uint64_t number = 0;
  for (auto byte = bytes.rbegin(); byte != bytes.rend(); ++byte) number = number << 8 | uint8_t(*byte);
  return number;
}

}  // namespace snug
