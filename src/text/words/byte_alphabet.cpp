#include "text/words/byte_alphabet.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdint>

#include "base/error.h"
#include "base/utf8.h"

namespace snug {
namespace {

constexpr std::string_view kDigits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

struct Alphabet {
  static constexpr int16_t kNoByte = -1;
  std::array<uint16_t, 256> characters{};
  std::array<int16_t, 512> bytes{};
};

// Printable Latin-1 stands for itself, and the other bytes take U+0100 onwards in order.
constexpr Alphabet kAlphabet = [] {
  Alphabet alphabet;
  alphabet.bytes.fill(Alphabet::kNoByte);
  uint16_t next_spare = 0x100;
  for (uint16_t byte = 0; byte < 0x100; ++byte) {
    const bool is_printable = (byte > ' ' && byte < 0x7f) || (byte > 0xa0 && byte != 0xad);
    alphabet.characters[byte] = is_printable ? byte : next_spare++;
    alphabet.bytes[alphabet.characters[byte]] = static_cast<int16_t>(byte);
  }
  return alphabet;
}();

}  // namespace

void spell_bytes(std::string_view bytes, ScratchText& spelling) {
  spelling.reserve(spelling.size() + 2 * bytes.size());
  for (const char byte : bytes) {
    const uint16_t code = kAlphabet.characters[static_cast<uint8_t>(byte)];
    if (code >= 0x80) spelling += static_cast<char>(0xc0 | code >> 6);
    spelling += static_cast<char>(code >= 0x80 ? 0x80 | (code & 0x3f) : code);
  }
}

void append_spelt_bytes(std::string_view spelling, std::string& bytes) {
  const size_t old_size = bytes.size();
  for (std::string_view rest = spelling; !rest.empty();) {
    const Utf8Character character = decode_utf8(rest);
    if (character.code_point >= kAlphabet.bytes.size() ||
        kAlphabet.bytes[character.code_point] == Alphabet::kNoByte) {
      bytes.resize(old_size);
      bytes += spelling;
      return;
    }
    bytes += static_cast<char>(kAlphabet.bytes[character.code_point]);
    rest.remove_prefix(character.bytes);
  }
}

std::string fallback_token(char byte) { return fmt::format("<0x{:02X}>", static_cast<uint8_t>(byte)); }

std::optional<char> fallback_byte(std::string_view token) {
  if (token.size() != 6 || !token.starts_with("<0x") || !token.ends_with('>')) return std::nullopt;
  uint8_t byte = 0;
  if (std::from_chars(&token[3], &token[5], byte, 16).ptr != &token[5]) return std::nullopt;
  return static_cast<char>(byte);
}

std::string to_base64(std::string_view bytes) {
  std::string text;
  size_t bits = 0;
  int bit_count = 0;
  for (const char byte : bytes) {
    bits = bits << 8 | static_cast<uint8_t>(byte);
    for (bit_count += 8; bit_count >= 6;) text += kDigits[bits >> (bit_count -= 6) & 63];
  }
  if (bit_count > 0) text += kDigits[bits << (6 - bit_count) & 63];
  return text.append((4 - text.size() % 4) % 4, '=');
}

std::optional<std::string> from_base64(std::string_view text) {
  constexpr uint8_t kNoDigit = 0xff;
  static constexpr std::array<uint8_t, 256> kValues = [] {
    std::array<uint8_t, 256> values{};
    for (uint8_t& value : values) value = kNoDigit;
    for (size_t value = 0; value < kDigits.size(); ++value)
      values[static_cast<uint8_t>(kDigits[value])] = static_cast<uint8_t>(value);
    return values;
  }();
  while (text.ends_with('=')) text.remove_suffix(1);
  std::string bytes(text.size() * 3 / 4, '\0');
  char* next = bytes.data();
  size_t bits = 0;
  int bit_count = 0;
  for (const char digit : text) {
    const uint8_t value = kValues[static_cast<uint8_t>(digit)];
    if (value == kNoDigit) return std::nullopt;
    bits = bits << 6 | value;
    bit_count += 6;
    if (bit_count >= 8) *next++ = static_cast<char>(bits >> (bit_count -= 8));
  }
  return bytes;
}

}  // namespace snug
