#include "image/formats/metadata.h"

namespace snug {

uint32_t from_big_endian(std::string_view bytes) {
  uint32_t number = 0;
  for (const char byte : bytes) number = number << 8 | static_cast<uint8_t>(byte);
  return number;
}

void OrientationFinder::read_exif(std::string_view bytes) {
  constexpr std::string_view kPrefix("Exif\0\0", 6);
  constexpr uint64_t kTag = 0x0112;
  constexpr uint64_t kEntryBytes = 12;
  constexpr uint64_t kLongType = 4;
  while (bytes.starts_with(kPrefix)) bytes.remove_prefix(kPrefix.size());
  const bool is_big_endian = bytes.starts_with("MM");
  if (in_exif_ || !(is_big_endian || bytes.starts_with("II"))) return;
  const auto number = [&](uint64_t at, size_t size) -> uint64_t {
    if (at + size > bytes.size()) return 0;
    return is_big_endian ? from_big_endian(bytes.substr(at, size))
                         : from_little_endian(bytes.substr(at, size));
  };
  const uint64_t directory = number(4, 4);
  for (uint64_t index = 0; index < number(directory, 2); ++index) {
    const uint64_t entry = directory + 2 + index * kEntryBytes;
    if (entry + kEntryBytes > bytes.size()) return;
    if (number(entry, 2) == kTag) in_exif_ = number(entry + 8, number(entry + 2, 2) == kLongType ? 4 : 2);
  }
}

void OrientationFinder::read_xmp(std::string_view text) {
  for (const std::string_view key : {"tiff:Orientation=\"", "tiff:Orientation>"}) {
    const size_t found = text.find(key);
    if (found != std::string_view::npos && found + key.size() < text.size())
      in_xmp_ = text[found + key.size()] - '0';
  }
}

Orientation OrientationFinder::found() const {
  const uint32_t code = in_exif_.value_or(in_xmp_.value_or(1));
  return {code >= 1 && code <= 8 ? code : 1};
}

}  // namespace snug
