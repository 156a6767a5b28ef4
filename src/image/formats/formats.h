#pragma once

#include "image/decoder.h"

// Each format's part of decoder.h. libjpeg and libpng leave a faulty file by a callback that must not return.
// Ours throw, which unwinds through their frames as their own longjmp() would.
namespace snug {

namespace jpeg {
ImageHeader read_header(const ImageFile& file);
void decode(const ImageFile& file, const ImageHeader& header, const OnRow& on_row);
}  // namespace jpeg

namespace png {
ImageHeader read_header(const ImageFile& file);
void decode(const ImageFile& file, const ImageHeader& header, const OnRow& on_row);
}  // namespace png

namespace webp {
ImageHeader read_header(const ImageFile& file);
void decode(const ImageFile& file, const ImageHeader& header, const OnRow& on_row);
// How many groups of prefix codes the lossless bitstream at that offset has. libwebp builds tables for each,
// and has no way to tell their number or to limit it.
uint32_t count_code_groups(const ImageFile& file, uint64_t offset_bytes);
}  // namespace webp

namespace gif {
ImageHeader read_header(const ImageFile& file);
void decode(const ImageFile& file, const ImageHeader& header, const OnRow& on_row);
}  // namespace gif

// Both refuse.
void check_image_size(const ImageFile& file, ImageSize size);
void check_unchanged(const ImageFile& file, bool is_as_before);

}  // namespace snug
