#include "base/saved_text.h"

#include <iconv.h>

#include <algorithm>
#include <cerrno>

#include "base/error.h"

namespace snug {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view kUtf8Mark = "\xef\xbb\xbf";
// UTF-32's come first, since one of them starts with one of UTF-16's.
constexpr std::pair<std::string_view, const char*> kWideMarks[] = {{"\xff\xfe\0\0"sv, "UTF-32LE"},
                                                                   {"\0\0\xfe\xff"sv, "UTF-32BE"},
                                                                   {"\xff\xfe", "UTF-16LE"},
                                                                   {"\xfe\xff", "UTF-16BE"}};
constexpr size_t kLongestMarkBytes = 4;
constexpr size_t kConvertedBytes = 4096;

}  // namespace

std::string_view without_utf8_mark(std::string_view text) {
  return text.substr(text.starts_with(kUtf8Mark) ? kUtf8Mark.size() : 0);
}

SavedText::SavedText(ByteStream& saved, std::string source, Damage damage)
    : saved_(saved),
      source_(std::move(source)),
      damage_(damage),
      converter_(nullptr, iconv_close),
      unconverted_(saved.read(kLongestMarkBytes)) {
  mark_bytes_ = unconverted_.size() - without_utf8_mark(unconverted_).size();
  for (const auto& [mark, encoding] : kWideMarks) {
    if (!unconverted_.starts_with(mark)) continue;
    iconv_t converter = iconv_open("UTF-8", encoding);
    if (reinterpret_cast<intptr_t>(converter) == -1)
      fail("{}: this system's iconv cannot read {}. Save the text again as UTF-8.", source_, encoding);
    converter_.reset(converter);
    mark_bytes_ = mark.size();
    break;
  }
  unconverted_.erase(0, mark_bytes_);
}

std::string_view SavedText::refill() {
  if (!is_converted()) {
    piece_ = std::exchange(unconverted_, {});
    return piece_.empty() ? saved_.next() : piece_;
  }
  piece_.clear();
  for (bool is_last = false; piece_.empty() && !is_last;) {
    const std::string_view more = saved_.next(kConvertedBytes);
    is_last = more.empty();
    unconverted_ += more;
    convert(is_last);
  }
  return piece_;
}

void SavedText::convert(bool is_last) {
  piece_.resize(2 * unconverted_.size());
  char* from = unconverted_.data();
  size_t left_bytes = unconverted_.size();
  char* to = piece_.data();
  size_t room_bytes = piece_.size();
  while (iconv(converter_.get(), &from, &left_bytes, &to, &room_bytes) == SIZE_MAX) {
    if (errno == EINVAL && !is_last) break;  // The rest of the character is still to come.
    if (damage_ == Damage::refused) {
      refuse("{}: byte {} does not suit the text's byte-order mark. Save it again as UTF-8.", source_,
             saved_.position_bytes() - left_bytes + 1);
    }
    const size_t unit_bytes = std::min(mark_bytes_, left_bytes);
    from += unit_bytes;
    left_bytes -= unit_bytes;
  }
  piece_.resize(piece_.size() - room_bytes);
  unconverted_.erase(0, unconverted_.size() - left_bytes);
}

}  // namespace snug
