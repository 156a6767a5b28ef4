#include "text/loading/file_cursor.h"

#include <algorithm>

#include "base/error.h"
#include "base/utf8.h"

namespace snug {
namespace {

constexpr uint64_t kMostFileBytes = 256 * kMiB;

}  // namespace

FileCursor::FileCursor(const InputFile& file, Content content) : file_(file) {
  file.refuse_lfs_pointer();
  if (file.size_bytes() > kMostFileBytes) {
    refuse("{}: larger than the limit of {} for a tokenizer's file. Check that it is the right file.",
           file.path(), format_byte_size(kMostFileBytes));
  }
  if (content == Content::text) {
    const std::string start = file.read(0, std::min<uint64_t>(file.size_bytes(), 3));
    if (start.starts_with("\xff\xfe") || start.starts_with("\xfe\xff")) utf16_mark_ = start.substr(0, 2);
    file_offset_bytes_ = start == "\xef\xbb\xbf" ? start.size() : utf16_mark_.size();
  }
  refill();
}

void FileCursor::skip_to(uint64_t target_bytes) {
  while (!at_end() && target_bytes >= buffer_offset_bytes_ + buffer_.size()) refill();
  if (!at_end()) next_ = target_bytes - buffer_offset_bytes_;
}

void FileCursor::refill() {
  buffer_offset_bytes_ += buffer_.size();
  next_ = 0;
  buffer_.resize(std::min(kBufferBytes, file_.size_bytes() - file_offset_bytes_));
  file_.read(file_offset_bytes_, buffer_.data(), buffer_.size());
  if (!utf16_mark_.empty() && buffer_.size() == kBufferBytes) {
    // The first half of a surrogate pair waits for the second.
    const auto high_byte = static_cast<uint8_t>(buffer_[kBufferBytes - (utf16_mark_[0] == '\xfe' ? 2 : 1)]);
    if (high_byte >> 2 == 0x36) buffer_.resize(kBufferBytes - 2);
  }
  file_offset_bytes_ += buffer_.size();
  if (!utf16_mark_.empty()) buffer_ = decode_text(utf16_mark_ + buffer_, file_.path());
}

}  // namespace snug
