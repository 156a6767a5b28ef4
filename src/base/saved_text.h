#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "base/byte_stream.h"

namespace snug {

// Saved text as UTF-8. A byte-order mark names the encoding, and is dropped. Text without one is passed on
// as it is, unchecked.
class SavedText final : public ByteStream {
 public:
  // What becomes of a character that is cut short, or not valid in the encoding that the mark names.
  enum class Damage { refused, skipped };

  // Reads the start of `saved`, which must outlive the stream. Errors name `source`.
  SavedText(ByteStream& saved, std::string source, Damage damage = Damage::refused);

  [[nodiscard]] bool is_converted() const { return converter_ != nullptr; }
  [[nodiscard]] size_t mark_bytes() const { return mark_bytes_; }

 private:
  std::string_view refill() override;
  void convert(bool is_last);

  ByteStream& saved_;
  std::string source_;
  Damage damage_;
  std::unique_ptr<void, int (*)(void*)> converter_;
  size_t mark_bytes_ = 0;
  std::string unconverted_;
  std::string piece_;
};

// For text in memory that must be UTF-8, such as a request's body.
std::string_view without_utf8_mark(std::string_view text);

}  // namespace snug
