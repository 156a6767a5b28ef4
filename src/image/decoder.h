#pragma once

#include <cstdint>
#include <functional>

#include "image/image_file.h"

namespace snug {

inline constexpr uint64_t kMostImagePixels = 120'000'000;
inline constexpr uint32_t kMostImageSide = 65535;
// The code and tables of every decoder's library, once they are loaded.
inline constexpr uint64_t kImageLibraryBytes = 2 * kMiB;

struct ImageSize {
  uint32_t width = 0;
  uint32_t height = 0;

  [[nodiscard]] uint64_t pixels() const { return uint64_t{width} * height; }
  [[nodiscard]] uint64_t rgb_bytes() const { return 3 * pixels(); }
  bool operator==(const ImageSize&) const = default;
};

// How the stored pixels lie, by EXIF's number from 1 to 8.
struct Orientation {
  uint32_t code = 1;

  // The stored rows are the picture's columns.
  [[nodiscard]] bool is_transposed() const { return code >= 5; }
  [[nodiscard]] bool reverses_columns() const { return code == 2 || code == 3 || code == 7 || code == 8; }
  [[nodiscard]] bool reverses_rows() const { return code == 3 || code == 4 || code == 6 || code == 7; }
  // From the stored size to the upright one, or back.
  [[nodiscard]] ImageSize turned(ImageSize size) const {
    return is_transposed() ? ImageSize{size.height, size.width} : size;
  }
};

struct ImageHeader {
  ImageSize stored;
  Orientation orientation;
  uint64_t decoding_bytes = 0;  // The most that decode_image() holds.
};

// Of a JPEG, PNG, WebP or GIF. Refuses anything else, and an image beyond the limits. Decodes no pixel.
ImageHeader read_image_header(const ImageFile& file);

// Gets each stored row from the top, three bytes a pixel.
using OnRow = std::function<void(const uint8_t* rgb)>;

// The pixels are those of Pillow's convert("RGB"), which drops transparency, and an animation's first frame.
// Refuses a damaged file.
void decode_image(const ImageFile& file, const ImageHeader& header, const OnRow& on_row);

}  // namespace snug
