#pragma once

#include <string_view>

#include "image/decoder.h"

namespace snug {

// As much of a block of metadata as is looked at.
inline constexpr uint64_t kMostMetadataBytes = 128 * kKiB;

// The unsigned number in up to four bytes, highest first.
uint32_t from_big_endian(std::string_view bytes);

// Finds the orientation as Pillow does: in EXIF data, or else in XMP. What is malformed counts as absent.
class OrientationFinder {
 public:
  // With or without the "Exif" before its TIFF header.
  void read_exif(std::string_view bytes);
  void read_xmp(std::string_view text);
  [[nodiscard]] Orientation found() const;

 private:
  std::optional<uint32_t> in_exif_;
  std::optional<uint32_t> in_xmp_;
};

}  // namespace snug
