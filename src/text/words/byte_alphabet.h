#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "text/pipeline/scratch.h"

// How vocabularies spell raw bytes.
namespace snug {

// Byte-level vocabularies give each byte a printable character.
void spell_bytes(std::string_view bytes, ScratchText& spelling);
// Appends the bytes that `spelling` stands for, or the spelling itself if it has other characters.
void append_spelt_bytes(std::string_view spelling, std::string& bytes);

// Vocabularies with byte fallback have tokens such as <0x0A>.
std::string fallback_token(char byte);
std::optional<char> fallback_byte(std::string_view token);

std::string to_base64(std::string_view bytes);
// Empty if the text is not base64.
std::optional<std::string> from_base64(std::string_view text);

}  // namespace snug
