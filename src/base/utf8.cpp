#include "base/utf8.h"

#include <cstdint>
#include <cstring>

#include "base/error.h"
#include "base/saved_text.h"

namespace snug {

Utf8Character decode_utf8(std::string_view text) {
  const auto lead = static_cast<uint8_t>(text[0]);
  if (lead < 0x80) return {lead, 1, Utf8Status::valid};
  if (lead < 0xc2 || lead > 0xf4) return {kReplacementCharacter, 1, Utf8Status::invalid};
  const size_t length = lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
  // The second byte's range rules out overlong forms, surrogates and values past U+10FFFF.
  uint8_t lowest = lead == 0xe0 ? 0xa0 : lead == 0xf0 ? 0x90 : 0x80;
  uint8_t highest = lead == 0xed ? 0x9f : lead == 0xf4 ? 0x8f : 0xbf;
  char32_t code = lead & (0x7f >> length);
  for (size_t i = 1; i < length; ++i) {
    if (i == text.size()) return {kReplacementCharacter, i, Utf8Status::incomplete};
    const auto byte = static_cast<uint8_t>(text[i]);
    if (byte < lowest || byte > highest) return {kReplacementCharacter, i, Utf8Status::invalid};
    code = code << 6 | (byte & 0x3f);
    lowest = 0x80;
    highest = 0xbf;
  }
  return {code, length, Utf8Status::valid};
}

void append_utf8(std::string& text, char32_t code_point) {
  if (code_point < 0x80) {
    text += static_cast<char>(code_point);
    return;
  }
  const int trailing = code_point < 0x800 ? 1 : code_point < 0x10000 ? 2 : 3;
  text += static_cast<char>(0xff80U >> trailing | code_point >> (6 * trailing));
  for (int i = trailing - 1; i >= 0; --i) text += static_cast<char>(0x80 | (code_point >> (6 * i) & 0x3f));
}

size_t find_invalid_utf8(std::string_view text) {
  for (size_t at = 0; at < text.size();) {
    // ASCII is passed eight bytes at a time, for requests with megabytes of base64.
    if (uint64_t word = 0; text.size() - at >= sizeof(word)) {
      std::memcpy(&word, &text[at], sizeof(word));
      if ((word & 0x8080808080808080) == 0) {
        at += sizeof(word);
        continue;
      }
    }
    const Utf8Character character = decode_utf8(text.substr(at));
    if (character.status != Utf8Status::valid) return at;
    at += character.bytes;
  }
  return std::string_view::npos;
}

std::string decode_text(std::string bytes, std::string_view source) {
  MemoryStream saved(bytes);
  SavedText text(saved, std::string(source));
  if (text.is_converted()) return text.read(SIZE_MAX);
  bytes.erase(0, text.mark_bytes());
  if (const size_t at = find_invalid_utf8(bytes); at != std::string_view::npos) {
    refuse("{}: byte {} is not valid UTF-8. Convert the text to UTF-8 and try again.", source, at + 1);
  }
  return bytes;
}

}  // namespace snug
